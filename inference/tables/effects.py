"""The interactions of a log-linear model, as log odds ratios."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.models.arrays import Floats
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data.cells import listed, outside
from rarecast.models.tables.data.keys import per_key
from rarecast.models.tables.loglinear.design import Design


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Displayed):
    """What `TableFit.effects` found.

    For two keys, an effect is the log odds ratio of its two levels against the reference levels.
    For three it is the log of a ratio of odds ratios, and so on. Other keys are held at their
    reference levels, as in R's `glm`.

    Attributes
    ----------
    reference
        Each key's reference level.
    """

    reference: dict[str, object]
    _draws: xr.DataArray

    def to_frame(self) -> pd.DataFrame:
        """One row an effect, such as "hair=blond, eye=blue".

        Returns
        -------
        pandas.DataFrame
            `term`; the log odds ratio's `mean` and `sd`, and the `lower` and `upper` ends of its
            95% interval; and the median `odds_ratio`. They are missing where a structural zero
            leaves the ratio undefined.
        """
        draws = self._draws.to_numpy().reshape(-1, self._draws.sizes["effect"])
        lower, median, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
        columns = {
            "term": self._draws["term"].to_numpy(),
            "mean": draws.mean(0),
            "sd": draws.std(0),
            "lower": lower,
            "upper": upper,
            "odds_ratio": np.exp(median),
        }
        return pd.DataFrame(columns, self._draws.get_index("effect"))

    def to_xarray(self) -> xr.Dataset:
        """The draws of `log_odds_ratio`, along `chain`, `draw` and `effect`."""
        return self._draws.to_dataset(name="log_odds_ratio")

    @override
    def card(self) -> Card:
        frame = self.to_frame()
        facts = {
            "reference": ", ".join(f"{key}={level}" for key, level in self.reference.items()),
            "95% intervals that exclude 0": int((frame["lower"] * frame["upper"] > 0).sum()),
        }
        return Card(f"{len(frame):,} interactions, as log odds ratios", facts, frame)


def effects_of(
    design: Design, log_factor: Floats, reference: Mapping[str, object] | None
) -> Effects:
    """The effects in draws of shape (chain, draw, factor). They depend only on the cells' rates."""
    table, base = design.table, np.zeros(len(design.table.keys), dtype=np.int64)
    for name, level in per_key("reference", reference).items():
        key = table.keys.index(choose("key", name, table.keys))
        base[key] = table.key_list[key].code(level)
    terms = {tuple(sorted(part.key for part in term)) for term in design.terms if len(term) > 1}
    if not terms:
        raise InputError("This model has no interactions. Fit one that has, such as terms=2.")

    flat, draws, names, labels = log_factor.reshape(-1, design.size).T, [], [], []
    for keys in sorted(terms, key=lambda keys: (len(keys), keys)):
        masks = (np.equal(range(size), base[k]) ^ (k in keys) for k, size in enumerate(table.shape))
        codes = listed(tuple(masks))
        others = [key for key in range(len(base)) if key not in keys]
        zeros = [region for region in table.structural if all(region[k].all() for k in others)]
        # The alternating sum of the log rates at the corners between a cell and the reference.
        contrast = np.zeros((len(codes), flat.shape[1]))
        for moved_back in product([False, True], repeat=len(keys)):
            back = np.isin(range(len(base)), np.array(keys)[list(moved_back)])
            corner = np.where(back, base, codes)
            contrast += (-1) ** sum(moved_back) * (design.matrix(corner) @ flat)
            contrast[~outside(zeros, corner)] = np.nan  # these keys alone rule the corner out
        draws.append(contrast)
        names += [" x ".join(table.keys[k] for k in keys)] * len(codes)
        levels = [(table.keys[k], table.key_list[k].levels, k) for k in keys]
        labels += [", ".join(f"{key}={own[c[k]]}" for key, own, k in levels) for c in codes]
    chains, length, _ = log_factor.shape
    coords = {"chain": range(chains), "draw": range(length), "effect": labels}
    values = xr.DataArray(np.vstack(draws).T.reshape(chains, length, -1), coords, list(coords))
    chosen = {key.name: key.levels[code] for key, code in zip(table.key_list, base, strict=True)}
    return Effects(dict(chosen), values.assign_coords(term=("effect", names)))
