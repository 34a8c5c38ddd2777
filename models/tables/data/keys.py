"""One key of a table: its levels, their order, and the codes of a column's values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

import numpy as np
import pandas as pd

from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError, unknown
from rarecast.models.frames import column, level_codes, numbers, refuse

type Level = str | int | float | bool | None

# The codes of a level that a key does not have, and of a blank that matches every level.
UNSEEN, ANY = -1, -2

# A hyphen after a digit or a unit marks a range, and not a sign.
_NUMBER = re.compile(r"(?:(?<![\w%])-)?\d+(?:\.\d+)?")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_YEAR_OR_HOUR_FIRST = re.compile(r"\d{4}\D|\d\d?:\d\d")


@dataclass(frozen=True)
class Key:
    """A categorical variable. A level's code is its position, and None is the level "missing".

    A key that recodes another has that key as `finer`, with the new code of each of its levels.
    """

    name: str
    levels: tuple[Level, ...]
    ordinal: bool = False
    edges: tuple[float, ...] | None = None
    finer: "tuple[Key, Ints] | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def from_column(
        cls,
        frame: pd.DataFrame,
        name: str,
        *,
        ordinal: bool,
        stated: Iterable[object] | None,
        edges: Iterable[float] | None,
    ) -> tuple[Self, Ints]:
        """The key that a column holds, and each row's code."""
        cuts = None if edges is None else checked_edges(name, edges)
        index, found = _distinct(frame, name, cuts)
        present: list[Level] = list({str(x): x for x in found if x is not None}.values())
        if stated is not None:
            levels = _checked_levels(name, stated)
        elif cuts is not None:
            below, *between, above = _bin_labels(cuts)
            levels = [b for b in (below, *between, above) if b in between or b in present]
        elif ordinal:
            levels = _in_order(frame[name], present)
        else:
            levels = sorted(present, key=str)
        if None in levels or any(found[i] is None for i in np.unique(index)):
            levels = [*(level for level in levels if level is not None), None]
        key = cls(name, tuple(levels), ordinal or cuts is not None, cuts)
        codes = key._codes_of(found)[index]
        refuse(
            name,
            codes == UNSEEN,
            lambda row: f"{found[index[row]]!r} is not among the stated levels. Add it to them.",
        )
        return key, codes

    @property
    def missing(self) -> int:
        """The code of the missing level, or `ANY` if there is none."""
        return self.levels.index(None) if None in self.levels else ANY

    def encode(self, frame: pd.DataFrame) -> Ints:
        """Each row's code, `UNSEEN` where its level is not one of this key's."""
        index, found = _distinct(frame, self.name, self.edges)
        return self._codes_of(found)[index]

    def relabel(self, frame: pd.DataFrame, steps: int = -1) -> pd.Series:
        """The key's column, taken through the recodings that led to this key, or the last few."""
        if self.finer is None or not steps:
            return column(frame, self.name)
        finer, new_code = self.finer
        values = finer.relabel(frame, steps - 1)
        rows, codes = values.to_frame(self.name), np.full(len(values), UNSEEN)
        is_old = ~values.isin(set(self.levels) - set(finer.levels)).to_numpy()
        codes[is_old] = np.append(new_code, UNSEEN)[finer.encode(rows[is_old])]
        codes[codes == UNSEEN] = self.encode(rows[codes == UNSEEN])
        labels = self.labels(codes).set_axis(values.index)
        return labels.astype(object).mask(codes == UNSEEN, values) if UNSEEN in codes else labels

    def code(self, level: object) -> int:
        """The code of a level that a user names."""
        code = int(self._codes_of([as_level(level)])[0])
        if code == UNSEEN:
            raise unknown(f"level of {self.name!r}:", level, self.levels)
        return code

    def labels(self, codes: Ints) -> pd.Series:
        """The levels that `codes` stand for."""
        whole = all(level is None or type(level) is int for level in self.levels)
        levels = pd.Series(self.levels, dtype="Int64" if whole and None in self.levels else None)
        return levels.take(codes).reset_index(drop=True)

    @cached_property
    def _by_text(self) -> dict[str | None, int]:
        return {_text(level): code for code, level in enumerate(self.levels)}

    def _codes_of(self, found: Sequence[Level]) -> Ints:
        # Matching is by text, since one file gives 39 as a number and another as "39".
        numeric = not any(isinstance(level, str) for level in self.levels)
        texts = (_text(_as_number(level) if numeric else level) for level in found)
        codes = np.array([self._by_text.get(text, UNSEEN) for text in texts], dtype=np.int64)
        if len(stated := [level for level in self.levels if level is not None]) <= 2:
            flags = level_codes(pd.Series(found, dtype=object), stated)  # such as TRUE for True
            codes = np.where(codes == UNSEEN, flags, codes)
        return codes


def as_level(value: object) -> Level:
    """A value as JSON can hold it. A whole float is an integer, and a date is ISO text."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def _text(level: Level) -> str | None:
    return None if level is None else str(level)


def _as_number(level: Level) -> Level:
    try:
        return as_level(float(level)) if isinstance(level, str) and not level.isdigit() else level
    except ValueError:
        return level


def _distinct(
    frame: pd.DataFrame, name: str, edges: tuple[float, ...] | None
) -> tuple[Ints, list[Level]]:
    """A column as an index into a list of its values, the last of which is None."""
    if edges is None:
        try:
            index, values = pd.factorize(column(frame, name))
        except (TypeError, NotImplementedError) as error:
            raise InputError(f"Column {name!r} holds lists or records. Make it text.") from error
        return index, [*map(as_level, values), None]
    values, labels = column(frame, name), _bin_labels(edges)
    if values.dtype.kind == "O":
        # Results name a bin by its label, and may be handed back.
        values = values.astype(object).replace(inside_bins(edges))
    amounts = numbers(values.to_frame(name), name)
    used, index = np.unique(
        np.where(np.isnan(amounts), -1, np.searchsorted(edges, amounts, side="right")),
        return_inverse=True,
    )
    return index, [*(None if i < 0 else labels[i] for i in used), None]


def one_value_a_bin(frame: pd.DataFrame, name: str, edges: tuple[float, ...] | None) -> pd.Series:
    """A key's column, in which one number stands for all those of a bin."""
    index, found = _distinct(frame if edges else frame.head(1), name, edges)  # refuses lists
    if edges is None:
        return column(frame, name)
    return pd.Series(found).map(inside_bins(edges)).take(index).set_axis(frame.index)


def inside_bins(edges: tuple[float, ...]) -> dict[str, float]:
    """For the label of each bin, a number that lies in it."""
    return dict(zip(_bin_labels(edges), [np.nextafter(edges[0], -np.inf), *edges], strict=True))


def _bin_labels(edges: tuple[float, ...]) -> list[str]:
    """The names of the bins that `edges` make, the two open ends included."""
    cuts = [as_level(edge) for edge in edges]
    return [f"< {cuts[0]}", *(f"[{low}, {high})" for low, high in pairwise(cuts)), f">= {cuts[-1]}"]


def per_key[T](option: str, given: Mapping[str, T] | None) -> Mapping[str, T]:
    """An option that has a value for each of some keys."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{option} must be a dict with an entry for each key, not {given!r}.")
    return given or {}


def checked_edges(name: str, edges: Iterable[float]) -> tuple[float, ...]:
    """The finite edges of a key's bins, which must rise."""
    problem = InputError(
        f"The bins of {name!r} must be a list of rising edges, such as [20, 40, 60], not {edges!r}."
    )
    try:
        cuts = np.asarray(edges, dtype=float)
    except (TypeError, ValueError) as error:
        raise problem from error
    if cuts.ndim != 1 or not np.isfinite(cuts).any() or not (np.diff(cuts) > 0).all():
        raise problem
    return tuple(cuts[np.isfinite(cuts)].tolist())


def _checked_levels(name: str, stated: Iterable[object]) -> list[Level]:
    if isinstance(stated, str) or not isinstance(stated, Iterable):
        raise InputError(f"The levels of {name!r} must be a list, not {stated!r}.")
    levels = [as_level(level) for level in stated]
    if len({_text(level) for level in levels}) < len(levels):
        raise InputError(f"The stated levels of {name!r} hold a repeat. List each level once.")
    return levels


def _in_order(values: pd.Series, present: list[Level]) -> list[Level]:
    """The levels of an ordinal key whose order was not stated."""
    if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered:
        seen = set(present)
        return [level for level in map(as_level, values.dtype.categories) if level in seen]
    ordered = sorted(present, key=lambda level: (_numbers_in(level), str(level)))
    ranks = [_numbers_in(level) for level in ordered]
    # Bands follow one another. The numbers of "Q4 2012" or "2/1/2013" would sort, but wrongly.
    in_sequence = all(low <= high for low, high in pairwise(chain(*ranks))) or all(
        _YEAR_OR_HOUR_FIRST.match(str(level)) for level in ordered
    )
    if len(ranks) > 2 and not (all(ranks) and len(set(ranks)) == len(ranks) and in_sequence):
        odd = next((x for x in ordered if not _NUMBER.fullmatch(str(x))), ordered[0])
        raise InputError(
            f"Column {values.name!r} is ordinal, but its values, such as {odd!r}, show no "
            "order. State its levels from lowest to highest, or do not call it ordinal."
        )
    return ordered


def _numbers_in(level: Level) -> tuple[float, ...]:
    """What orders a level: itself if a number, else those in text such as "20-29" or "2013-01"."""
    text = str(level)
    if text == "#DIV/0!":  # the one spreadsheet error that has a digit
        return ()
    try:
        return (float(text),)
    except ValueError:
        is_interval = text.startswith(("(", "["))
        return tuple(map(float, _NUMBER.findall(text if is_interval else _THOUSANDS.sub("", text))))
