"""`TrackingFit`: the posterior of a tracking model, ready to score any sequences."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast, override

import numpy as np

from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.inference.hmm.monitor import Filtered, MonitorFit, on_clock
from rarecast.inference.hmm.tracking.checkpoint import TrackingCheckpoint
from rarecast.inference.sampling import at_least
from rarecast.models.arrays import Floats, Ints
from rarecast.models.display import Card
from rarecast.models.hmm.data.events import spans
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.tracking.density import default_priors
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.specification import TrackingSpecification
from rarecast.models.hmm.tracking.tracker import OUTPUTS, Tracker

if TYPE_CHECKING:
    from rarecast.models.hmm.tracking.model import TrackingHMM


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TrackingFit(MonitorFit):
    """Draws of a tracking model's parameters. Saved, it holds no rows and no entity names.

    By default a belief is that of the posterior medians, which keeps an entity's state small.
    Give `draws` to average over the posterior instead.
    """

    kind = "tracking"

    spec: TrackingSpecification
    model: "TrackingHMM | None" = None

    @property
    @override
    def covariates(self) -> tuple[str, ...]:
        return self.spec.covariate_columns

    @property
    @override
    def entity_bytes(self) -> int:
        return 8 * self.tracker.size

    @cached_property
    @override
    def fingerprint(self) -> str:
        # The draws alone would not tell apart two fits that lay out an entity's state differently.
        layout = self.tracker.settings.tobytes() + self.tracker.seasons.tobytes()
        draws = b"".join(values.astype("<f8").tobytes() for values in _draws(self).values())
        return hashlib.sha256(layout + draws).hexdigest()

    @cached_property
    def tracker(self) -> Tracker:
        """The filter at the posterior medians, on plain numbers, for one event at a time."""
        return _trackers(self, None, None)[0]

    @override
    def filter_part(
        self,
        sequences: Sequences,
        resume: BaseCheckpoint | None,
        draws: int | None,
        prevalence: float | None,
    ) -> Filtered:
        trackers, entities = _trackers(self, draws, prevalence), len(sequences.entities)
        rows = Rows.of(sequences, self.spec)
        saved = cast("TrackingCheckpoint | None", resume)
        places = np.full(entities, -1) if saved is None else saved.positions(sequences.names)
        if saved is not None:
            rows = _pending(saved, places).followed_by(rows)
        bounds, arrivals = rows.bounds(entities), rows.arrivals()
        # An entity's state is saved from before its first row whose verdict is still to come.
        awaited = np.append(0, (arrivals == len(rows)).cumsum())
        waiting = awaited[1:] > awaited[bounds[rows.entity_index]]
        states = np.empty((len(trackers), entities, trackers[0].size))

        def begun(draw: int) -> Floats:
            starts = trackers[draw].starts(entities)
            if saved is not None:
                starts[places >= 0] = saved.states[draw, places[places >= 0]]
            return starts

        def one_pass(draw: int) -> Floats:
            outputs = trackers[draw].advance(ended := begun(draw), rows, arrivals)
            if waiting.any():
                trackers[draw].advance(ended := begun(draw), rows.take(~waiting))
            states[draw] = ended
            return _in_frame_order(outputs, rows, len(sequences))

        probabilities, extras = _averaged(map(one_pass, range(len(trackers))))
        last_step = spans(sequences.entity_index, sequences.step, entities)[1]
        if saved is not None:
            last_step = np.where(np.diff(bounds) > 0, last_step, saved.last_step[places])
        about = sequences.names, self.fingerprint, sequences.clock
        checkpoint = TrackingCheckpoint(*about, last_step, states, rows.take(waiting))
        each_draw = partial(_each_draw, one_pass, len(trackers))
        usual_level = _per_unit(extras["expected"], sequences)
        return Filtered(probabilities, checkpoint, each_draw, usual_level, extras)

    def smooth(self, sequences: Sequences, *, draws: int | None = None) -> Belief:
        """The probability of an event on each row, given all its entity's rows and verdicts.

        The baseline, and so the expected band, is still that of the rows before.
        """
        sequences, trackers = on_clock(self.spec, sequences), _trackers(self, draws, None)
        rows = Rows.of(sequences, self.spec)

        def one_pass(draw: int) -> Floats:
            return _in_frame_order(trackers[draw].smooth(rows), rows, len(rows))

        probabilities, extras = _averaged(map(one_pass, range(len(trackers))))
        return Belief(
            probabilities=labelled(probabilities, sequences, self.states),
            sequences=sequences,
            fit=self,
            usual_level=_per_unit(extras["expected"], sequences),
            extras=extras,
            each_draw=partial(_each_draw, one_pass, len(trackers)),
        )

    @override
    def card(self) -> Card:
        posterior = self.to_xarray()
        drawn = f"{posterior.sizes['chain']} chains of {posterior.sizes['draw']:,} by {self.method}"
        shown = [n for n in ("spread_weight", "duration", "event_share") if n in posterior]
        table = posterior[shown].to_dataframe()[shown].quantile([0.5, 0.025, 0.975]).T
        table.columns = ["median", "2.5%", "97.5%"]
        return Card("Tracking fit", {**self.spec.facts(), "draws": drawn}, table)


def _draws(fit: TrackingFit) -> dict[str, Floats]:
    """The learned parameters, with their chains joined."""
    posterior = fit.to_xarray()
    names = [*default_priors(fit.spec), *(["weight"] if fit.spec.layer else [])]
    return {name: np.concatenate(posterior[name].to_numpy()) for name in names}


def _trackers(fit: TrackingFit, count: int | None, prevalence: float | None) -> list[Tracker]:
    """One at the posterior medians, or one for each of several evenly spaced draws."""
    spec = fit.spec if prevalence is None else replace(fit.spec, prevalence=prevalence)
    draws = _draws(fit)
    if count is None or at_least(1, "draws", count) == 1:
        points = [{name: np.median(values, axis=0) for name, values in draws.items()}]
    else:
        chosen = np.linspace(0, len(draws["pooling"]) - 1, count).astype(int)
        points = [{name: values[i] for name, values in draws.items()} for i in chosen]
    return [Tracker(spec, point) for point in points]


def _pending(saved: TrackingCheckpoint, places: Ints) -> Rows:
    """The rows that the checkpoint kept back, of the entities at `places`. They are in no frame."""
    renumbered = np.full(len(saved.entities), -1)
    renumbered[places[places >= 0]] = np.flatnonzero(places >= 0)
    entity_index = renumbered[saved.pending.entity_index]
    rows = replace(
        saved.pending, entity_index=entity_index, position=np.full_like(entity_index, -1)
    )
    return rows.take(entity_index >= 0)


def _in_frame_order(outputs: Floats, rows: Rows, length: int) -> Floats:
    ordered = np.empty((length + 1, outputs.shape[1]))  # the last takes the rows of no frame
    ordered[rows.position] = outputs
    return ordered[:-1]


def _both_states(log_odds: Floats) -> Floats:
    """(row, state) log probabilities."""
    return -np.logaddexp(0, np.column_stack([log_odds, -log_odds]))


def _averaged(passes: Iterable[Floats]) -> tuple[Floats, dict[str, Floats]]:
    """The mean probabilities, summed in logs so that their odds survive, and the other outputs."""
    passes = iter(passes)
    total, count = next(passes), 1
    logs = _both_states(total[:, 1])
    for outputs in passes:
        total, count = total + outputs, count + 1
        logs = np.logaddexp(logs, _both_states(outputs[:, 1]))
    band = {name: total[:, column] / count for column, name in enumerate(OUTPUTS) if column > 1}
    return np.exp(logs - np.log(count)), {**band, "log_odds": logs[:, 1] - logs[:, 0]}


def _each_draw(one_pass: Callable[[int], Floats], draws: int) -> Iterator[Floats]:
    return (np.exp(_both_states(one_pass(draw)[:, 1])) for draw in range(draws))


def _per_unit(expected: Floats, sequences: Sequences) -> Floats:
    size = sequences.numbers(sequences.columns.trials or sequences.columns.exposure)
    return expected if size is None else expected / np.where(size > 0, size, np.nan)
