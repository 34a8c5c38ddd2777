"""The chain against a sum over every path, with SciPy's distributions."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.tracking.density import ChainDensity, constrained, with_pinned
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.specification import Pooled, TrackingSpecification
from rarecast.models.hmm.tracking.tracker import Tracker, forecasts_of

USUAL = stats.logistic(scale=np.sqrt(3) / np.pi)
SIGNS, SIZES = np.repeat([0, 1, -1], [1, 3, 3]), [None, 3, 8, 20, 3, 8, 20]
TIME, VALUE = np.array([0.0, 1, 2, 5, 6]), np.array([20.0, 90, np.nan, 0, 70])
ASKED = 2  # marks the row whose probability is wanted
CASES = [
    ("up", None, 0.0),
    ("down", None, 0.3),
    ("both", None, 0.8),
    ("up", "row", 0.3),
    ("both", "row", 0.0),
]


def one_entity(known=(-1,) * 5, value=VALUE):
    entity, design = np.zeros(5, int), np.empty((5, 0))
    return Rows(entity, TIME, np.array(value), np.ones(5), np.array(known), TIME, design, entity)


class Case:
    def __init__(self, direction, every, zero_share):
        self.spec = TrackingSpecification(
            states=("normal", "rare"),
            direction=direction,
            columns=replace(Columns((), "t", ("x",)), every=every),
            clock=Clock("number", 1),
            prevalence=0.05,
            pooled=Pooled(level=5, magnitude=5, zero_share=zero_share, zero_weight=5),
        )
        self.point = np.array([[0.3, -0.2, 0.4][: 3 if every else 2]])
        self.parameters = with_pinned(self.spec, constrained(self.spec, self.point[0]))
        self.tracker = Tracker(self.spec, self.parameters)
        self.forecasts = forecasts_of(self.spec, one_entity())[0]
        self.event_share = self.parameters["event_share"]
        self.clustered = self.spec.pinned.clustered if every else 1
        self.reported = {"up": SIGNS > 0, "down": SIGNS < 0, "both": SIGNS != 0}[direction]

    def densities(self, row):
        """For each state, the density of a row that is reported as an event, and of any other."""
        f, weight = self.forecasts[row], self.parameters["spread_weight"]
        shrunk = np.average([f["own_variance"], f["pooled_variance"]], 0, [f["own_weight"], weight])
        sd = np.sqrt(max(shrunk, f["least_variance"]) * f["inflation"] + f["added_variance"])
        events, share = [stats.fisk(3, scale=size) for size in SIZES[1:]], f["zero_share"]
        if np.isnan(f["value"]):
            usual, striking = 1.0, np.ones(6)
        elif share and f["value"] == 0:
            usual, edge = share, USUAL.ppf(share)
            striking = [e.cdf(edge) for e in events[:3]] + [e.sf(-edge) for e in events[3:]]
        else:
            raw = (f["value"] - f["centre"]) / sd
            z = USUAL.isf((1 - share) * USUAL.sf(raw))
            usual = (1 - share) * USUAL.pdf(raw) / sd
            striking = [
                e.pdf(sign * z) * usual / USUAL.pdf(z)
                for e, sign in zip(events, SIGNS[1:], strict=True)
            ]
        lone = 0.05 * (1 - self.clustered) / self.reported.sum()
        chance = np.vstack([np.full(6, lone / (1 + 6 * lone)), np.eye(6) * self.event_share])
        event, reported = chance * (0.8 * np.array(striking) + 0.2 * usual), self.reported[1:]
        return event @ reported, event @ ~reported + (1 - chance.sum(axis=1)) * usual

    def joint(self, rows, verdicts):
        """The probability of the first `rows` rows and these verdicts, over every path."""
        odds = 0.05 * self.clustered / self.event_share / (self.reported.sum() / 3)
        long_run = np.append(1, np.full(6, odds / 3)) / (1 + 2 * odds)
        keep = 1 - 1 / self.parameters["duration"]
        step = keep * np.eye(7) + (1 - keep) * long_run
        paths = np.array(list(product(range(7), repeat=rows))).T
        total = long_run[paths[0]]
        for row in range(rows):
            event, other = self.table[row]
            confirmed = event * np.where(SIGNS == 0, 0.1 / 0.9 / 2, 1)
            densities = {-1: event + other, 0: other, 1: confirmed, ASKED: event}
            total = total * densities[verdicts[row]][paths[row]]
            if row:
                gap = 1 if self.spec.by_row else int(TIME[row] - TIME[row - 1])
                total *= np.linalg.matrix_power(step, gap)[paths[row - 1], paths[row]]
        return total.sum()

    def probability(self, row, rows, verdicts):
        if verdicts[row] >= 0:
            return verdicts[row]
        as_event = np.where(np.arange(5) == row, ASKED, verdicts)
        return self.joint(rows, as_event) / self.joint(rows, verdicts)


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    made = Case(*request.param)
    made.table = [made.densities(row) for row in range(5)]
    return made


@pytest.mark.parametrize(
    ("known", "arrivals"),
    [
        ([-1, -1, -1, -1, -1], [0, 1, 2, 3, 4]),
        ([-1, 1, -1, 0, -1], [0, 1, 2, 3, 4]),
        ([1, 0, 1, 1, -1], [4, 3, 5, 4, 4]),
    ],
)
def test_filtered_beliefs_use_the_verdicts_that_have_come(case, known, arrivals):
    known, arrivals = np.array(known), np.array(arrivals)
    found = case.tracker.advance(case.tracker.starts(1), one_entity(known), arrivals)
    come = [np.where(arrivals <= row, known, -1) for row in range(5)]
    expected = [case.probability(row, row + 1, come[row]) for row in range(5)]
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("known", [[-1, -1, -1, -1, -1], [-1, -1, 1, -1, 0]])
def test_smoothed_beliefs(case, known):
    known = np.array(known)
    found = case.tracker.smooth(one_entity(known))
    expected = [case.probability(row, 5, known) for row in range(5)]
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-8, atol=1e-300)


def test_log_likelihood(case):
    rows = case.forecasts[[1, 3, 4]]  # those that have values
    rows["elapsed"] = [np.inf, 2 if case.spec.by_row else 4, 1]
    found = ChainDensity(case.spec, rows).log_likelihood(case.point)
    np.testing.assert_allclose(found, np.log(case.joint(5, [-1] * 5)), rtol=1e-9)


def test_log_odds_still_rank_where_probabilities_round_to_one():
    tracker = Case("up", None, 0.0).tracker
    spikes = [1e3, 1e4, 1e6, 1e12, 1e100]
    rows = [one_entity(value=[20, 30, 25, 22, spike]) for spike in spikes]
    last = np.array([tracker.advance(tracker.starts(1), one)[-1] for one in rows])
    assert (last[1:, 0] == 1).all()
    assert np.isfinite(last).all()
    assert (np.diff(last[:, 1]) > 0).all()
