"""Format 2 of a checkpoint: format 1, with the newer clocks and each entity's last instant."""

from dataclasses import replace

import xarray as xr

from rarecast.inference.formats import checkpoint_v1, sequences_v1, sequences_v2
from rarecast.inference.formats.storage import Contents
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint


def write(checkpoint: Checkpoint) -> Contents:
    """In format 1, if that can hold it."""
    contents = checkpoint_v1.write(checkpoint)
    if checkpoint.last_time is None and sequences_v1.holds(checkpoint.clock):
        return contents
    if checkpoint.last_time is not None:
        contents.arrays["beliefs"]["last_time"] = xr.DataArray(checkpoint.last_time, dims="entity")
    description = contents.description | {"clock": sequences_v2.write_clock(checkpoint.clock)}
    return Contents("checkpoint", 2, description, contents.arrays)


def read(contents: Contents) -> Checkpoint:
    """The inverse of `write`."""
    last_time = contents.arrays["beliefs"].dataset.get("last_time")
    return replace(
        checkpoint_v1.read(contents),
        clock=sequences_v2.read_clock(contents.description["clock"]),
        last_time=None if last_time is None else last_time.to_numpy(),
    )
