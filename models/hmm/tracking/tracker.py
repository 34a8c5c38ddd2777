"""`Tracker`: from an entity's state and its next rows to beliefs, on plain numbers."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.data.time_grid import SECOND
from rarecast.models.hmm.tracking.density import default_priors, with_pinned
from rarecast.models.hmm.tracking.kernel import chain
from rarecast.models.hmm.tracking.kernel.baseline import forecast_rows
from rarecast.models.hmm.tracking.kernel.features import FEATURES, FIRST_FEATURE, fill_features
from rarecast.models.hmm.tracking.kernel.records import EVENTS, FORECAST, LAST, Records, layout_of
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.specification import TrackingSpecification

OUTPUTS = ("probability", "log_odds", "expected", "expected_low", "expected_high")
_NONE = np.empty((0, EVENTS))


class Tracker:
    """The filter under one value of the parameters. It needs neither pandas nor PyMC.

    An entity's state is a flat array of `size` numbers, of which its seasons and trend take
    `season_size`. Any split of its rows over calls gives the same results.

    Parameters
    ----------
    learned
        A value for each of `default_priors`, and the "weight" of a verdict layer if there is one.
    """

    def __init__(self, spec: TrackingSpecification, learned: Mapping[str, Floats | float]) -> None:
        self.spec, named = spec, with_pinned(spec, learned)
        self.settings, self.seasons, self.size, self.season_size = layout_of(spec)
        self._parameters = np.array([named[name] for name in chain.PARAMETERS], float)
        self._weights = None
        if (layer := spec.layer) is not None:
            self._standard = np.array([layer.centres, layer.spreads])
            self._covariate_spreads = np.array([covariate.spread for covariate in spec.covariates])
            self._starts = np.array(layer.starts or [-np.inf])
            if "weight" in learned:
                self._weights = np.array([*layer.earlier, learned["weight"]])

    def starts(self, entities: int) -> Floats:
        """(entities, size): the states of entities that have no rows yet."""
        states = np.zeros((entities, self.size))
        states[:, LAST] = -np.inf
        return states

    def advance(self, states: Floats, rows: Rows, arrivals: Ints | None = None) -> Floats:
        """Score rows, and move their entities' `states` on in place. Gives (rows, `OUTPUTS`).

        A verdict counts from its own row, unless `arrivals` names a later one.
        """
        bounds = rows.bounds(len(states))
        forecasts = self.forecast(states, bounds, rows)
        each_memory = self._log_odds(states, bounds, forecasts, _verdicts(rows.known, arrivals))
        return self._outputs(rows, forecasts, each_memory)

    def smooth(self, rows: Rows) -> Floats:
        """The same for new entities, with the chain given all of an entity's rows and verdicts.

        The verdict layer moves each row's log-odds as far as it moves the filtered ones.
        """
        bounds, verdicts = rows.bounds(), _verdicts(rows.known)
        states = self.starts(len(bounds) - 1)
        forecasts = self.forecast(states, bounds, rows)
        backwards, later = forecasts[::-1].copy(), np.empty((len(rows), EVENTS))
        backwards["elapsed"] = np.roll(backwards["elapsed"], 1)
        reverse, smoothed = _verdicts(rows.known[::-1]), np.empty((len(rows), 1))
        common, flipped = (self.settings, self._parameters, states), len(rows) - bounds[::-1]
        chain.filter_rows(*common, flipped, backwards, reverse, _NONE, later, smoothed)
        chain.filter_rows(*common, bounds, forecasts, verdicts, later[::-1].copy(), _NONE, smoothed)
        filtered = self._log_odds(states, bounds, forecasts, verdicts)
        return self._outputs(rows, forecasts, filtered, smoothed[:, 0] - filtered[:, 0])

    def forecast(self, states: Floats, bounds: Ints, rows: Rows) -> Records:
        """Each row's forecast. The baselines in `states` move on."""
        if states.shape != (len(bounds) - 1, self.size):  # the kernel checks no index
            raise ValueError("The states do not match the rows' entities, or are another fit's.")
        forecasts, local = np.empty(len(rows), FORECAST), _by_the_wall_clock(self.spec, rows.time)
        columns = rows.time, local, rows.value, rows.size
        forecast_rows(self.settings, self.seasons, states, bounds, *columns, forecasts)
        return forecasts

    def without_verdicts(self, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's log-odds and the verdict layer's features, as if no verdict had been given."""
        bounds, unknown = rows.bounds(), _verdicts(np.full(len(rows), -1))
        states = self.starts(len(bounds) - 1)
        forecasts = self.forecast(states, bounds, rows)
        log_odds = self._log_odds(states, bounds, forecasts, unknown)
        return log_odds[:, 0], self._features(forecasts, log_odds, rows.design)

    def _log_odds(self, states: Floats, bounds: Ints, forecasts: Records, verdicts: Ints) -> Floats:
        """(rows, memories): the log-odds before the layer. The chains in `states` move on."""
        out = np.empty((len(forecasts), self.settings["memories"][0]))
        chain.filter_rows(
            self.settings, self._parameters, states, bounds, forecasts, verdicts, _NONE, _NONE, out
        )
        return out

    def _features(self, forecasts: Records, log_odds: Floats, design: Floats) -> Floats:
        """(rows, weights): what the verdict layer sees. The covariates come last."""
        own, spread_weight = FIRST_FEATURE + 2 * len(FEATURES), self._parameters[0]
        out = np.empty((len(forecasts), own + len(self.spec.covariates)))
        fill_features(self.settings, spread_weight, forecasts, log_odds, self._standard, out)
        out[:, own:] = design / self._covariate_spreads
        return out

    def _outputs(
        self, rows: Rows, forecasts: Records, each_memory: Floats, hindsight: Floats | float = 0.0
    ) -> Floats:
        out, log_odds = np.empty((len(rows), len(OUTPUTS))), each_memory[:, 0]
        if self._weights is not None:
            stage = self._starts.searchsorted(rows.time, "right") - 1
            features = self._features(forecasts, each_memory, rows.design)
            taught = tempered(log_odds) + np.vecdot(self._weights[stage], features)
            log_odds = np.where((stage < 0) | (np.abs(log_odds) == chain.CERTAIN), log_odds, taught)
        out[:, 1] = log_odds + hindsight
        chain.fill_outputs(self.settings, self._parameters, forecasts, rows.size, out)
        return out


def forecasts_of(spec: TrackingSpecification, rows: Rows) -> tuple[Records, Floats]:
    """Each row's forecast, and each entity's last state. No learned parameter affects them."""
    tracker, bounds = Tracker(spec, dict.fromkeys(default_priors(spec), 0.5)), rows.bounds()
    states = tracker.starts(len(bounds) - 1)
    return tracker.forecast(states, bounds, rows), states


def tempered(log_odds: Floats) -> Floats:
    """Log-odds in the same order, with high ones drawn in so that verdicts can outweigh them."""
    return np.asarray(np.minimum(log_odds, 4 * np.arcsinh(log_odds / 4)))


def _by_the_wall_clock(spec: TrackingSpecification, time: Floats) -> Floats:
    """The times as the seasons see them, so that a morning peak stays put when clocks change."""
    if spec.zone is None:
        return time
    unit, origin = (1, 0) if spec.by_row else (spec.clock.size / SECOND, spec.clock.origin / SECOND)
    quarter_hours, row = np.unique((time * unit + origin) // 900, return_inverse=True)
    moments = (datetime.fromtimestamp(900 * n, ZoneInfo(spec.zone)) for n in quarter_hours)
    offsets = np.array([(moment.utcoffset() or timedelta()).total_seconds() for moment in moments])
    return np.asarray(time + offsets[row] / unit)


def _verdicts(known: Ints, arrivals: Ints | None = None) -> Ints:
    """The verdicts as `chain.filter_rows` takes them."""
    rows = len(known)
    verdicts = np.empty((3, rows), np.int64)
    verdicts[0], verdicts[1:] = known, np.arange(rows)
    if arrivals is not None:
        verdicts[1], late = arrivals, np.flatnonzero((verdicts[2] < arrivals) & (arrivals < rows))
        np.minimum.at(verdicts[2], arrivals[late], late)
    return verdicts
