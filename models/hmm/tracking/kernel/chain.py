"""The hidden chain, which sees each row's standardised error z.

A usual z is logistic with variance 1. An event is a rise or a fall of one of a few sizes. Its z is
log-logistic around that size, but for a share of rows that look usual. Rises and falls are always
both in the model, and `direction` only says which of them are reported. Where each row is a step,
only some rows of a spell are event rows, and most event rows come alone, outside any spell.

At each step the state is kept with probability `keep`, and is otherwise drawn afresh from the
long-run shares. So a gap of n steps is one step with `keep ** n`, a step costs one operation a
state, and the chain is the same backwards in time.

Where zeros are tracked apart, they are the lowest share of the z's, and the other values are
mapped to the rest. Then a row can be unusual for not being zero, as well as for its size.

`_update` is the one forward step, for the likelihood, the filter and the smoother. It cannot be the
lanes of `hmm.kernel`, which give probabilities of states. Here the question is whether a row is an
event, and a verdict says so, but that is a part of each state's density and no state of its own.
Lanes also pay only over many entities or rows, and a store advances one entity by one row.
"""

import math

import numpy as np

from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.hmm.tracking.kernel.baseline import from_scale, variance_of
from rarecast.models.hmm.tracking.kernel.records import CHAINS, EVENT_SIZES, EVENTS, INNER, Records
from rarecast.models.hmm.tracking.kernel.smoother import Record

# The order of a vector of parameters.
PARAMETERS = ("spread_weight", "duration", "event_share", "prevalence")
_SPREAD_WEIGHT, _DURATION, _EVENT_SHARE, _PREVALENCE = range(len(PARAMETERS))

SLOPE = math.pi / math.sqrt(3)  # of the logistic distribution with variance 1
CERTAIN = 1000.0  # the log-odds of a row whose own verdict is known
_SIZES = len(EVENT_SIZES)
FAR = 300.0  # beyond this z, a usual row's density would underflow

type _Shares = tuple[float, float]  # the chance of an event row in a spell, and outside one


@kernel(**INNER)
def _emit(forecast: Record, z: float, events: Floats) -> tuple[float, float, float]:
    """Fill in each event's density. Return the usual one, the mapped z and the map's derivative.

    For a zero they are probabilities, of all z up to the threshold.
    """
    share, derivative = forecast.zero_share, 1.0
    for k in range(EVENTS):
        events[k] = 0.0
    if share and forecast.value == 0:
        z = math.log(share / (1 - share)) / SLOPE
        for k in range(_SIZES):
            odds = (abs(z) / EVENT_SIZES[k]) ** 3
            events[k] = odds / (1 + odds) if z > 0 else 0.0
            events[_SIZES + k] = 1.0 if z > 0 else 1 / (1 + odds)
        return share, min(z, 0.0), 0.0
    z = min(max(z, -1e9), 1e9)
    if share:
        rest = share * math.exp(-SLOPE * max(z, -FAR))
        z, derivative = max(z, -FAR) + math.log((1 + rest) / (1 - share)) / SLOPE, 1 / (1 + rest)
    for k in range(_SIZES):
        ratio = abs(z) / EVENT_SIZES[k]
        events[k if z > 0 else _SIZES + k] = 3 * ratio**2 / (EVENT_SIZES[k] * (1 + ratio**3) ** 2)
    tail = math.exp(-SLOPE * min(abs(z), FAR))
    return SLOPE * tail / (1 + tail) ** 2, z, derivative


@kernel(**INNER)
def _shares(settings: Record, parameters: Floats) -> tuple[float, float]:
    """For each kind of event, its spells' share of the steps, and its chance on any other row."""
    each = parameters[_PREVALENCE] / (_SIZES if settings.side else EVENTS)
    clustered = settings.clustered if settings.by_row else 1.0
    odds, lone = each * clustered / parameters[_EVENT_SHARE], each * (1 - clustered)
    return odds / (1 + EVENTS * odds), lone / (1 + EVENTS * lone)


@kernel(**INNER)
def _update(
    settings: Record, shares: _Shares, usual: float, events: Floats, verdict: int, belief: Floats
) -> tuple[float, float]:
    """Turn the predicted `belief` into the filtered one, given a row's densities and its verdict.

    Returns the joint density of the row and its being an event, and of the row and its being usual.
    """
    (event_share, lone), calm = shares, 1.0
    for k in range(EVENTS):
        calm -= belief[k]
    calm = max(calm, 1e-16)  # against rounding
    if verdict == 1:  # unlike a mere outlier, a confirmed event is in a spell two times in three
        lone *= settings.clustered / (1 - settings.clustered) / 2
    rare, ordinary = 0.0, calm * (1 - EVENTS * lone) * usual
    for k in range(EVENTS):
        density = (1 - settings.quiet) * events[k] + settings.quiet * usual
        event, other = belief[k] * event_share * density, belief[k] * (1 - event_share) * usual
        alone = calm * lone * density
        if settings.side == (-1 if k < _SIZES else 1):  # the direction that is not reported
            event, other, ordinary, alone = 0.0, event + other, ordinary + alone, 0.0
        rare, ordinary = rare + event + alone, ordinary + other
        belief[k] = (event if verdict != 0 else 0.0) + (other if verdict != 1 else 0.0)
    total = (rare if verdict != 0 else 0.0) + (ordinary if verdict != 1 else 0.0)
    for k in range(EVENTS):
        belief[k] *= 1 / total
    return rare, ordinary


@kernel()
def log_likelihoods(all_settings: Records, forecasts: Records, draws: Floats, out: Floats) -> None:
    """The log-likelihood of rows that all have values, under each vector of parameters."""
    settings, events, belief = all_settings[0], np.empty(EVENTS), np.zeros(EVENTS)
    unknown = np.full(1, -1)[0]  # with a literal -1, `_update` would be compiled a second time
    for draw in range(len(draws)):
        parameters = draws[draw]
        long_run, lone = _shares(settings, parameters)
        shares, keep = (parameters[_EVENT_SHARE], lone), 1 - 1 / parameters[_DURATION]
        total, product = 0.0, 1.0
        for row in range(len(forecasts)):
            forecast = forecasts[row]
            sd = math.sqrt(variance_of(forecast, parameters[_SPREAD_WEIGHT]))
            usual, _, derivative = _emit(forecast, (forecast.value - forecast.centre) / sd, events)
            kept = keep if forecast.elapsed == 1 else keep**forecast.elapsed
            for k in range(EVENTS):
                belief[k] = kept * belief[k] + (1 - kept) * long_run
            rare, ordinary = _update(settings, shares, usual, events, unknown, belief)
            product *= (rare + ordinary) * (derivative / sd if derivative else 1.0)
            if not 1e-30 < product < 1e30:  # one log serves a run of rows
                total, product = total + math.log(product), 1.0
        out[draw] = total + math.log(product)


@kernel()
def filter_rows(
    all_settings: Records,
    parameters: Floats,
    states: Floats,
    bounds: Ints,
    forecasts: Records,
    verdicts: Ints,
    later: Floats,
    predicted: Floats,
    log_odds: Floats,
) -> None:
    """Fill in `log_odds` (rows, memories), and move the chains in `states` on.

    Parameters
    ----------
    verdicts
        (3, rows): the verdict or -1, the row at which it comes, and the earliest row whose
        verdict comes at this one. The chain is run again from there.
    later, predicted
        (rows, events), or empty. `predicted` is filled in with the belief before each row. Given
        that of a pass backwards in time as `later`, the log-odds are smoothed.
    """
    settings, events, belief = all_settings[0], np.empty(EVENTS), np.empty(EVENTS)
    event_share, keep = parameters[_EVENT_SHARE], 1 - 1 / parameters[_DURATION]
    long_run, lone = _shares(settings, parameters)
    shares, longest = (event_share, lone), 0
    for row in range(len(forecasts)):
        longest = max(longest, row - verdicts[2, row])
    before = np.empty((longest + 1, EVENTS))  # a ring of the latest rows' starting beliefs
    for entity in range(len(states)):
        for memory in range(log_odds.shape[1]):
            chain = states[entity, CHAINS + memory * EVENTS :]
            for now in range(bounds[entity], bounds[entity + 1]):
                for row in range(verdicts[2, now], now + 1):
                    forecast, ring = forecasts[row], row % len(before)
                    kept = keep if forecast.elapsed == 1 else keep**forecast.elapsed
                    for k in range(EVENTS):
                        if row == now or row > verdicts[2, now]:
                            before[ring, k] = chain[k]
                        chain[k] = kept * before[ring, k] + (1 - kept) * long_run
                        if len(predicted):
                            predicted[row, k] = chain[k]
                    if len(later):
                        _join(chain, later[row], long_run, belief)
                    shift = (0.0, forecast.recent, forecast.drift)[memory]
                    variance = variance_of(forecast, parameters[_SPREAD_WEIGHT])
                    z = (forecast.value - forecast.centre - shift) / math.sqrt(variance)
                    usual, beyond = 1.0, 0.0
                    if math.isnan(z):
                        for k in range(EVENTS):
                            events[k] = 1.0
                    else:
                        usual, z, _ = _emit(forecast, z, events)
                        beyond = max(abs(z) - FAR, 0.0) * (1 if z * settings.side >= 0 else -1)
                    verdict = verdicts[0, row] if verdicts[1, row] <= now else -1
                    rare, ordinary = _update(settings, shares, usual, events, verdict, chain)
                    if len(later):
                        rare, ordinary = _update(settings, shares, usual, events, verdict, belief)
                    odds = math.log(rare / ordinary) + SLOPE * beyond
                    log_odds[now, memory] = odds if verdict < 0 else CERTAIN * (2 * verdict - 1)


@kernel(**INNER)
def _join(earlier: Floats, later: Floats, long_run: float, belief: Floats) -> None:
    """The belief given the rows on both sides, which is their product over the long-run shares."""
    total, calm_earlier, calm_later = 0.0, 1.0, 1.0
    for k in range(EVENTS):
        belief[k] = earlier[k] * later[k] / long_run
        total += belief[k]
        calm_earlier, calm_later = calm_earlier - earlier[k], calm_later - later[k]
    total += calm_earlier * calm_later / (1 - EVENTS * long_run)
    for k in range(EVENTS):
        belief[k] /= total


@kernel()
def fill_outputs(
    all_settings: Records, parameters: Floats, forecasts: Records, sizes: Floats, out: Floats
) -> None:
    """Put the probability before the log-odds in `out`, and the expected band after them.

    The band is a usual row's expected value and its 2.5% and 97.5% points, in the value's units.
    """
    settings = all_settings[0]
    for row in range(len(forecasts)):
        forecast = forecasts[row]
        sd = math.sqrt(variance_of(forecast, parameters[_SPREAD_WEIGHT]))
        share = forecast.zero_share
        expected = (1 - share) * from_scale(settings, forecast.centre)
        out[row, 0], out[row, 2] = 1 / (1 + math.exp(-out[row, 1])), expected * sizes[row]
        for column in range(3, 5):
            point, below = 0.0, (0.025 if column == 3 else 0.975) - share
            if below > 0:
                z = math.log(below / (1 - share - below)) / SLOPE
                point = from_scale(settings, forecast.centre + sd * z)
            point = min(point, expected) if column == 3 else max(point, expected)
            out[row, column] = point * sizes[row]
