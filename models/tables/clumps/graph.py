"""The observed counts in PyMC: Poisson, or Poisson numbers of clumps, as `model` derives them."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable as Tensor
from scipy.special import gammaln

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.clumps import model as clumps
from rarecast.models.tables.clumps.model import LOWER, NODES, PARAMETERS, REMNANTS, UPPER


def observe(rate: Tensor, counts: Ints, *, clumped: bool) -> None:
    """Declare `counts` along the dim `cell`, with the clump parameters if it is `clumped`."""
    observed = pm.Data("sample_count", counts, dims="cell")
    if not clumped:
        pm.Poisson("counts", rate, observed=observed, dims="cell")
        return
    twins = pm.Uniform(PARAMETERS[0], LOWER[0], UPPER[0])
    spread = pm.TruncatedNormal(PARAMETERS[1], clumps.SPREAD_MEAN, clumps.SPREAD_SD, upper=UPPER[1])
    solitary = pm.Uniform(PARAMETERS[2], LOWER[2], UPPER[2])
    pm.CustomDist(
        "counts",
        rate,
        pt.stack([twins, spread, solitary]),
        logp=partial(_logp, largest=clumps.largest_exact(counts)),
        random=_random,
        signature="(),(p)->()",
        class_name="ClumpedPoisson",
        dtype="int64",
        observed=observed,
        dims="cell",
    )


def _logp(count: Tensor, rate: Tensor, parameters: Tensor, *, largest: int) -> Tensor:
    log_twins, log_spread, log_solitary = (parameters.ravel()[i] for i in range(3))
    spread, short = pt.exp(log_spread), pt.exp(log_solitary)
    log_y = log_twins + pt.concatenate([spread * (NODES - spread / 2), np.log(REMNANTS[0])])
    weight = pt.concatenate([(1 - short) * clumps.NODE_WEIGHTS, short * REMNANTS[1]])
    y, solitary = pt.exp(log_y), short * (1 - REMNANTS[1].sum())
    j = np.arange(1, largest + 1)
    poisson = pt.exp((j - 1)[:, None] * log_y - y - gammaln(j)[:, None])
    v = pt.dot(poisson, weight) + solitary * (j == 1)
    rho = solitary - pt.sum(weight * pt.expm1(-y) / y)

    # Up to `largest`: sum over the number t of clumps, which is Poisson.
    rows_given_clumps = _convolution_powers(pt.concatenate([[0.0], v / j / rho]), largest)
    t, mean = np.arange(largest + 1), (rho * rate)[..., None]
    log_terms = t * pt.log(mean + 1e-300) - gammaln(t + 1)
    log_terms += pt.log(rows_given_clumps + 1e-300).T[pt.minimum(count, largest)]
    reachable = pt.le(t, pt.minimum(count, largest)[..., None])
    exact = pt.logsumexp(pt.switch(reachable, log_terms, -1e300), axis=-1)

    # Beyond: the negative binomial with as many clumps, log(1 + d) / d = rho.
    d = _dispersion(pt.maximum(-pt.log(rho), 1e-9))
    shape = rate / d + 1e-300
    beyond = pt.gammaln(shape + count) - pt.gammaln(shape) - pt.gammaln(count + 1)
    beyond -= count * pt.log1p(1 / d)
    return pt.switch(count > largest, beyond, exact) - rho * rate


def _dispersion(target: Tensor) -> Tensor:
    """Solve log(d / log(1 + d)) = `target` by Newton's method, in u = log(1 + d)."""
    # The step is an Op, since PyTensor would spend minutes on the algebra of the steps written out.
    u, wanted = target.type(), target.type()
    better = u - (pt.log(pt.expm1(u) / u) - wanted) / (-1 / pt.expm1(-u) - 1 / u)
    step, root = OpFromGraph([u, wanted], [better], inline=False), 2 * target
    for _ in range(clumps.NEWTON_STEPS):
        root = step(disconnected_grad(root), target)  # the last step alone has the whole gradient
    return pt.expm1(root)


def _convolution_powers(pmf: Tensor, largest: int) -> Tensor:
    """Row t has the probabilities of a sum of t sizes, up to `largest`."""
    lag = np.arange(largest + 1) - np.arange(largest + 1)[:, None]
    powers, reach = pmf[None], 1
    while reach < largest:
        shifted = powers[-1][lag.clip(0)] * (lag >= 0)
        powers, reach = pt.concatenate([powers, pt.dot(powers, shifted)]), 2 * reach
    return pt.concatenate([lag[:1] == 0, powers[:largest]])


def _random(
    rate: Floats, parameters: Floats, rng: np.random.Generator, size: tuple[int, ...] | None
) -> Ints:
    arrivals = clumps.Arrivals(clumps.clump_sizes(parameters.ravel(), 1, REMNANTS))
    drawn = np.asarray(rng.poisson(arrivals.per_rate * rate, size))
    return arrivals.rows_in(drawn.ravel(), rng).reshape(drawn.shape)
