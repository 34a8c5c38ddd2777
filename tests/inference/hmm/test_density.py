"""The density that the samplers see: its gradient, and its identity with `pymc_model`."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import rarecast as rc
from rarecast.inference.hmm.samplers.density import posterior_of
from tests.hmm import oracle

MODELS = {
    "hurdle gamma, levels, covariate": ("hurdle_gamma", {"entity_level": True, "covariates": "z"}),
    "lognormal, decreasing, unshared": ("lognormal", {"order": "decreasing", "shared": []}),
    "student t, moves": ("student_t", {"transition_covariates": "z", "states": 3}),
    "normal, pinned": ("normal", {"prevalence": 0.05, "duration": 3, "states": 3}),
    "poisson, prevalence": ("poisson", {"prevalence": 0.1, "covariates": "z"}),
    "negative binomial, duration": ("negative_binomial", {"duration": 4, "entity_level": True}),
    "binomial, covariate": ("binomial", {"covariates": "z"}),
    "categorical": ("categorical", {}),
    "one state": ("exponential", {"states": 1}),
    "hamilton, switching": ("normal", {"ar": 2, "ar_form": "mean", "switching": ["ar", "z"]}),
    "phases, splines": (
        "gamma",
        {"duration_shape": 3, "formula": "smooth(z, 3)", "transition_formula": "bs(z, df=3)"},
    ),
    "own priors": (
        "normal",
        {
            "order_by": "sd",
            "priors": {
                "mean": pm.StudentT.dist(4, mu=[1, 5], sigma=3),
                "sd": pm.HalfNormal.dist(4),
                "transition": pm.Dirichlet.dist([[3, 1], [2, 2]]),
            },
        },
    ),
}
QUICK = {"hurdle gamma, levels, covariate", "hamilton, switching", "own priors"}


def model_named(name):
    emission, options = MODELS[name]
    rng = np.random.default_rng(0)
    values = oracle.values_for("poisson" if emission == "categorical" else emission, rng)
    frame = oracle.panel([1, 5, 8] * 3, x=values, z=rng.random, n=oracle.TRIALS)
    trials = "n" if emission == "binomial" else None
    sequences = rc.Sequences.from_frame(frame, entity="who", time="day", value="x", trials=trials)
    return rc.HMM(sequences, emission=emission, **options)


def somewhere(posterior):
    return np.random.default_rng(1).normal(posterior.prior.centre, 0.3)


@pytest.mark.parametrize("name", MODELS)
def test_gradients_match_finite_differences(name):
    posterior = posterior_of(model_named(name))
    point = somewhere(posterior)
    _, (_, gradient) = posterior.gradients(np.stack([posterior.prior.centre, point]))
    steps = 1e-5 * np.eye(len(point))
    differences = posterior.log_density(point + steps) - posterior.log_density(point - steps)
    np.testing.assert_allclose(gradient, differences / 2e-5, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in MODELS]
)
def test_the_density_is_that_of_pymc_model(name):
    model = model_named(name)
    posterior = posterior_of(model)
    point = somewhere(posterior)
    (density,) = posterior.log_density(point[None])
    declared = model.pymc_model
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        start = declared.initial_point()
    parts = np.split(point, np.cumsum([value.size for value in start.values()])[:-1])
    values = {k: part.reshape(v.shape) for (k, v), part in zip(start.items(), parts, strict=True)}
    assert declared.compile_logp(mode="FAST_COMPILE")(values) == pytest.approx(density, abs=1e-9)


@pytest.mark.parametrize(
    "name",
    [
        "hurdle gamma, levels, covariate",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("student t, moves", "categorical")
        ),
    ],
)
def test_prior_draws_are_ordered_and_keep_the_gaps(name):
    model = model_named(name)
    options = {"random_seed": 2, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    prior = pm.sample_prior_predictive(draws=20, model=model.pymc_model, **options)
    assert (prior["prior"]["mean"].diff("state") > 0).all()
    drawn, observed = prior["prior_predictive"]["x"], prior["observed_data"]["x"]
    assert (drawn.isnull() == observed.isnull()).all()
    assert (drawn.std("draw") > 0).sum() == observed.count()


def test_priors_are_taken_by_name():
    model = model_named("categorical")
    with pytest.raises(rc.InputError, match="Did you mean 'transition'"):
        model.with_priors({"transitoin": pm.Dirichlet.dist([1, 1])})
    with pytest.raises(rc.InputError, match="must be a PyMC"):
        model.with_priors({"mean": 0.3})
    with pytest.raises(rc.InputError, match="has shape"):
        model.with_priors({"mean": pm.Beta.dist([1, 2, 3], 1)})
    firm = model.with_priors({"initial": pm.Dirichlet.dist([9000, 1000])})
    assert pm.draw(firm.pymc_model["initial"], mode="FAST_COMPILE")[0] == pytest.approx(
        0.9, abs=0.02
    )
