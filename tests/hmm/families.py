"""Small models that between them hold every emission, and every option that changes the density."""

from dataclasses import replace

import numpy as np
import pymc as pm

import rarecast as rc
from rarecast.models.hmm.priors import default_priors
from tests.hmm import oracle

# The emission of each column, the model's options, and priors that have a conjugate step.
FAMILIES = {
    "poisson": (["poisson"], {}, {"mean": pm.Gamma.dist(4, 1)}),
    "hurdle gamma with levels": (["hurdle_gamma"], {"entity_level": True}, {}),
    "binomial, student t": (["binomial", "student_t"], {}, {"mean_x0": pm.Beta.dist(3, 4)}),
    "exponential, normal, categorical": (
        ["exponential", "normal", "categorical"],
        {"order": "decreasing"},
        {"mean_x0": pm.InverseGamma.dist([6, 5], [30, 12])},
    ),
    "gamma, negative binomial, covariate": (
        ["gamma", "negative_binomial"],
        {"covariates": "z"},
        {},
    ),
    "three hurdles": (["hurdle_lognormal", "hurdle_exponential", "hurdle_gamma"], {}, {}),
    "lognormal, pinned, moves": (
        ["lognormal"],
        {"prevalence": 0.2, "transition_covariates": "z"},
        {},
    ),
}


def small_model(name):
    """The model on values that only set its scale, with priors firm enough to simulate from."""
    emissions, options, priors = FAMILIES[name]
    rng = np.random.default_rng(0)
    columns = {f"x{i}": oracle.values_for(one, rng) for i, one in enumerate(emissions)}
    if "categorical" in emissions:
        columns[f"x{emissions.index('categorical')}"] = lambda n: rng.choice([*"abc"], n)
    frame = oracle.panel([4, 10, 16] * 2, **columns, z=rng.random, n=oracle.TRIALS)
    trials = "n" if "binomial" in emissions else None
    sequences = rc.Sequences.from_frame(frame, entity="who", value=list(columns), trials=trials)
    model = rc.HMM(sequences, emission=dict(zip(columns, emissions, strict=True)), **options)
    return model.with_priors(default_priors(model.spec, width=0.3) | priors)


def prior_draws(model, count, seed):
    """Pairs of parameters from the prior, and the model on values drawn under them by PyMC."""
    declared, rows = model.pymc_model, model.rows
    variables = [*declared.free_RVs, *declared.observed_RVs]
    *parameters, observed = pm.draw(variables, count, random_seed=seed, mode="FAST_COMPILE")
    for draw in range(count):
        values = observed[draw][rows.entity_index, model.likelihood.elapsed].reshape(
            rows.values.shape
        )
        truth = {rv.name: drawn[draw] for rv, drawn in zip(variables, parameters, strict=False)}
        yield truth, model.with_options(replace(rows, values=values), model.given_priors)
