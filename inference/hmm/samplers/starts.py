"""Places from which to climb an HMM's posterior, which has many modes."""

from itertools import product

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.defaults import entity_levels
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.specification import Specification

_LAST_SHARES = (0.02, 0.15)  # of the rows, put in the last state by the second and third starts


def starting_values(
    spec: Specification, rows: Observations, count: int, rng: np.random.Generator
) -> list[Parameters]:
    """Guesses that rank the rows, and cut them into states: evenly, with a rare last, at random.

    `count` of them rank by the first column. Each other column adds two, one in each direction:
    it may be what tells the states apart, while the first leaves their order in doubt.
    """
    n_states = len(spec.states)
    shares = [np.ones(n_states)]
    shares += [
        np.append(np.full(n_states - 1, (1 - s) / max(n_states - 1, 1)), s) for s in _LAST_SHARES
    ]
    shares += list(rng.dirichlet(np.ones(n_states), count) + 0.02)
    guesses = [_guess(spec, rows, share / share.sum(), rng) for share in shares[:count]]
    others = range(1, len(spec.emissions) if n_states > 1 else 1)
    return guesses + [
        _guess(spec, rows, shares[0] / n_states, rng, ranking)
        for ranking in product(others, (1, -1))
    ]


def _guess(
    spec: Specification,
    rows: Observations,
    shares: Floats,
    rng: np.random.Generator,
    ranking: tuple[int, int] | None = None,
) -> Parameters:
    """`ranking` is the position of a column to rank by other than the first, and a direction."""
    first, n_states = spec.emissions[0], len(shares)
    ordered, sign = spec.ordering
    rows = rows.take(first.informative(rows.values[:, 0]))
    guess: Parameters = {}
    level = np.zeros(len(rows))
    typical = first.centre
    if spec.level_points > 1:
        levels, count = entity_levels(first, rows, int(rows.entity_index.max()) + 1)
        typical = levels[count > 0].mean()
        level = levels[rows.entity_index] - typical
        guess["level_sd"] = max(levels[count > 0].std(), 0.1 * first.spread)
    own = np.nan_to_num(rows.linked(spec, 0), nan=first.centre) - level
    key = sign * own
    if ranking is not None:
        key = ranking[1] * np.nan_to_num(
            rows.linked(spec, ranking[0]), nan=spec.emissions[ranking[0]].centre
        )
    ranked = np.lexsort((rng.random(len(rows)), key))
    groups = np.split(ranked, np.round(shares.cumsum()[:-1] * len(rows)).astype(int))

    for position, emission in enumerate(spec.emissions):
        x, size = rows.values[:, position], rows.size(emission)
        eta = np.full(n_states, emission.centre)
        for state, group in enumerate(groups):
            used = group[emission.informative(x[group])]
            if used.size:
                with np.errstate(divide="ignore"):
                    linked = emission.linked_mean(emission.amount(x[used]).sum(), size[used].sum())
                if position == 0 and spec.level_points > 1:
                    linked = np.median(own[used])
                eta[state] = linked if np.isfinite(linked) else eta[state]
        name = spec.name("mean", position)
        if name == ordered:  # tied values can leave two groups with one mean
            eta = sign * (np.sort(sign * eta) + 0.05 * emission.spread * np.arange(n_states))
        elif position == 0:  # the states differ mainly in something else
            eta = emission.centre + (eta - emission.centre) * rng.uniform(-0.5, 0.5)
        guess[name] = emission.link.invert(NUMPY, eta)
    staying = rng.uniform(0.5, 0.9)
    transition = staying * np.eye(n_states) + (1 - staying) * shares
    return guess | {
        "initial": shares,
        "transition": transition,
        "entry": transition[0, -1],
        "exit": 1 - staying,
    }
