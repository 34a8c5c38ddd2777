"""What the verdict layer sees of a row. Long tails are drawn in by asinh."""

import math

from rarecast.models.arrays import Floats, kernel
from rarecast.models.hmm.tracking.kernel.baseline import variance_of
from rarecast.models.hmm.tracking.kernel.records import LOG, Records

# These three let the layer bend the tracker's log-odds, and bend the high ones apart.
OF_LOG_ODDS = ("log_odds", "high_log_odds", "suspicion")
# These enter twice, the second time multiplied by the suspicion. Most rows are plainly usual, and
# what sorts them need not be what tells a true alert from a false one.
FEATURES = (
    "log_odds_short_memory",
    "log_odds_long_memory",
    "absolute_error",
    "recent_error",
    "relative_change",
    "value",
    "usual_spread",
    "wait",
)
FIRST_FEATURE = 1 + len(OF_LOG_ODDS)  # after the intercept
_FEATURES = len(FEATURES)


@kernel()
def fill_features(
    all_settings: Records,
    spread_weight: float,
    forecasts: Records,
    log_odds: Floats,
    standard: Floats,
    design: Floats,
) -> None:
    """Fill in the leading columns of `design`. `standard` is the features' centres and spreads."""
    settings = all_settings[0]
    for row in range(len(forecasts)):
        forecast, own, out = forecasts[row], log_odds[row, 0], design[row]
        sd = math.sqrt(variance_of(forecast, spread_weight))
        value = forecast.centre if math.isnan(forecast.value) else forecast.value
        change, size, unit = value - forecast.centre, value, 1.0
        if settings.scale != LOG:
            unit = forecast.magnitude + 1e-3 * settings.magnitude
            change = math.asinh(10 * value / unit) - math.asinh(10 * forecast.centre / unit)
            size = math.asinh(5 * value / settings.magnitude)
        recent = math.asinh(forecast.recent / sd)
        features = (
            math.asinh(log_odds[row, 1] / 4),
            math.asinh(log_odds[row, 2] / 4),
            math.asinh(abs(value - forecast.centre) / sd),
            recent if settings.side else abs(recent),
            change,
            size,
            math.log(sd / unit),
            math.log(min(forecast.wait / settings.wait, 100.0) + 0.001),
        )
        bent, suspicion = math.asinh(own / 4), 1 / (1 + math.exp(-(own + 3) / 1.5))
        out[0], out[1], out[2], out[3] = 1.0, bent + 1.25, max(bent, 0.0), suspicion
        for j in range(_FEATURES):
            out[FIRST_FEATURE + j] = (features[j] - standard[0, j]) / standard[1, j]
            out[FIRST_FEATURE + _FEATURES + j] = suspicion * out[FIRST_FEATURE + j]
