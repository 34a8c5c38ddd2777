"""The verdict layer: a logistic regression that corrects the tracker's log-odds.

    logit P(event) = the tracker's log-odds + weight @ standardised features

The weights' prior is centred on zero, which is the model without verdicts. The features are those
of a tracker that has seen no verdict, so that no row is explained by its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.tracking.kernel.features import FEATURES, FIRST_FEATURE, OF_LOG_ODDS
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.specification import Layer, TrackingSpecification
from rarecast.models.hmm.tracking.tracker import Tracker, tempered

_MOST_VERDICTS = 10_000  # of each state
_GROWTH = 1.25  # dated verdicts are learned from again each time that they grow by this factor


@dataclass(frozen=True)
class Verdicts:
    """The regression's data, in the order in which the verdicts came, and its posterior density."""

    design: Floats  # (verdicts, weights), with a first column of ones
    offset: Floats
    is_event: Ints
    prior_sd: Floats

    def __call__(self, weights: Floats) -> Floats:
        """The log posterior density at each row of `weights`."""
        sign = 1 - 2 * self.is_event
        against = (weights @ self.design.T + self.offset) * sign
        losses = np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))
        prior = (weights / self.prior_sd) ** 2 / 2 + np.log(np.sqrt(2 * np.pi) * self.prior_sd)
        return np.asarray(-losses.sum(axis=1) - prior.sum(axis=1))

    def slope(self, weights: Floats) -> Floats:
        """Its gradient."""
        p = (1 + np.tanh((weights @ self.design.T + self.offset) / 2)) / 2
        return np.asarray((self.is_event - p) @ self.design - weights / self.prior_sd**2)

    def first(self, count: int) -> Self:
        """The same with the earliest verdicts alone."""
        design, offset, is_event = self.design[:count], self.offset[:count], self.is_event[:count]
        return replace(self, design=design, offset=offset, is_event=is_event)

    @cached_property
    def laplace(self) -> tuple[Floats, Floats]:
        """The mode, by Newton's method, and the inverse of the curvature there."""
        weights, precision = np.zeros(len(self.prior_sd)), self.prior_sd**-2
        for _ in range(100):
            p = (1 + np.tanh((self.offset + self.design @ weights) / 2)) / 2
            slope = self.slope(weights)
            curvature = self.design.T * (p * (1 - p)) @ self.design + np.diag(precision)
            step = np.linalg.solve(curvature, slope)
            if slope @ step < 1e-6:
                break
            tried = weights + np.outer(3.0 ** -np.arange(6), step)
            weights = tried[self(tried).argmax()]
        return weights, np.linalg.inv(curvature)


def weight_names(spec: TrackingSpecification) -> list[str]:
    """The labels of the layer's weights."""
    covariates = [f"covariate {covariate.label}" for covariate in spec.covariates]
    suspicious = [f"suspicion:{feature}" for feature in FEATURES]
    return ["intercept", *OF_LOG_ODDS, *FEATURES, *suspicious, *covariates]


def _prior_sd(spec: TrackingSpecification) -> Floats:
    """Tighter on a grid of steps, where the many rows of one event say much the same thing."""
    features = np.repeat([0.3, 0.3] if spec.by_row else [0.12, 0.25], len(FEATURES))
    return np.array([1.0, 2.0, 2.0, 1.0, *features, *[0.7] * len(spec.covariates)])


def learn_layer(
    spec: TrackingSpecification, parameters: dict[str, Floats], rows: Rows, sample: Rows
) -> tuple[Layer, Verdicts]:
    """The layer, from rows with verdicts of both states. `sample` sets its features' scale."""
    layer = Layer((0.0,) * len(FEATURES), (1.0,) * len(FEATURES))
    raw = Tracker(replace(spec, layer=layer), parameters).without_verdicts(sample)[1]
    raw = raw[:, FIRST_FEATURE:][:, : len(FEATURES)]
    layer = Layer(tuple(raw.mean(axis=0).tolist()), tuple(raw.std(axis=0).clip(0.25).tolist()))
    tracker = Tracker(replace(spec, layer=layer), parameters)

    judged = np.bincount(rows.entity_index, rows.known >= 0) > 0
    rows = rows.of_entities(judged)
    log_odds, features = tracker.without_verdicts(rows)
    # Thinning one state's verdicts changes only the odds, by a factor that the offset makes good.
    by_state = [np.flatnonzero(rows.known == state) for state in (0, 1)]
    every = [-(-len(found) // _MOST_VERDICTS) for found in by_state]
    kept = np.concatenate([found[::n] for found, n in zip(by_state, every, strict=True)])
    kept = kept[np.argsort(rows.known_time[kept], kind="stable")]
    offset = tempered(log_odds[kept]) + np.log(every[0] / every[1])
    verdicts = Verdicts(features[kept], offset, rows.known[kept], _prior_sd(spec))
    if spec.columns.known_at is None and not (rows.known_time > rows.time).any():
        return layer, verdicts

    came = rows.known_time[kept]
    both = max(int(np.argmax(verdicts.is_event == state)) for state in (0, 1))
    steps = np.arange(np.log(len(kept) - both) / np.log(_GROWTH))
    starts = np.unique([*came[both - 1 + (_GROWTH**steps).astype(int)], came[-1]])
    counted = np.searchsorted(came, starts[:-1], "right")
    earlier = tuple(tuple(verdicts.first(n).laplace[0].tolist()) for n in counted)
    return replace(layer, starts=tuple(starts.tolist()), earlier=earlier), verdicts
