"""Format 2 of the time step, which adds rows as steps, early readings and the spelling of times."""

from dataclasses import replace

from rarecast.inference.formats import sequences_v1
from rarecast.models.arrays import Json
from rarecast.models.hmm.data.clock import Clock


def write_clock(clock: Clock) -> Json:
    """A clock as JSON: the keys of format 1, and the new ones."""
    new = {"slack": clock.slack, "utc": clock.utc, "date_order": clock.date_order}
    return sequences_v1.write_clock(clock) | new


def read_clock(saved: Json) -> Clock:
    """The inverse of `write_clock`."""
    clock = sequences_v1.read_clock(saved)
    return replace(clock, slack=saved["slack"], utc=saved["utc"], date_order=saved["date_order"])
