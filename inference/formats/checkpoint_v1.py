"""Format 1 of a checkpoint: each entity's log belief, and the rows that await a verdict."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.inference.formats import sequences_v1
from rarecast.inference.formats.storage import Contents
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.models.hmm.data.observations import Observations


def write(checkpoint: Checkpoint) -> Contents:
    """The entities' names go in as the bytes of JSON, one list for each column."""
    entities, rows = checkpoint.entities, checkpoint.pending
    names = json.dumps([entities[column].tolist() for column in entities])
    beliefs = {
        "log_belief": (("draw", "entity", "level", "state"), checkpoint.log_belief),
        "belief_step": ("entity", checkpoint.belief_step),
        "last_step": ("entity", checkpoint.last_step),
        "names": ("byte", np.frombuffer(names.encode(), np.uint8)),
    }
    pending = {
        "entity_index": ("row", rows.entity_index),
        "step": ("row", rows.step),
        "values": (("row", "values_column"), rows.values),
        "trials": ("row", rows.trials),
        "exposure": ("row", rows.exposure),
        "design": (("row", "design_column"), rows.design),
        "moves": (("row", "moves_column"), rows.moves),
        "known": ("row", rows.known),
        "known_step": ("row", rows.known_step),
    }
    description = {
        "fit": checkpoint.fingerprint,
        "clock": sequences_v1.write_clock(checkpoint.clock),
        "entity": list(entities.columns),
    }
    groups = {"beliefs": xr.Dataset(beliefs), "pending": xr.Dataset(pending)}
    return Contents("checkpoint", 1, description, xr.DataTree.from_dict(groups))


def read(contents: Contents) -> Checkpoint:
    """The inverse of `write`."""
    description = contents.description
    beliefs, pending = (
        {name: array.to_numpy() for name, array in contents.arrays[group].dataset.items()}
        for group in ("beliefs", "pending")
    )
    names = zip(description["entity"], json.loads(beliefs["names"].tobytes()), strict=True)
    return Checkpoint(
        entities=pd.DataFrame(dict(names), index=range(len(beliefs["last_step"]))),
        fingerprint=description["fit"],
        clock=sequences_v1.read_clock(description["clock"]),
        last_step=beliefs["last_step"],
        belief_step=beliefs["belief_step"],
        log_belief=beliefs["log_belief"],
        pending=Observations(
            entity_index=pending["entity_index"],
            step=pending["step"],
            values=pending["values"],
            trials=pending["trials"],
            exposure=pending["exposure"],
            design=pending["design"],
            moves=pending["moves"],
            known=pending["known"],
            known_step=pending["known_step"],
        ),
    )
