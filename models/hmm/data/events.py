"""From raw events to one row for each entity and time step."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError, bad_row
from rarecast.models.frames import as_text, column, numbers, refuse
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns

if TYPE_CHECKING:
    from rarecast.models.hmm.data.sequences import Sequences

MAX_STEPS = 50_000_000
"""Time steps, empty ones included, that a sparse file may span over all its entities."""
_STEPS_PER_ROW = 5  # a file at least this dense is bounded by its own size instead
_STRAY_GAP = 10_000


def _merged(events: pd.DataFrame, columns: Columns, group: Ints, n_groups: int) -> pd.DataFrame:
    """One row a group. Numbers are summed, or averaged under "mean"; the rest keep their last."""
    labels = {*columns.entity, columns.time, columns.known_state, columns.known_at}
    totals = {columns.trials, columns.exposure}
    grouped = events.groupby(group, sort=True)
    merged = {}
    for name in events.columns:
        if name in columns.value and columns.aggregate == "count":
            merged[name] = grouped[name].count()
        elif name == columns.known_at:
            merged[name] = grouped[name].max()
        elif name in labels or events[name].dtype.kind not in "iuf":
            merged[name] = grouped[name].last()
        elif columns.aggregate == "mean" and name not in totals:
            merged[name] = grouped[name].mean()
        else:
            merged[name] = grouped[name].sum(min_count=1)
    return pd.DataFrame(merged).reindex(range(n_groups))


def spans(entity_index: Ints, step: Ints, n_entities: int) -> tuple[Ints, Ints]:
    """Each entity's first and last step."""
    first = np.full(n_entities, np.iinfo(np.int64).max)
    last = np.full(n_entities, np.iinfo(np.int64).min)
    np.minimum.at(first, entity_index, step)
    np.maximum.at(last, entity_index, step)
    return first, last


def check_grid(lengths: Ints, step: Ints, times: pd.Series, clock: Clock) -> None:
    """Refuse a time grid that one stray date, or too fine a step, has blown up."""
    distinct = np.sort(pd.unique(step))
    gaps = np.diff(distinct)
    if gaps.size and gaps.max() > max(_STRAY_GAP, 10 * (gaps.sum() - gaps.max())):
        cut = distinct[gaps.argmax()]
        early = step <= cut
        stray = early if early.mean() < 0.5 else ~early
        # Rows of different entities may lie far apart at no cost: only a spanned gap is refused.
        if lengths.max() >= gaps.max():
            row = int(stray.argmax())
            raise bad_row(
                str(times.name),
                row,
                f"{times.iloc[row]} lies {gaps.max():,} steps of {clock} from the other times. "
                "Correct or drop it, or set a longer step with `every`.",
            )
    check_total(lengths, len(step), f"Column {times.name!r}, in steps of {clock},")


def check_total(lengths: Ints, n_rows: int, subject: str) -> None:
    """Refuse more time steps than `MAX_STEPS`, unless there are rows to fill them."""
    total = lengths.sum(dtype=float)
    if total > max(MAX_STEPS, _STEPS_PER_ROW * n_rows):
        raise InputError(
            f"{subject} spans {total:,.0f} steps for {n_rows:,} rows; the limit is {MAX_STEPS:,}. "
            "Look for a stray time, or set a longer step with `every` and `aggregate`."
        )


def _every_step(first: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The entity and step of each cell of the grid, entity by entity."""
    entity_index = np.repeat(np.arange(len(first)), lengths)
    starts = lengths.cumsum() - lengths
    return entity_index, np.arange(lengths.sum()) + (first - starts)[entity_index]


def checked(events: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """The events, once every named column is there and holds what it should."""
    if columns.counts_rows and columns.value[0] not in events:
        events = events.assign(**{columns.value[0]: 1})
    for name in columns.value:
        column(events, name)
    amounts = [name for name in (columns.trials, columns.exposure) if name is not None]
    for name in amounts:
        refuse(name, numbers(events, name) < 0, lambda _: "it cannot be negative. Correct it.")
    if columns.reshapes and columns.aggregate != "count":
        amounts += columns.value
    text = [name for name in amounts if events[name].dtype.kind not in "iuf"]
    return events.assign(**{name: numbers(events, name) for name in text}) if text else events


def index_entities(
    events: pd.DataFrame, entity: tuple[str, ...], seen: tuple[pd.DataFrame, Ints] | None
) -> tuple[pd.DataFrame, Ints, Ints]:
    """The sorted entities, each row's position among them, and that of each one seen before."""
    if not entity:
        return pd.DataFrame(index=[0]), np.zeros(len(events), np.int64), np.zeros(1, np.int64)
    for name in entity:
        missing = column(events, name).isna().to_numpy()
        refuse(name, missing, lambda _: "the entity is missing. Fill it in or drop the row.")
    labels = events[list(entity)]
    if seen is not None:
        labels = pd.concat([labels.apply(as_text), seen[0]], ignore_index=True)
    index = labels.groupby(list(entity), sort=True, observed=True).ngroup().to_numpy(np.int64)
    example = np.zeros(index.max() + 1, np.int64)
    example[index] = np.arange(len(index))
    return labels.iloc[example].reset_index(drop=True), index[: len(events)], index[len(events) :]


def refuse_duplicates(sequences: "Sequences", cell: Ints) -> None:
    """Refuse a second row in one cell of the grid of entities and steps."""

    def problem(row: int) -> str:
        return (
            f"{sequences.entity_name(sequences.entity_index[row])} already has row "
            f"{np.argmax(cell == cell[row]) + 1} in this step of {sequences.clock}. Drop the "
            "duplicate, name the entity's columns, or merge rows with `aggregate`."
        )

    if np.bincount(cell).max(initial=0) > 1:
        refuse(str(sequences.columns.time), pd.Series(cell).duplicated().to_numpy(), problem)


def reshaped(
    raw: "Sequences", times: pd.Series, cell: Ints, first: Ints, lengths: Ints
) -> "Sequences":
    """One row for each entity and step that has events or, where absence is zero, for all."""
    columns, events = raw.columns, raw.frame
    if columns.absent == "zero":
        event_row, (entity_index, step) = cell, _every_step(first, lengths)
    else:
        _, example, event_row = np.unique(cell, return_index=True, return_inverse=True)
        entity_index, step = raw.entity_index[example], raw.step[example]
    if columns.known_at is not None and columns.known_at in events:
        dated = events[columns.known_at].dropna().to_frame()
        events = events.assign(
            **{columns.known_at: raw.clock.read(dated, columns.known_at).set_axis(dated.index)}
        )
    frame = _merged(events, columns, event_row, len(step))
    added = np.bincount(event_row, minlength=len(step)) == 0
    for name in frame.select_dtypes("number").columns.difference([columns.known_state or ""]):
        frame[name] = frame[name].mask(added, 0)
        whole = frame[name].to_numpy(float, na_value=np.nan) % 1 == 0
        if events[name].dtype.kind in "iu" and whole.all():
            frame[name] = frame[name].astype("int64")
    for name in columns.entity:
        frame[name] = raw.entities[name].iloc[entity_index].reset_index(drop=True)
    frame[columns.time] = raw.clock.starts(step, times)
    return replace(raw, frame=frame, entity_index=entity_index, step=step, event_row=event_row)
