"""From raw events to one row for each entity and time step."""

import numpy as np
import pandas as pd

from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError, bad_row
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns

MAX_STEPS = 50_000_000
"""Time steps, empty ones included, that a sparse file may span over all its entities."""
_STEPS_PER_ROW = 5  # a file at least this dense is bounded by its own size instead
_STRAY_GAP = 10_000


def merge_events(
    events: pd.DataFrame, columns: Columns, group: Ints, n_groups: int
) -> pd.DataFrame:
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


def every_step(first: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The entity and step of each cell of the grid, entity by entity."""
    entity_index = np.repeat(np.arange(len(first)), lengths)
    return entity_index, np.arange(lengths.sum()) + (first - lengths.cumsum() + lengths)[
        entity_index
    ]
