"""Small models that between them hold every emission, and every option that changes the density."""

from dataclasses import replace

import numpy as np
import pymc as pm

import rarecast as rc
from rarecast.models.hmm.declaration import declare_parameters
from rarecast.models.hmm.simulation import draw_rows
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
    "switching regression": (["normal"], {"ar": 1, "switching": ["z", "ar"]}, {}),
    "hamilton": (["normal"], {"ar": 2, "ar_form": "mean", "shared": "sd"}, {}),
    "counts with lags and a cycle": (["poisson"], {"ar": 1, "formula": "cyclic(day, 7)"}, {}),
    "splines": (["normal"], {"formula": "smooth(z, 3)", "transition_formula": "cr(z, df=3)"}, {}),
    "durations, by spread": (["normal"], {"duration_shape": 3, "order_by": "sd"}, {}),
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
    # Narrower defaults, which the samplers still evaluate in closed form.
    model.spec.priors.update({k: prior.widened(0.3) for k, prior in model.spec.priors.items()})
    return model.with_priors(priors)


def prior_draws(model, count, seed):
    """Pairs of parameters that PyMC draws from the prior, and the model on values under them."""
    declared, rng = declare_parameters(model.spec, model.priors), np.random.default_rng(seed)
    variables = [*declared.free_RVs, *declared.deterministics]
    drawn = pm.draw(variables, count, random_seed=seed, mode="FAST_COMPILE")
    modelled = np.column_stack(
        [model.rows.filled(model.spec, c)[1] for c in range(len(model.spec.emissions))]
    )
    for draw in zip(*drawn, strict=True):
        truth = {variable.name: value for variable, value in zip(variables, draw, strict=True)}
        _, values = draw_rows(model.likelihood, truth, rng, modelled.any(axis=1))
        design = model.rows.design.copy()
        design[:, design.shape[1] - model.spec.lags :] = np.nan
        rows = replace(model.rows, values=np.where(modelled, values, model.rows.values))
        yield truth, model.on_rows(replace(rows, design=design).with_lags(model.spec))
