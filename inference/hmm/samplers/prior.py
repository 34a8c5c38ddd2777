"""An HMM's prior as a density over points, which are vectors of unbounded numbers.

The points are the value variables of `pymc_model`, end to end, and the density is that model's.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import xarray as xr

from rarecast.inference.samplers.autodiff import Traced, value_of
from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.samplers.graphs import uncompiled
from rarecast.models.arrays import Floats
from rarecast.models.hmm.maths import NUMPY, Parameters, Tensor
from rarecast.models.hmm.priors import Prior, Standardised
from rarecast.models.hmm.specification import Specification


class GivenPrior:
    """A user's PyMC distribution, with the members of a default `Prior` that samplers use."""

    def __init__(self, dist: Tensor, shape: tuple[int, ...]) -> None:
        import pymc as pm
        import pytensor.tensor as pt
        from pymc.distributions.distribution import support_point

        self._dist, op, values = dist, dist.owner.op, pt.tensor(shape=(None, *shape))
        self.family = str(op.name).replace("invgamma", "inverse gamma").title().replace(" ", "")
        self.typical: Floats = uncompiled([], support_point(dist))().astype(float)
        logp = pm.logp(dist, values)
        logp = logp.sum(axis=tuple(range(1, logp.ndim)))
        slope = pt.grad(logp.sum(), values, disconnected_inputs="ignore")
        self._alone, self._with_slope = uncompiled([values], logp), uncompiled([values], slope)

    @cached_property
    def arguments(self) -> list[Floats]:
        """Its own parameters, as PyTensor holds them."""
        owner = self._dist.owner
        return list(uncompiled([], list(owner.op.dist_params(owner)))())

    def log_density(self, values: Tensor) -> Tensor:
        """Of each value along the first axis."""
        plain = value_of(values)
        if plain is values:
            return self._alone(plain)
        return Traced(self._alone(plain), [(values, lambda g: (g * self._with_slope(plain).T).T)])


class JointPrior:
    """The prior of all the parameters. `given` are a user's, in place of the defaults."""

    def __init__(self, spec: Specification, given: Mapping[str, Tensor]) -> None:
        self.spec = spec
        self.shapes = {name: spec.shape(prior.dims) for name, prior in spec.priors.items()}
        self.parts: dict[str, Prior | GivenPrior] = {
            name: GivenPrior(given[name], self.shapes[name]) if name in given else prior
            for name, prior in spec.priors.items()
        }
        self._transforms = {name: prior.transform for name, prior in spec.priors.items()}
        self._constant, self._centres, self.places, end = 0.0, {}, {}, 0
        for name, prior in spec.priors.items():
            typical, scale = (
                np.broadcast_to(self.parts[name].typical, self.shapes[name]),
                prior.transform,
            )
            if prior.sign and isinstance(scale, Standardised):
                linked, n = np.sort(prior.sign * scale.link.apply(NUMPY, typical)), len(typical)
                apart = 0.05 * scale.spread * (np.arange(n) - (n - 1) / 2)
                typical = scale.link.invert(NUMPY, prior.sign * (linked + apart))
                if name not in given or given[name].ndim == 0:  # as in `ordered`
                    self._constant = math.lgamma(n + 1)
            centre = self._centres[name] = np.asarray(scale.forward(NUMPY, typical))
            self.places[name], end = slice(end, end + centre.size), end + centre.size
        self.centre = self.locate({})

    def at(self, points: Tensor) -> tuple[Tensor, Parameters]:
        """The log prior of each point, Jacobian included, and every variable's values."""
        count, total, values = len(points), self._constant, {}
        with np.errstate(all="ignore"):  # a wild point gives NaN, which callers reject
            for name, transform in self._transforms.items():
                free = points[:, self.places[name]].reshape((count, *self._centres[name].shape))
                values[name], jacobian = transform.backward(NUMPY, free)
                for part in (self.parts[name].log_density(values[name]), jacobian):
                    total = total + part.reshape((count, -1)).sum(axis=1)
            for name, value in self.spec.pinned(NUMPY, values).items():
                values[name] = value + np.zeros((count, *self.spec.shape(self.spec.dims[name])))
        return total, values

    def locate(self, values: Parameters) -> Floats:
        """The point at which variables have these values, and the rest their prior's centre."""
        with np.errstate(all="ignore"):
            parts = [
                self._transforms[name].forward(NUMPY, np.broadcast_to(values[name], shape))
                if name in values
                else self._centres[name]
                for name, shape in self.shapes.items()
            ]
        return np.concatenate([np.ravel(part) for part in parts])

    def as_draws(self, points: Floats, stats: Mapping[str, Floats]) -> xr.DataTree:
        """Points of shape (chain, draw, dimension), as the model's labelled variables."""
        _, values = self.at(points.reshape(-1, points.shape[-1]))
        shaped = {name: v.reshape(*points.shape[:2], *v.shape[1:]) for name, v in values.items()}
        return self.labelled(shaped, stats)

    def labelled(self, draws: Parameters, stats: Mapping[str, Floats] | None = None) -> xr.DataTree:
        """Arrays of shape (chain, draw, ...), with the model's dims and coordinates."""
        dims = self.spec.dims | {name: prior.dims for name, prior in self.spec.priors.items()}
        return as_tree(draws, dims=dims, coords=self.spec.coords, sample_stats=stats)
