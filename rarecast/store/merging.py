"""The rows that a store makes itself: a step's events merged, and zeros. See `Sequences`."""

import math
from collections.abc import Iterable

from rarecast.store.database import CELLS, PLACE, Cell, Row
from rarecast.store.settings import Settings


def merged(settings: Settings, period: Row, events: list[Row]) -> Row:
    """One row for the events of a period. Numbers are summed or averaged; labels keep the last."""
    cells: list[Cell] = []
    for place, (name, kind) in enumerate(settings.cells.items(), CELLS):
        given = [event[place] for event in events if event[place] is not None]
        averaged = settings.aggregate == "mean" and name not in (settings.trials, settings.exposure)
        if settings.aggregate == "count" and name in settings.values:
            cells.append(float(len(given)))
        elif kind == "label" or not given:
            cells.append(given[-1] if given else None)
        else:
            divisor = len(given) if averaged or name in settings.covariates else 1
            cells.append(math.fsum(given) / divisor)
    return _row(period, max(event[PLACE] for event in events), cells)


def zeros(settings: Settings, periods: Iterable[Row]) -> list[Row]:
    """For each period, the row of an entity that had none. It has no labels and no covariates."""
    cells = [
        0.0 if kind == "number" and name not in settings.covariates else None
        for name, kind in settings.cells.items()
    ]
    return [_row(period, -1, cells) for period in periods]


def _row(period: Row, place: int, cells: Iterable[Cell]) -> Row:
    step, time, shift, _ = period
    return step, step, "", place, time, shift, None, *cells
