"""From a typed frame, or from one plain dict, to the rows that a store takes."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import cast

import numpy as np
import pandas as pd

from rarecast.io.labels import cell_text
from rarecast.models.arrays import Ints, Objects
from rarecast.models.errors import unknown
from rarecast.models.frames import column
from rarecast.store.database import CELLS, PLACE, TAG, TICK, Cell, Row
from rarecast.store.scoring import Cells, Prices
from rarecast.store.settings import Settings
from rarecast.store.times import in_zone, instants, one_time

NAME_SEPARATOR = "\x1f"
"""It joins the labels of an entity that several columns name."""
PLACES_A_RUN = 2**32

_ROWS_AT_ONCE = 50_000
_A_FILE = 10  # rows

type Refusal = Callable[[Cells], str | None]


def causes(settings: Settings, frame: pd.DataFrame, refusal: Refusal | None) -> Objects:
    """For each row, why it cannot be used, or None. `refusal` holds the fit's own objections."""
    prices, found = Prices(settings.costs, settings.states), np.full(len(frame), None)
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[start : start + _ROWS_AT_ONCE]
        columns = _cells(settings, part)
        found[start : start + len(part)] = _causes(settings, prices, refusal, columns)
    for name in frame.select_dtypes(float):
        found[np.isinf(frame[name])] = f"Column {name!r} holds a number that is not finite."
    for name in (settings.time, *settings.entity):
        found[frame[name].isna().to_numpy()] = f"Column {name!r} is empty."
    return found


def too_far_ahead(settings: Settings, periods: Ints, newest: int, max_gap: int | None) -> Objects:
    """The cause for each row that no chain of short gaps joins to the store's latest period."""
    found = _after_a_gap(periods, newest, max_gap or settings.max_gap)
    # In a day's file, a few rows that lie over a week beyond all the others have the wrong month.
    week = max(settings.case_gap, 7)
    early, late = np.quantile(periods, [0.1, 0.9], method="lower")
    if max_gap is None and len(periods) >= _A_FILE and late - early <= week // 2:
        found = np.where(pd.isna(found), _after_a_gap(periods, max(newest, late), week), found)
    return found


def _after_a_gap(periods: Ints, newest: int, max_gap: int) -> Objects:
    chain = np.unique(np.append(periods[periods > newest], newest))
    breaks = np.flatnonzero(np.diff(chain) > max_gap)
    found = np.full(len(periods), None)
    for last, gap in zip(chain[breaks[:1]], np.diff(chain)[breaks[:1]], strict=True):
        found[periods > last] = (
            f"It is far in the future: at least {gap:,} periods after the other rows. Correct its "
            f"time or, if the data really paused for that long, give it again with --max-gap {gap}."
        )
    return found


def names_of(settings: Settings, frame: pd.DataFrame) -> pd.Series:
    """Each row's entity as one text."""
    if not settings.entity:
        return pd.Series("", frame.index)
    first, *others = (frame[name].astype("str") for name in settings.entity)
    return first.str.cat(others, sep=NAME_SEPARATOR) if others else first


def periods_of(settings: Settings, frame: pd.DataFrame) -> Ints:
    """Each row's period."""
    return settings.clock.steps(in_zone(settings, frame[settings.time]))


def digest(frame: pd.DataFrame) -> str:
    """Tells these rows from any others, in whatever order they come."""
    hashes = np.sort(pd.util.hash_pandas_object(frame[sorted(frame)], index=False).to_numpy())
    return hashlib.sha256(hashes.tobytes()).hexdigest()


def by_entity(
    settings: Settings, frame: pd.DataFrame, periods: Ints, places: Ints
) -> Iterator[tuple[str, list[Row]]]:
    """Each entity's name and rows. Only a few thousand rows are Python objects at any time."""
    spelling, names = pd.factorize(names_of(settings, frame))
    entities = pd.factorize(names.map(settings.key))[0]
    codes, names = entities[spelling], names.take(np.unique(entities, return_index=True)[1])
    order = np.argsort(codes, kind="stable")
    time, shift = instants(in_zone(settings, frame[settings.time]))

    def rows() -> Iterator[tuple[str, Row]]:
        for start in range(0, len(order), _ROWS_AT_ONCE):
            some = order[start : start + _ROWS_AT_ONCE]
            cells = zip(*_cells(settings, frame.iloc[some]).values(), strict=True)
            heads = (array[some].tolist() for array in (periods, places, time, shift))
            for name, *head in zip(names.take(codes[some]).tolist(), *heads, cells, strict=True):
                yield name, _row(settings, *head)

    for name, group in groupby(rows(), itemgetter(0)):
        yield name, _tagged(settings, [row for _, row in group])


def one_event(
    settings: Settings, prices: Prices, refusal: Refusal, event: Mapping[str, object], place: int
) -> tuple[str, list[Row]] | None:
    """An event's entity and row, without pandas. None leaves it to the full reader."""
    labels = [_plain_label(event.get(name)) for name in settings.entity]
    moment = one_time(settings, event.get(settings.time))
    if moment is None or not all(labels):
        return None
    cells: dict[str, list[Cell]] = {}
    for name, kind in settings.cells.items():
        given, cell = event.get(name), None
        if settings.aggregate == "count" and name in settings.values:
            given = 1 if settings.counts_rows or cell_text(given) else None
        elif name not in event and name not in optional_columns(settings):
            return None
        if given is not None and given is not pd.NA and given == given:
            cell = _plain_label(given) if kind == "label" else _plain_number(given)
            if settings.reading["roles"].get(name) == "verbatim":
                cell = cell_text(given) or None
            if cell is None:
                return None
        cells[name] = [cell]
    if _causes(settings, prices, refusal, cells)[0]:
        return None
    row = _row(settings, moment[0], place, *moment[1:], [cell for (cell,) in cells.values()])
    return NAME_SEPARATOR.join(map(str, labels)), _tagged(settings, [row])


def id_tag(label: object) -> str:
    """The tag of a row with this id. Numbers are padded, so that they sort as numbers."""
    return str(label).rjust(20, "0") if str(label).isdecimal() else str(label)


def _plain_label(given: object) -> str | None:
    """The label, if the reader would leave it as it is."""
    if isinstance(given, str):
        plain = given.isascii() and given.isprintable() and not given.endswith(".0")
        return given if plain and given == " ".join(given.split()) != "" else None
    return str(given) if type(given) is int or isinstance(given, np.integer) else None


def _plain_number(given: object) -> float | None:
    if isinstance(given, int | float | np.integer | np.floating) and math.isfinite(given):
        return float(given)
    return None


def optional_columns(settings: Settings) -> set[str]:
    """The stored columns that later rows need not have."""
    needed = {settings.id_column, *settings.values, *settings.covariates}
    return set(filter(None, [settings.known_state, settings.truth, *settings.keep])) - needed


def _cells(settings: Settings, frame: pd.DataFrame) -> dict[str, list[Cell]]:
    """The stored columns as plain lists, with None for what is missing."""
    cells: dict[str, list[Cell]] = {}
    for name, kind in settings.cells.items():
        if settings.aggregate == "count" and name in settings.values:
            present = frame[name].notna().tolist() if name in frame else [True] * len(frame)
            cells[name] = [1.0 if one else None for one in present]
        elif name not in frame and name in optional_columns(settings):
            cells[name] = [None] * len(frame)
        else:
            typed = column(frame, name).astype(float if kind == "number" else object)
            given = typed.astype(object).where(typed.notna(), None).tolist()
            cells[name] = given if kind == "number" else [cell_text(one) or None for one in given]
    return cells


def _causes(
    settings: Settings, prices: Prices, refusal: Refusal | None, columns: dict[str, list[Cell]]
) -> list[str | None]:
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    found = [cause_of(settings, row) for row in rows]
    if settings.aggregate:  # the model and the costs see only the merged rows
        return found
    priced = np.isfinite(prices(columns, len(rows))).all(axis=(0, 1)).tolist()
    unpriced = f"A cost is undefined. Check {', '.join(map(repr, prices.columns))}."
    return [
        cause or (refusal and refusal(row)) or (None if defined else unpriced)
        for cause, row, defined in zip(found, rows, priced, strict=True)
    ]


def cause_of(settings: Settings, row: Cells) -> str | None:
    """What is wrong with a row under any model."""
    for name in settings.covariates:
        if row[name] is None:
            return f"The covariate {name!r} is empty."
    if settings.id_column and row[settings.id_column] is None:
        return f"Column {settings.id_column!r}, which tells the rows apart, is empty."
    if settings.known_state and row[settings.known_state] not in (None, *settings.states):
        return str(unknown("state", row[settings.known_state], settings.states))
    if per := settings.trials or settings.exposure:
        value, size = cast("tuple[float, float]", (row[settings.values[0]], row[per]))
        if (size or 0) < 0 or (value and not size) or (value is not None and size is None):
            return f"Column {per!r} is negative, or is empty or 0 beside a value."
        if settings.trials and value and not 0 <= value <= size:
            return f"Column {settings.values[0]!r} does not lie between 0 and {per!r}."
    return None


def _row(
    settings: Settings, period: int, place: int, time: float, shift: int, cells: Sequence[object]
) -> Row:
    tick = period if settings.identity == "step" else time
    return period, tick, "", place, time, shift, None, *cells


def _tagged(settings: Settings, rows: list[Row]) -> list[Row]:
    """One entity's rows, each with the tag that tells it from others at the same time."""
    if settings.identity == "step" or (settings.identity == "time" and len(rows) == 1):
        return rows
    own = [
        place
        for place, name in enumerate(settings.cells, CELLS)
        if name == settings.id_column
        or not (settings.id_column or name in (settings.known_state, settings.truth))
    ]
    tagged, met, variants = [], Counter[object](), dict[float, list[object]]()
    for row in rows:
        content = tuple(row[place] for place in own)
        if settings.identity == "id":
            tag = id_tag(content[0])
        elif settings.identity == "time":  # equal rows are one, and unequal ones are numbered
            if content not in (others := variants.setdefault(row[TICK], [])):
                others.append(content)
            tag = str(others.index(content) or "")
        else:  # equal rows in one file are separate events
            met[row[TICK], content] += 1
            text = repr((content, met[row[TICK], content]))
            tag = hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
        tagged.append((*row[:TAG], tag, *row[PLACE:]))
    return tagged
