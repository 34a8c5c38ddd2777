"""An HMM's posterior density on the real line, for samplers that call it from Python.

The prior is the PyMC graph itself and the likelihood is the graph's own kernel, so this is the
density of `pymc_model`. The graphs are small and run uncompiled: a fit that makes a few thousand
passes over the data would spend longer compiling them than it could save.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.replace import clone_replace, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.rewriting.utils import rewrite_graph

from rarecast.inference.samplers.chains import as_tree, in_threads
from rarecast.models.arrays import Floats
from rarecast.models.hmm.declaration import declare_parameters
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.kernel.op import log_likelihood
from rarecast.models.hmm.maths import Parameters, Tensor

_REWRITES = RewriteDatabaseQuery(
    ["merge", "canonicalize", "reuse_forward_pass", "local_check_parameter_to_ninf_switch"]
)


def _flat(outputs: Any) -> Any:
    """The graph with its inner graphs written out, since those are compiled and share storage."""
    inline = node_rewriter([OpFromGraph])(lambda _, node: inline_ofg_node(node))
    everywhere = dfs_rewriter(inline, ignore_newtrees=False)
    return rewrite_graph(clone_replace(outputs), include=(), custom_rewrite=everywhere)


def uncompiled(inputs: Sequence[Tensor], outputs: Any) -> Callable[..., Any]:
    """A function that runs the graph through NumPy, and that threads may share."""
    mode = Mode(linker="py", optimizer=_REWRITES)
    function = pytensor.function(inputs, _flat(outputs), mode=mode, on_unused_input="ignore")
    copies, copying = threading.local(), threading.Lock()

    def call(*arguments: Any) -> Any:
        if not hasattr(copies, "own"):
            with copying:
                copies.own = function.copy()
        with np.errstate(all="ignore"):  # a wild point gives NaN, which callers reject
            return copies.own(*arguments)

    return call


def finite(density: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Log-densities and gradients, with no probability at a point where either is not a number."""
    sound = np.isfinite(density) & np.isfinite(slopes).all(axis=1)
    return np.where(sound, density, -np.inf), np.where(sound[:, None], slopes, 0)


class LikelihoodSum(Protocol):
    """The log-likelihood of all the data, wherever it is held, for many parameters at a time."""

    @property
    def work(self) -> int:
        """What one pass costs, as in `Likelihood.work`."""

    def values(self, batch: Sequence[Parameters]) -> Floats:
        """The log-likelihood under each."""

    def gradients(self, batch: Sequence[Parameters]) -> list[tuple[float, Parameters]]:
        """That, with its gradient by parameter name."""


class LocalLikelihood:
    """The likelihood of rows that this process holds."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood

    @property
    def work(self) -> int:
        """What one pass costs."""
        return self._likelihood.work

    def values(self, batch: Sequence[Parameters]) -> Floats:
        """The log-likelihood under each."""
        return np.array(self._spread(lambda one: self._likelihood.log_likelihood(one).sum(), batch))

    def gradients(self, batch: Sequence[Parameters]) -> list[tuple[float, Parameters]]:
        """That, with its gradient by parameter name."""
        names, function = self._likelihood.spec.dims, self._gradient
        results = self._spread(lambda one: function(*(one[name] for name in names)), batch)
        return [(float(value), dict(zip(names, slopes, strict=True))) for value, *slopes in results]

    def _spread[R](self, work: Callable[[Parameters], R], batch: Sequence[Parameters]) -> list[R]:
        # A short pass is mostly Python, for which threads would only queue.
        worth_it = len(batch) > 1 and self.work > 200_000
        return in_threads(work, batch) if worth_it else [work(one) for one in batch]

    @cached_property
    def _gradient(self) -> Callable[..., Any]:
        likelihood, coords = self._likelihood, self._likelihood.spec.coords
        inputs = {
            name: pt.tensor(name, dtype="float64", shape=[len(coords[dim]) for dim in dims])
            for name, dims in likelihood.spec.dims.items()
        }
        each = log_likelihood(likelihood.chain(pt, inputs), len(likelihood.lengths))
        ones = pt.as_tensor(np.ones(len(likelihood.lengths)))
        slopes = pt.grad(None, list(inputs.values()), known_grads={each: ones})
        return uncompiled(list(inputs.values()), [each.sum(), *slopes])


class Prior:
    """The prior of an `HMM` as a density over points, which are vectors of unbounded numbers."""

    def __init__(self, model: Any) -> None:
        self.declared = declared = declare_parameters(model.spec, model.priors)
        variables = [*declared.free_RVs, *declared.deterministics]
        self.names = [variable.name for variable in variables]
        support = declared.initial_point()
        parts = [support[value.name] for value in declared.value_vars]
        self.centre = np.concatenate([part.ravel() for part in parts])
        ends = np.cumsum([part.size for part in parts])
        self._places = {
            variable.name: slice(end - part.size, end)
            for variable, part, end in zip(declared.free_RVs, parts, ends, strict=True)
        }
        point = pt.tensor("point", dtype="float64", shape=self.centre.shape)
        pieces = {
            value: value.type.filter_variable(point[place].reshape(part.shape))
            for value, place, part in zip(
                declared.value_vars, self._places.values(), parts, strict=True
            )
        }
        outputs = graph_replace(
            [declared.logp(), *declared.replace_rvs_by_values(variables)], pieces
        )
        points = pt.tensor("points", dtype="float64", shape=(None, self.centre.size))
        self._at = uncompiled([points], vectorize_graph(_flat(outputs), {point: points}))

        self._used = list(model.spec.dims)
        used = [outputs[1 + self.names.index(name)] for name in self._used]
        slopes = [parameter.type() for parameter in used]
        total = outputs[0] + sum((p * slope).sum() for p, slope in zip(used, slopes, strict=True))
        self._gradient = uncompiled([point, *slopes], pt.grad(total, point))

    def at(self, points: Floats) -> tuple[Floats, Parameters]:
        """The log prior of each point, Jacobian included, and every variable's values."""
        log_prior, *values = self._at(points)
        named = dict(zip(self.names, values, strict=True))
        for name, value in named.items():  # a variable that pins have fixed has no axis of points
            if value.ndim == self.declared[name].ndim:
                named[name] = np.broadcast_to(value, (len(points), *value.shape)).copy()
        return log_prior, named

    def as_draws(self, points: Floats, stats: Mapping[str, Any]) -> xr.DataTree:
        """Points of shape (chain, draw, dimension), as the model's labelled variables."""
        chains, draws, size = points.shape
        _, values = self.at(points.reshape(-1, size))
        return as_tree(
            {
                name: value.reshape(chains, draws, *value.shape[1:])
                for name, value in values.items()
            },
            dims=self.declared.named_vars_to_dims,
            coords=self.declared.coords,
            sample_stats=stats,
        )

    def gradient(self, point: Floats, slopes: Parameters) -> Floats:
        """The gradient of the log posterior, given that of the log-likelihood by parameter."""
        return np.array(self._gradient(point, *(slopes[name] for name in self._used)))

    def locate(self, values: Parameters) -> Floats:
        """The point at which variables have these values, and the rest their prior's centre."""
        point = self.centre.copy()
        for name in values.keys() & self._places.keys():
            point[self._places[name]] = np.ravel(self._forward[name](values[name]))
        return point

    @cached_property
    def _forward(self) -> dict[str, Callable[..., Any]]:
        functions = {}
        for variable in self.declared.free_RVs:
            value, transform = variable.type(), self.declared.rvs_to_transforms[variable]
            functions[variable.name] = uncompiled(
                [value], transform.forward(value, *variable.owner.inputs)
            )
        return functions


class Posterior:
    """Prior times likelihood, over points."""

    def __init__(self, prior: Prior, likelihood: LikelihoodSum) -> None:
        self.prior, self.likelihood = prior, likelihood

    def log_density(self, points: Floats) -> Floats:
        """The log-density of each point; -inf where it is not a number."""
        density, inside, batch = self._prior_part(points)
        density[inside] += self.likelihood.values(batch)
        return np.where(np.isfinite(density), density, -np.inf)

    def gradients(self, points: Floats) -> tuple[Floats, Floats]:
        """The log-density of each point, and its gradient."""
        (density, inside, batch), slopes = self._prior_part(points), np.zeros(points.shape)
        for i, (value, by_name) in zip(inside, self.likelihood.gradients(batch), strict=True):
            density[i] += value
            slopes[i] = self.prior.gradient(points[i], by_name)
        return finite(density, slopes)

    def _prior_part(self, points: Floats) -> tuple[Floats, Any, list[Parameters]]:
        log_prior, values = self.prior.at(points)
        inside = np.flatnonzero(np.isfinite(log_prior))
        return (
            log_prior.copy(),
            inside,
            [{name: v[i] for name, v in values.items()} for i in inside],
        )
