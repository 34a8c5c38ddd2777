"""Format 2 of a tracking checkpoint: each entity's state, and the rows that await a verdict.

A state is laid out as `tracking.kernel.records` says, so a new layout needs a new version.
"""

import json

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.inference.formats import sequences_v2
from rarecast.inference.formats.storage import Contents
from rarecast.inference.hmm.tracking.checkpoint import TrackingCheckpoint
from rarecast.models.hmm.tracking.rows import Rows

_BY_ROW = ("entity_index", "time", "value", "size", "known", "known_time")


def write(checkpoint: TrackingCheckpoint) -> Contents:
    """The entities' names go in as the bytes of JSON, one list for each column."""
    entities, rows = checkpoint.entities, checkpoint.pending
    names = json.dumps([entities[column].tolist() for column in entities])
    beliefs = xr.Dataset(
        {
            "states": (("draw", "entity", "number"), checkpoint.states),
            "last_step": ("entity", checkpoint.last_step),
            "names": ("byte", np.frombuffer(names.encode(), np.uint8)),
        }
    )
    if checkpoint.last_time is not None:
        beliefs["last_time"] = ("entity", checkpoint.last_time)
    pending = xr.Dataset({key: ("row", getattr(rows, key)) for key in _BY_ROW})
    pending["design"] = (("row", "term"), rows.design)
    description = {
        "fit": checkpoint.fingerprint,
        "clock": sequences_v2.write_clock(checkpoint.clock),
        "entity": list(entities.columns),
    }
    groups = xr.DataTree.from_dict({"beliefs": beliefs, "pending": pending})
    return Contents("tracking_checkpoint", 2, description, groups)


def read(contents: Contents) -> TrackingCheckpoint:
    """The inverse of `write`."""
    description = contents.description
    beliefs, pending = (
        {str(name): array.to_numpy() for name, array in contents.arrays[group].dataset.items()}
        for group in ("beliefs", "pending")
    )
    names = zip(description["entity"], json.loads(beliefs["names"].tobytes()), strict=True)
    return TrackingCheckpoint(
        entities=pd.DataFrame(dict(names), index=range(len(beliefs["last_step"]))),
        fingerprint=description["fit"],
        clock=sequences_v2.read_clock(description["clock"]),
        last_step=beliefs["last_step"],
        last_time=beliefs.get("last_time"),
        states=beliefs["states"],
        pending=Rows(**pending, position=np.full(len(pending["time"]), -1)),
    )
