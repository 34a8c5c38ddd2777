"""Whether the tracker's baseline suits the data, and what became of the verdicts."""

from dataclasses import replace

import numpy as np

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.hmm.tracking.fit import TrackingFit
from rarecast.models.arrays import Floats
from rarecast.models.hmm.tracking.model import TrackingHMM

_COMMON = 0.2
_LEAST_COVERED = 0.8
_ENOUGH_ROWS = 50


def tracking_checks(fit: TrackingFit, model: TrackingHMM) -> tuple[Check, ...]:
    """Score a sample of the rows without their verdicts, and look at what comes out."""
    rows = replace(model.sample, known=np.full(len(model.sample), -1))
    states = fit.tracker.starts(len(rows.bounds()) - 1)
    probability, _, _, low, high = fit.tracker.advance(states, rows).T
    usual = ~np.isnan(rows.value) & (probability < 0.5)
    covered = (low[usual] <= rows.value[usual]) & (rows.value[usual] <= high[usual])
    return _rare(fit, model, probability), _covering(covered.astype(float)), *_taught(model)


def _rare(fit: TrackingFit, model: TrackingHMM, probability: Floats) -> Check:
    share = float(probability.mean())
    ok = share < max(_COMMON, 2 * fit.spec.prevalence)
    advice = "Name the seasons with `season`, or try a shorter `memory` or another `scale`."
    if model.verdicts is not None:
        advice = "If the verdicts hold far more events than the rows do, add some of usual rows."
    return Check.judge(
        "rare_state_share",
        ok=ok,
        finding=f"State {fit.states[1]!r} holds {share:.2%} of the rows"
        + ("." if ok else ", which is not rare."),
        advice=advice,
    )


def _covering(covered: Floats) -> Check:
    if len(covered) < _ENOUGH_ROWS:
        return Check("expected_band", "skipped", "There are too few rows to test the band on.")
    return Check.judge(
        "expected_band",
        ok=float(covered.mean()) >= _LEAST_COVERED,
        finding=f"The 95% expected band holds {covered.mean():.1%} of the rows that look usual.",
        advice="The baseline misses something regular. Name the seasons with `season`, or try a "
        "shorter `memory` or another `scale`.",
    )


def _taught(model: TrackingHMM) -> list[Check]:
    """Say so where verdicts or covariates were given, but could teach nothing."""
    usual, events = model.verdict_counts
    if model.verdicts is not None or not (usual or events or model.unused_covariates):
        return []
    finding = (
        f"The verdict layer needs verdicts of both states, and has {usual:,} of "
        f"{model.states[0]!r} and {events:,} of {model.states[1]!r}."
    )
    unused = " Until it has both, the covariates are not used." if model.unused_covariates else ""
    return [Check("verdict_layer", "skipped", finding + unused)]
