"""What `protect` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.decisions.cells.protection.rule import Rule
from rarecast.decisions.cells.rare import rejection_cutoff
from rarecast.decisions.cells.risk import DisclosureRisk
from rarecast.decisions.cells.totals import Estimate, Totals
from rarecast.models.arrays import Floats, Ints, Json
from rarecast.models.display import Card, Displayed
from rarecast.models.tables.data.cells import group
from rarecast.models.tables.data.keys import ANY


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Protection(Displayed):
    """A file that was made safe to release, with its risk and what that cost.

    Attributes
    ----------
    before, after
        The disclosure risk of the file. After protection, a blank matches any value.
    changes
        One line for each blank: the `row`, counting from 1, the `key`, and the `change`. A key that
        was binned or recoded has one line with no row. It holds none of the old values.
    by_key
        For each key, its levels before and after, the share of its detail that recoding lost, and
        its blanks.
    margins
        For each key and each pair of keys, how far the blanks `moved` its distribution: the share
        of the records that would have to change cells to restore it.
    curve
        For some values of `max_risk`, the blanks that it takes and the records left at risk.
    """

    before: DisclosureRisk
    after: DisclosureRisk
    _totals: tuple[Totals, Totals]
    changes: pd.DataFrame
    by_key: pd.DataFrame
    margins: pd.DataFrame
    curve: pd.DataFrame
    rule: Rule
    exposure: tuple[Mapping[str, object], ...]
    rows: pd.DataFrame
    edits: Mapping[str, pd.Series]

    @property
    def at_risk(self) -> tuple[Estimate, Estimate]:
        """Before and after, the records that fewer people than the threshold match."""
        return self._totals[0].estimate(2), self._totals[1].estimate(2)

    @property
    def blanks(self) -> int:
        """The number of values that were blanked."""
        return int(self.by_key["blanks"].sum())

    def to_frame(self) -> pd.DataFrame:
        """The file to release: every row and column, with only the keys changed."""
        frame = self.rows.copy()
        for name, new in self.edits.items():
            old = frame[name]
            if new.notna().any():
                frame[name] = new.infer_objects().set_axis(frame.index)
                continue
            # Integers and booleans have no room for a blank, and would turn into floats.
            is_whole = old.dtype.kind in "iub"
            blank = np.isin(np.arange(len(frame)), new.index)
            old = (old.convert_dtypes() if is_whole else old).mask(blank)
            is_category = isinstance(old.dtype, pd.CategoricalDtype)
            frame[name] = old.cat.remove_unused_categories() if is_category else old
        return frame

    def to_xarray(self) -> xr.Dataset:
        """The `curve` along the dimension `max_risk`, and `by_key` along `key`."""
        curve = self.curve.rename(columns={"blanks": "total_blanks"})
        return xr.Dataset.from_dataframe(curve).merge(xr.Dataset.from_dataframe(self.by_key))

    def to_dict(self, *, fdr: float = 0.05) -> Json:
        """The figures as plain JSON. `rare_rows` are called rare at this false discovery rate."""
        rule, sides = self.rule, {}
        for side, risk, totals, exposed in zip(
            ("before", "after"), (self.before, self.after), self._totals, self.exposure, strict=True
        ):
            is_rare = totals.p_rare >= rejection_cutoff(totals.p_rare, fdr)
            sides[side] = risk.to_dict() | {
                "cells": len(risk.table.counts),
                "rare_cells": int(is_rare.sum()),
                "rare_rows": int(totals.records[is_rare].sum()),
                "at_risk": totals.estimate(2)._asdict(),
                **exposed,
            }
        return {
            **{name: getattr(rule, name) for name in ("max_risk", "harm", "k", "threshold")},
            "importance": dict(zip(self.by_key.index, rule.importance.tolist(), strict=True)),
            "fdr": fdr,
            "blanks": self.blanks,
            "by_key": self.by_key.to_dict("index"),
            **sides,
        }

    @override
    def card(self) -> Card:
        risk = f"records shared by fewer than {self.rule.threshold:g} people"
        facts = {
            f"{risk}, before": self.at_risk[0],
            f"{risk}, after": self.at_risk[1],
            "population uniques, before": self.before.population_uniques,
            "population uniques, after": self.after.population_uniques,
        }
        title = f"{self.blanks:,} values blanked in {len(self.rows):,} rows"
        return Card(title, facts, self.by_key)


def list_changes(edits: Mapping[str, pd.Series], blanks: Mapping[str, Ints]) -> pd.DataFrame:
    """The `changes` of a protection, from its edits and the rows that each key is blanked in."""
    lines = [
        (None, key, f"recoded to {new.nunique():,} levels")
        for key, new in edits.items()
        if new.notna().any()
    ]
    lines += [(row + 1, key, "blanked") for key, rows in blanks.items() for row in rows]
    frame = pd.DataFrame(lines, columns=["row", "key", "change"]).astype({"row": "Int64"})
    return frame.sort_values("row", kind="stable", na_position="first", ignore_index=True)


def margins_moved(keys: Sequence[str], before: Ints, after: Ints, records: Floats) -> pd.DataFrame:
    """The total variation distance that blanks put between each margin and what is left of it."""
    lines = []
    places = range(len(keys))
    for margin in map(list, chain(combinations(places, 1), combinations(places, 2))):
        cell = group(before[:, margin])[1]
        was, now = (
            np.bincount(cell, records * (side[:, margin] != ANY).all(axis=1))
            for side in (before, after)
        )
        moved = (
            np.abs(was / was.sum() - now / now.sum()).sum() / 2 if now.any() else 1.0 * was.any()
        )
        lines.append((keys[margin[0]], keys[margin[1]] if margin[1:] else None, moved))
    return pd.DataFrame(lines, columns=["key", "with", "moved"])
