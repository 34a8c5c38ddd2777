"""An HMM by brute force: every path, SciPy's densities, and none of rarecast's code."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

TRANSITION = [[0.71, 0.19, 0.1], [0.29, 0.59, 0.12], [0.06, 0.27, 0.67]]
CHAIN = {"states": ["low", "mid", "high"], "initial": [0.5, 0.3, 0.2], "transition": TRANSITION}
PAPER = {
    "states": ["normal", "fraud"],
    "emission": "exponential",
    "mean": [3.2, 10.6],
    "transition": [[0.97, 0.03], [0.2, 0.8]],
    "initial": [1, 0],
}
TRIALS = 12
MEAN, SHAPE, SD = np.array([1.5, 4.0, 9.0]), np.array([0.8, 2.0, 3.5]), np.array([1.0, 2.0, 0.7])
IDLE = np.array([0.4, 0.2, 0.05])

# Each emission's parameters, and its SciPy law given the mean.
LAWS = {
    "exponential": ({}, lambda m: stats.expon(scale=m)),
    "gamma": ({"shape": SHAPE}, lambda m: stats.gamma(SHAPE, scale=m / SHAPE)),
    "lognormal": ({"shape": SD}, lambda m: stats.lognorm(SD, scale=m * np.exp(-(SD**2) / 2))),
    "normal": ({"sd": SD}, lambda m: stats.norm(m, SD)),
    "student_t": ({"sd": SD, "shape": SHAPE}, lambda m: stats.t(SHAPE, m, SD)),
    "poisson": ({}, stats.poisson),
    "negative_binomial": ({"shape": SHAPE}, lambda m: stats.nbinom(SHAPE, SHAPE / (SHAPE + m))),
    "binomial": ({}, lambda m: stats.binom(TRIALS, m)),
}
EMISSIONS = [*LAWS, "hurdle_exponential", "hurdle_gamma", "hurdle_lognormal"]


def parameters(emission):
    own, _ = LAWS[emission.removeprefix("hurdle_")]
    hurdle = {"idle": IDLE} if emission.startswith("hurdle") else {}
    mean = MEAN / 10 if emission == "binomial" else MEAN
    return {**CHAIN, "emission": emission, "mean": mean, **own, **hurdle}


def log_density(emission, x, shift=0.0):
    """(steps, states), 0 where x is NaN. `shift` adds to each step's linked mean."""
    x, shift = np.asarray(x, float)[:, None], np.reshape(shift, (-1, 1))
    mean = parameters(emission)["mean"]
    if emission == "binomial":
        mean = special.expit(special.logit(mean) + shift)
    else:
        mean = mean + shift if emission in ("normal", "student_t") else mean * np.exp(shift)
    law = LAWS[emission.removeprefix("hurdle_")][1](mean)
    density = law.logpmf(x) if hasattr(law.dist, "pmf") else law.logpdf(x)
    if emission.startswith("hurdle"):
        density = np.where(x == 0, np.log(IDLE), np.log1p(-IDLE) + density)
    return np.where(np.isnan(x), 0.0, density)


def all_paths(density, initial=CHAIN["initial"], transition=TRANSITION):
    """Every path, and its joint log probability. `transition` may have a matrix for each step."""
    n_steps, n_states = density.shape
    paths, steps = np.array([*product(range(n_states), repeat=n_steps)]), np.arange(n_steps)
    matrices = np.broadcast_to(transition, (n_steps, n_states, n_states))
    with np.errstate(divide="ignore"):
        moves = np.log(matrices[steps[1:], paths[:, :-1], paths[:, 1:]]).sum(axis=1)
        return paths, np.log(initial)[paths[:, 0]] + moves + density[steps, paths].sum(axis=1)


def solve(densities, weights=(1.0,), **chain):
    """Log-likelihood, filtered, smoothed and best path, from the densities at each level."""
    densities = np.asarray(densities)
    _, n_steps, n_states = densities.shape

    def given(count):
        seen = np.where(np.arange(n_steps)[:, None] < count, densities, 0)
        paths = all_paths(seen[0], **chain)[0]
        joint = np.array([all_paths(one, **chain)[1] for one in seen]) + np.log(weights)[:, None]
        share = special.softmax(joint).sum(axis=0)
        marginals = np.array([np.bincount(column, share, n_states) for column in paths.T])
        return special.logsumexp(joint), marginals, paths[joint.max(axis=0).argmax()]

    total, smoothed, best = given(n_steps)
    return total, np.array([given(t + 1)[1][t] for t in range(n_steps)]), smoothed, best


def level_grid(level_sd, points=51):
    scores = np.linspace(-3.5, 3.5, points)
    return level_sd * scores, special.softmax(-(scores**2) / 2)


def panel(lengths, **columns):
    """Entities of these lengths, with `columns` as given or as functions of the number of rows."""
    frame = pd.DataFrame(
        [(entity, day) for entity, length in enumerate(lengths) for day in range(length)],
        columns=["who", "day"],
    )
    return frame.assign(**{k: v(len(frame)) if callable(v) else v for k, v in columns.items()})


def values_for(emission, rng):
    def draw(n):
        if emission in ("poisson", "negative_binomial", "binomial"):
            x = rng.integers(0, TRIALS + 1, n).astype(float)
        else:
            x = rng.gamma(1.2, 4.0, n)
        x[rng.random(n) < (0.3 if emission.startswith("hurdle") else 0)] = 0
        return np.where(rng.random(n) < 0.15, np.nan, x)

    return draw
