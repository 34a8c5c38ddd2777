"""The plain records that the kernels read and write, and where things lie in an entity's state.

`numba` compiles these constants into the kernels, so this file is part of their cache's key.
"""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarecast.models.hmm.tracking.specification import DIRECTIONS, SCALES, TrackingSpecification

type Records = NDArray[np.void]

# The options of a kernel that only other kernels call. Python cannot, so it compiles sooner.
INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

ROOT, LOG, LINEAR, ARCSINE = range(len(SCALES))
SLOTS, WAVES, TREND = range(3)
_SHAPES = {"slots": SLOTS, "waves": WAVES, "trend": TREND}

EVENT_SIZES = (3.0, 8.0, 20.0)  # the median error of an event, in standard deviations
EVENTS = 2 * len(EVENT_SIZES)  # rises, then falls
MEMORIES = 3  # the model's own, and for the verdict layer a shorter and a longer one
EARLY = 4  # how many of an entity's first values are kept, to start its level robustly
BASIS = 8  # a level, a slope and three harmonics

# An entity's state begins with these. Then come its chains' probabilities, a smoother of its
# values and, where zeros are tracked apart, a smoother of whether a row is zero.
LAST, MAGNITUDE, RUN, DILUTION, RECENT, DRIFT, FIRST_VALUES = range(7)
CHAINS = FIRST_VALUES + EARLY
# A smoother begins with these, and its seasons follow.
COUNT, WEIGHT, LEVEL, VARIANCE, TIME, SMOOTHER = range(6)
# A season begins with the two running means that say how far to trust it. Its values follow.
AGREEMENT, POWER, SEASON = range(3)

FORECAST = np.dtype(
    [
        (name, np.float64)
        for name in (
            "value",  # on the model's scale, and NaN where the row is not judged
            "centre",
            "zero_share",  # the chance of a zero, where zeros are tracked apart
            "own_variance",
            "own_weight",  # how many rows that rests on
            "pooled_variance",  # that expected of an entity of this magnitude
            "least_variance",
            "inflation",  # for a level that is still unsure, and for few trials or little exposure
            "added_variance",  # for counting noise, and for seasons not yet seen
            "elapsed",  # steps since the entity's last row, and infinite on its first
            "wait",  # the same in time
            "history",  # the number of values that the level rests on
            "magnitude",
            "recent",  # how a shorter memory would move the centre
            "drift",  # and a longer one
        )
    ]
)
_SEASON = np.dtype(
    [("shape", np.int64), ("period", float), ("slots", np.int64), ("strength", float), ("at", "i8")]
)


class Layout(NamedTuple):
    """A specification as the kernels take it."""

    settings: Records  # one record
    seasons: Records
    size: int  # of an entity's state
    season_size: int  # how much of that its seasons and trend take


def layout_of(spec: TrackingSpecification) -> Layout:
    """The settings, and the places of the seasons in a smoother. A trend must come last."""
    seasons, end, cyclic_end = [], SMOOTHER, SMOOTHER
    for season in spec.seasons:
        seasons.append((_SHAPES[season.shape], season.period, season.slots, season.strength, end))
        sizes = {"slots": 2 * season.slots, "waves": 1 + BASIS + BASIS**2, "trend": 5}
        end += SEASON + sizes[season.shape]
        cyclic_end = cyclic_end if season.shape == "trend" else end
    memories = 1 if spec.layer is None else MEMORIES
    values_at = CHAINS + EVENTS * memories
    whole = {
        "scale": SCALES.index(spec.scale),
        "side": DIRECTIONS[spec.direction],
        "by_row": spec.by_row,
        "counts": spec.counts,
        "signed": spec.signed,
        "memories": memories,
        "cycles": len(spec.season_names),
        "values_at": values_at,
        "zeros_at": values_at + end,
    }
    real = {"log_offset": spec.log_offset, **asdict(spec.pooled), **asdict(spec.pinned)}
    fields = [*((name, np.int64) for name in whole), *((name, np.float64) for name in real)]
    zeros = bool(spec.pooled.zero_share)
    return Layout(
        np.array([(*whole.values(), *real.values())], fields),
        np.array(seasons, _SEASON),
        values_at + end + zeros * cyclic_end,
        end - SMOOTHER + zeros * (cyclic_end - SMOOTHER),
    )
