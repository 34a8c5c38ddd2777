"""Each sampler against NUTS, and against the posterior where that is known."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import rarecast as rc
from rarecast.inference.hmm.samplers.density import Posterior, posterior_of
from rarecast.inference.hmm.samplers.windows import WindowedLikelihood
from tests.hmm.families import FAMILIES, prior_draws, small_model

QUIET = {"random_seed": 1, "progressbar": False}
METHODS = ["metropolis", *(pytest.param(one, marks=pytest.mark.slow) for one in ("gibbs", "nuts"))]


def assert_near(draws, expected):
    error = az.mcse(draws.to_numpy())
    assert abs(draws.mean() - expected) < 4 * error
    assert error < 0.1 * draws.std()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.lengthy) if name == "switching regression" else name
        for name in FAMILIES
    ],
)
def test_every_sampler_agrees_with_nuts(name):
    (_, model), _ = prior_draws(small_model(name), 2, seed=2)
    comparison = rc.compare_samplers(model, draws=5000, chains=2, **QUIET)  # Gibbs mixes slowly
    assert comparison.ok, comparison.problems


@pytest.mark.parametrize("method", METHODS)
def test_known_states_leave_a_closed_form_that_respects_the_order(method):
    """The means overlap and have different priors, so sorted draws would miss this answer."""
    frame = pd.DataFrame({"n": [3, 5, 4, 2, 4, 6], "state": [*"aaabba"]})
    priors = {
        "mean": pm.Gamma.dist([2, 6], [1, 1]),
        "transition": pm.Dirichlet.dist([[2, 1], [1, 3]]),
    }
    sequences = rc.Sequences.from_frame(frame, value="n", known_state="state")
    model = rc.HMM(sequences, states=["a", "b"], emission="poisson", priors=priors)
    posterior = rc.fit(model, method=method, draws=1000, chains=2, **QUIET).to_xarray()

    a, b = stats.gamma(2 + 18, scale=1 / 5), stats.gamma(6 + 6, scale=1 / 3)
    ordered = integrate.quad(lambda x: a.pdf(x) * b.sf(x), 0, 40)[0]
    lower = integrate.quad(lambda x: x * a.pdf(x) * b.sf(x), 0, 40)[0] / ordered
    upper = integrate.quad(lambda x: x * b.pdf(x) * a.cdf(x), 0, 40)[0] / ordered
    assert_near(posterior["mean"].sel(state="a"), lower)
    assert_near(posterior["mean"].sel(state="b"), upper)
    assert_near(posterior["transition"].sel(state="a", next_state="b"), 2 / 6)
    assert_near(posterior["transition"].sel(state="b", next_state="a"), 2 / 6)
    assert_near(posterior["initial"].sel(state="a"), 2 / 3)


@pytest.mark.parametrize("method", METHODS)
def test_rival_modes_get_their_exact_weights(method):
    """The second column splits the rows beyond doubt. The first must say which part is state 0."""
    frame = pd.DataFrame({"n": [3, 5, 4, 2, 4, 6, 4, 3, 5, 4], "m": [2] * 5 + [60] * 5})
    model = rc.HMM(
        rc.Sequences.from_frame(frame, value=["n", "m"]),
        emission={"n": "poisson", "m": "poisson"},
        priors={"mean_n": pm.Gamma.dist(4, 1), "mean_m": pm.Gamma.dist(1, 0.05)},
    )
    posterior = rc.fit(model, method=method, draws=1500, chains=2, **QUIET).to_xarray()
    first_part_is_lower = stats.beta.cdf(0.5, 4 + 18, 4 + 22)
    assert_near((posterior["mean_m"].isel(state=0) < 20).astype(float), first_part_is_lower)


def test_an_unsupported_sampler_names_those_that_work():
    with pytest.raises(rc.InputError, match=r"'gibbs'.*'nuts', 'metropolis'"):
        rc.fit(small_model("hurdle gamma with levels"), method="gibbs")


@pytest.mark.slow
@pytest.mark.lengthy
def test_three_states_find_the_best_mode_and_held_out_prediction_chooses_them():
    moves = 0.03 + 0.91 * np.eye(3)
    known = rc.HMMFit.from_parameters(
        states=3, emission="poisson", mean=[8, 18, 32], transition=moves, initial=np.ones(3) / 3
    )
    blank = rc.Sequences.from_frame(pd.DataFrame({"n": np.zeros(240)}), value="n")
    counts = rc.Sequences.from_frame(known.simulate(blank, random_seed=1), value="n")
    result = rc.compare_states(counts, 4, emission="poisson", **QUIET)
    assert (result.unit, result.simplest) == ("forecast", "3")
    mean = result.fits["3"].to_xarray()["mean"]
    assert (abs(mean.mean(["chain", "draw"]) - [8, 18, 32]) < 4 * mean.std(["chain", "draw"])).all()
    assert result.fits["3"].diagnose().ok


def test_windows_of_levels_estimate_the_likelihood_without_bias():
    """They are made far too narrow here, so that what they leave out shows."""
    model, rng = small_model("hurdle gamma with levels"), np.random.default_rng(0)
    posterior = posterior_of(model)
    wanted = np.zeros((len(model.likelihood.lengths), model.spec.level_points))
    wanted[:, 10:-10] = 0.2
    windowed = Posterior(posterior.prior, WindowedLikelihood(posterior.likelihood, wanted, rng))
    points = np.tile(posterior.prior.centre, (4000, 1))
    ratios = np.exp(windowed.log_density(points) - posterior.log_density(points[:1]))
    assert np.median(ratios) < 0.7
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / np.sqrt(len(ratios)))
