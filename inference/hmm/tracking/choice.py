"""The choice between a fixed and a tracking baseline, from the data and without labels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.defaults import ENOUGH_ENTITIES
from rarecast.models.hmm.tracking.defaults import informative
from rarecast.models.hmm.tracking.model import TrackingHMM
from rarecast.models.hmm.tracking.tracker import forecasts_of

_STEADY_CORRELATION = 0.1
_STEADY_GAIN = 0.04


def choose_baseline(rows: Sequences) -> tuple[str, str]:
    """The baseline that suits these rows, "fixed" or "tracking", and a clause that says why.

    The fixed baseline is the more exact where it is right, which is among many entities that each
    keep one level. Anywhere else it splits the rows into high and low.
    """
    values = rows.frame[rows.columns.value[0]].dropna()
    if len(rows.columns.value) > 1:
        return "fixed", "there are several value columns, and a tracking baseline follows one"
    if pd.to_numeric(values, errors="coerce").isna().mean() > 0.5:
        return "fixed", "the values are categories, which have no level to track"
    if rows.columns.by_row:
        why = "each row is a step, so each is judged against its entity's earlier rows"
        return "tracking", why
    if len(rows.entities) < ENOUGH_ENTITIES:
        return "tracking", "there are too few entities to learn from them what a rare state is"
    if values.groupby(rows.entity_index[values.index]).size().max() < 3:
        return "fixed", "no entity has three values, so there is no past to track"

    model = TrackingHMM(replace(rows, verdicts=None))
    constant = replace(model.spec, seasons=(), pinned=replace(model.spec.pinned, memory=1e9))
    fixed, tracked = (forecasts_of(spec, model.sample)[0] for spec in (constant, model.spec))
    used = informative(fixed)
    sd = np.sqrt(np.maximum(fixed["own_variance"], fixed["least_variance"]) * fixed["inflation"])
    # Errors are held within 2 sd, so that the events do not decide.
    pairs = [[((f["value"] - f["centre"]) / sd)[used].clip(-2, 2) for f in (fixed, tracked)]]
    if fixed["zero_share"].any():  # then a row's being zero or not is an error too
        present = ~np.isnan(fixed["value"])
        pairs.append([((f["value"] == 0) - f["zero_share"])[present] for f in (fixed, tracked)])
    correlation = max(a[1:] @ a[:-1] / (a @ a + 1) for a, _ in pairs)
    gain = max((a @ a - b @ b) / (a @ a + 1) for a, b in pairs)

    if gain > _STEADY_GAIN:
        seasons = f" and seasons ({', '.join(model.seasons)})" if model.seasons else ""
        return "tracking", (
            f"following each entity's level{seasons} removes {gain:.0%} of the variance that a "
            "constant level leaves"
        )
    runs = f"its errors have a correlation of {correlation:.2f} from one row to the next"
    if correlation > _STEADY_CORRELATION:
        return "tracking", f"the entities drift: around a constant level, {runs}"
    return "fixed", (
        f"each entity keeps one level: {runs}, and tracking it would remove "
        f"{max(gain, 0):.0%} of their variance"
    )
