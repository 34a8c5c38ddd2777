"""Format 2 of the time step, which adds rows as steps, early readings and the spelling of times."""

from rarecast.inference.formats.storage import Json
from rarecast.models.hmm.data.clock import Clock


def write_clock(clock: Clock) -> Json:
    """A clock as JSON."""
    return {
        "kind": clock.kind,
        "size": clock.size,
        "origin": clock.origin,
        "slack": clock.slack,
        "utc": clock.utc,
        "date_order": clock.date_order,
    }


def read_clock(saved: Json) -> Clock:
    """The inverse of `write_clock`."""
    return Clock(
        kind=saved["kind"],
        size=saved["size"],
        origin=saved["origin"],
        slack=saved["slack"],
        utc=saved["utc"],
        date_order=saved["date_order"],
    )
