"""`Tracker`: from an entity's state and its next rows to beliefs, on plain numbers."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.data.time_grid import SECOND
from rarecast.models.hmm.tracking.kernel import chain
from rarecast.models.hmm.tracking.kernel.baseline import forecast_rows
from rarecast.models.hmm.tracking.kernel.features import FEATURES, FIRST_FEATURE, fill_features
from rarecast.models.hmm.tracking.kernel.records import (
    EVENTS,
    FORECAST,
    LAST,
    MEMORIES,
    Records,
    layout_of,
)
from rarecast.models.hmm.tracking.specification import TrackingSpecification

OUTPUTS = ("probability", "log_odds", "expected", "expected_low", "expected_high")
_NONE = np.empty((0, EVENTS))


class Tracker:
    """The filter under one value of the parameters. It needs neither pandas nor PyMC.

    An entity's state is a flat array of `size` numbers, of which its seasons and trend take
    `season_size`. Any split of its rows over calls gives the same results.

    Parameters
    ----------
    parameters
        A number for each of `chain.PARAMETERS`, and "weight" if there is a verdict layer.
    """

    def __init__(self, spec: TrackingSpecification, parameters: Mapping[str, ArrayLike]) -> None:
        self.spec = spec
        self.settings, self.seasons, self.size, self.season_size = layout_of(spec)
        self._parameters = np.array([parameters[name] for name in chain.PARAMETERS], float)
        self._weights = None
        if (layer := spec.layer) is not None:
            self._standard = np.array([layer.centres, layer.spreads])
            self._covariate_spreads = np.array([covariate.spread for covariate in spec.covariates])
            self._starts = np.array(layer.starts or [-np.inf])
            if "weight" in parameters:
                self._weights = np.array([*layer.earlier, parameters["weight"]])

    def start(self) -> Floats:
        """The state of an entity that has no rows yet."""
        state = np.zeros(self.size)
        state[LAST] = -np.inf
        return state

    def starts(self, entities: int) -> Floats:
        """(entities, size): the same for many."""
        return np.tile(self.start(), (entities, 1))

    def refusal(self, value: float, size: float = 1.0) -> str | None:
        """Why a row with this value, and these trials or this exposure, cannot be scored."""
        if math.isinf(value) or math.isinf(size):
            return "It holds a number that is not finite."
        if size < 0 or (not math.isnan(value) and (math.isnan(size) or (value and not size))):
            return "Its trials or exposure are missing, negative, or 0 beside a value."
        if self.spec.columns.trials is not None and (value < 0 or value > size):
            return "Its value does not lie between 0 and its trials."
        return None

    def advance(
        self,
        state: Floats,
        time: ArrayLike,
        value: ArrayLike,
        size: ArrayLike | None = None,
        known: ArrayLike | None = None,
        design: ArrayLike | None = None,
    ) -> Floats:
        """`advance_all` for the rows of one entity."""
        bounds = np.array((0, np.size(time)))
        return self.advance_all(state[None], bounds, time, value, size, known, design)

    def advance_all(
        self,
        states: Floats,
        bounds: Ints,
        time: ArrayLike,
        value: ArrayLike,
        size: ArrayLike | None = None,
        known: ArrayLike | None = None,
        design: ArrayLike | None = None,
        arrivals: Ints | None = None,
    ) -> Floats:
        """Score rows, and move `states` on in place. The result is (rows, `OUTPUTS`).

        Entity i has the rows from bounds[i] to bounds[i + 1], in order of time. `Rows` explains
        the other arrays. A verdict counts from its own row, unless `arrivals` says later.
        """
        time = _floats(time)
        size = np.ones(len(time)) if size is None else _floats(size)
        forecasts = self.forecast(states, bounds, time, _floats(value), size)
        each_memory = self.log_odds(
            states, bounds, forecasts, _verdicts(len(time), known, arrivals)
        )
        return self._outputs(forecasts, each_memory, time, size, design)

    def smooth(
        self, bounds: Ints, time: Floats, value: Floats, size: Floats, known: Ints, design: Floats
    ) -> Floats:
        """The same for new entities, with the chain given all of an entity's rows and verdicts.

        The verdict layer moves each row's log-odds as far as it moves the filtered ones.
        """
        states, verdicts = self.starts(len(bounds) - 1), _verdicts(len(time), known, None)
        forecasts = self.forecast(states, bounds, time, value, size)
        backwards, later = forecasts[::-1].copy(), np.empty((len(time), EVENTS))
        backwards["elapsed"] = np.roll(backwards["elapsed"], 1)
        reverse, smoothed = _verdicts(len(time), known[::-1], None), np.empty((len(time), 1))
        common, flipped = (self.settings, self._parameters, states), len(time) - bounds[::-1]
        chain.filter_rows(*common, flipped, backwards, reverse, _NONE, later, smoothed)
        chain.filter_rows(*common, bounds, forecasts, verdicts, later[::-1].copy(), _NONE, smoothed)
        filtered = self.log_odds(states, bounds, forecasts, verdicts)
        return self._outputs(forecasts, filtered, time, size, design, smoothed - filtered[:, :1])

    def forecast(
        self, states: Floats, bounds: Ints, time: Floats, value: Floats, size: Floats
    ) -> Records:
        """Each row's forecast. The baselines in `states` move on."""
        lengths = {len(time), len(value), len(size), bounds[-1]}
        if states.shape != (len(bounds) - 1, self.size) or len(lengths) > 1:
            raise ValueError("The states, their bounds and the rows do not match in size.")
        forecasts, local = np.empty(len(time), FORECAST), _by_the_wall_clock(self.spec, time)
        rows = time, local, value, size
        forecast_rows(self.settings, self.seasons, states, bounds, *rows, forecasts)
        return forecasts

    def log_odds(
        self, states: Floats, bounds: Ints, forecasts: Records, verdicts: Ints | None = None
    ) -> Floats:
        """(rows, memories): the log-odds before the layer. The chains in `states` move on."""
        verdicts = _verdicts(len(forecasts), None, None) if verdicts is None else verdicts
        out = np.empty((len(forecasts), 1 if self.spec.layer is None else MEMORIES))
        chain.filter_rows(
            self.settings, self._parameters, states, bounds, forecasts, verdicts, _NONE, _NONE, out
        )
        return out

    def features(self, forecasts: Records, log_odds: Floats, design: ArrayLike | None) -> Floats:
        """(rows, weights): what the verdict layer sees. The covariates come last."""
        own, spread_weight = FIRST_FEATURE + 2 * len(FEATURES), self._parameters[0]
        out = np.zeros((len(forecasts), own + len(self.spec.covariates)))
        fill_features(self.settings, spread_weight, forecasts, log_odds, self._standard, out)
        if self.spec.covariates and design is not None:
            out[:, own:] = np.divide(design, self._covariate_spreads)
        return out

    def _outputs(
        self,
        forecasts: Records,
        each_memory: Floats,
        time: Floats,
        size: Floats,
        design: ArrayLike | None,
        hindsight: Floats | None = None,
    ) -> Floats:
        out, log_odds = np.empty((len(time), len(OUTPUTS))), each_memory[:, 0]
        if self._weights is not None:
            stage = self._starts.searchsorted(time, "right") - 1
            features = self.features(forecasts, each_memory, design)
            taught = tempered(log_odds) + np.vecdot(self._weights[stage], features)
            log_odds = np.where((stage < 0) | (np.abs(log_odds) == chain.CERTAIN), log_odds, taught)
        out[:, 1] = log_odds if hindsight is None else log_odds + hindsight[:, 0]
        chain.fill_outputs(self.settings, self._parameters, forecasts, size, out)
        return out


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


def _floats(numbers: ArrayLike) -> Floats:
    """A fresh array. A kernel would be compiled anew for one that is read-only or strided."""
    return np.array(numbers, float, ndmin=1)


def _verdicts(rows: int, known: ArrayLike | None, arrivals: Ints | None) -> Ints:
    """The verdicts as `chain.filter_rows` takes them."""
    verdicts = np.empty((3, rows), np.int64)
    verdicts[0], verdicts[1:] = -1 if known is None else known, np.arange(rows)
    if arrivals is not None:
        verdicts[1], late = arrivals, np.flatnonzero((verdicts[2] < arrivals) & (arrivals < rows))
        np.minimum.at(verdicts[2], arrivals[late], late)
    return verdicts
