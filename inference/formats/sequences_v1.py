"""Format 1: the time step and the columns of sequences, which fits and checkpoints both hold."""

from rarecast.models.arrays import Json
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns


def holds(clock: Clock | None) -> bool:
    """Whether format 1 can hold a clock. If not, `sequences_v2` does."""
    if clock is None:
        return True
    known = clock.kind == "time" or (clock.kind != "row" and not clock.origin)
    whole = clock.kind != "month" or clock.size >= 1
    return known and whole and clock == Clock(clock.kind, clock.size, clock.origin)


def write_clock(clock: Clock) -> Json:
    """A clock as JSON."""
    return {"kind": clock.kind, "size": clock.size, "origin": clock.origin}


def read_clock(saved: Json) -> Clock:
    """The inverse of `write_clock`."""
    return Clock(kind=saved["kind"], size=saved["size"], origin=saved["origin"])


def write_columns(columns: Columns) -> Json:
    """The parts that the columns play, as JSON."""
    return {
        "entity": columns.entity,
        "time": columns.time,
        "value": columns.value,
        "every": columns.every,
        "aggregate": columns.aggregate,
        "absent": columns.absent,
        "trials": columns.trials,
        "exposure": columns.exposure,
        "known_state": columns.known_state,
        "known_at": columns.known_at,
    }


def read_columns(saved: Json) -> Columns:
    """The inverse of `write_columns`."""
    return Columns(
        entity=tuple(saved["entity"]),
        time=saved["time"],
        value=tuple(saved["value"]),
        every=saved["every"],
        aggregate=saved["aggregate"],
        absent=saved["absent"],
        trials=saved["trials"],
        exposure=saved["exposure"],
        known_state=saved["known_state"],
        known_at=saved["known_at"],
    )
