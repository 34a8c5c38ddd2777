"""A margin of a Dirichlet is a Dirichlet, so its population count has a closed form."""

import numpy as np
import pytest
from scipy import stats

import rarecast as rc
from rarecast.inference.tables.margins import population as simulation
from rarecast.inference.tables.margins.counts import Counts
from rarecast.models.tables.data.matching import blanked
from tests.tables.samples import KEYS, exact_fit, orders

ALPHA, DRAWS = 0.1, 300


@pytest.mark.parametrize("share", [1, 0.25])
def test_the_chance_that_a_margin_is_rare(share, monkeypatch):
    monkeypatch.setattr(simulation, "_PEOPLE_A_DRAW", 2700 * share)
    table = rc.Table.from_frame(orders(), KEYS)
    population = simulation.Population(exact_fit(table, ALPHA, DRAWS), 3000, 1, most_draws=DRAWS)
    assert population.share == share
    for key, levels in enumerate(table.shape):
        patterns = blanked(table.codes, np.full(len(table.codes), 1 << key))
        agree = np.delete(table.codes[:, None] == table.codes, key, axis=2).all(axis=2)
        f = agree @ table.counts
        a = f + ALPHA * levels
        rest = stats.betabinom(2700, a, 300 + ALPHA * table.size - a)
        p_rare, mean = population.risk(patterns, 12)
        exact = rest.cdf(11 - f)
        assert exact.max() > 0.3
        assert (abs(p_rare - exact) <= 4 * np.sqrt(exact * (1 - exact) / DRAWS) + 0.003).all()
        assert (abs(mean - f - rest.mean()) < 4 * rest.std() / np.sqrt(DRAWS * share)).all()


@pytest.mark.parametrize("known", [0, 1, 4])
@pytest.mark.parametrize("rate", [0, 0.7, 12, 80])
def test_what_one_draw_says(known, rate):
    counts = Counts(np.array([known]), np.full((1, 1), float(known)), np.full((1, 1), float(rate)))
    size = known + np.arange(400)
    mass = stats.poisson.pmf(np.arange(400), rate)
    for threshold in (1, 2.5, 8, 70):
        assert counts.p_below(threshold) == pytest.approx(mass[size < threshold].sum())
    inverse = mass[size > 0] @ (1 / size[size > 0])
    assert counts.match_risk() == pytest.approx(inverse, rel=1e-3, abs=1e-9)
