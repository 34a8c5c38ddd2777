"""A user's own PyMC graph, run on rows other than those that it was built on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from rarecast.inference.hmm.filtering.filter import Prepared
from rarecast.inference.samplers.graphs import uncompiled
from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import numbers, refuse
from rarecast.models.hmm.data.observations import Observations, verdict_codes
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.emitters import AnyEmission, KernelGraph
from rarecast.models.hmm.graph.fusing import data_of
from rarecast.models.hmm.graph.observed import Grid
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.maths import Tensor


class ModelGraph:
    """A model's chain and emission, spread over any rows in place of the fitted ones."""

    def __init__(self, model: pm.Model, variable: Tensor, idata: xr.DataTree) -> None:
        self.model, self.idata, self.inputs = model, idata, variable.owner.inputs[:3]
        self.emitter: AnyEmission = variable.owner.op.emitter
        n_entities, n_steps = self.fitted = (1, *self.emitter.shape)[-2:]
        value = model.rvs_to_values[variable]
        self.own_axes = data_of(value).shape[len(self.emitter.shape) :]
        used = set(ancestors(self.inputs, blockers=model.free_RVs)) - set(ancestors([value]))
        dims = model.named_vars_to_dims
        of_steps = (None, *dims.get(variable.name, ())[len(self.emitter.shape) - 1 :])
        self.data = {
            one.name.rpartition("::")[2].removesuffix("_data"): one
            for one in model.data_vars
            if one in used and data_of(one).shape in ((n_steps,), self.fitted)
            if dims.get(one.name, [None])[-1] in of_steps
        }
        if not self._spreads_over(n_entities, n_steps + 1):
            raise InputError(
                "The model varies by step through something other than a pm.Data of shape (step,) "
                "or (entity, step), so it cannot score other rows. Give each such input as a "
                "pm.Data named after its column. For the fitted rows, use state_probabilities."
            )
        self.by_entity = not self._spreads_over(n_entities + 1, n_steps + 1)

    def chain(
        self, rows: Observations, first: Ints | None, entity: Ints, grid: tuple[int, int]
    ) -> KernelGraph:
        """The chain of rows whose `entity` is their place on the first axis of the grid."""
        step = np.unique(rows.step, return_inverse=True)[1]
        if not any(one.ndim == 1 for one in self.data.values()):  # entities need not be aligned
            step = pd.Series(rows.step).groupby(entity).cumcount().to_numpy()
        grid = grid[0], max(grid[1], int(step.max()) + 1)
        values = np.full((*grid, *self.own_axes), np.nan)
        values[entity, step] = rows.values.reshape(len(rows), *self.own_axes)
        given = {}
        for (name, one), x in zip(self.data.items(), rows.design.T, strict=True):
            array, index = np.full(grid[-one.ndim :], x[0]), (entity, step)[-one.ndim :]
            array[index] = x
            problem = "the model has one value of it for each step, but entities differ in it."
            refuse(name, array[index] != x, lambda _: problem)  # noqa: B023
            given[one] = one.type.filter_variable(pt.constant(array.astype(one.dtype)))
        size = (*grid, len(self.emitter.states))
        inputs = [*self.inputs[:2], change_dist_size(self.inputs[2], size)]
        inputs = graph_replace(inputs, given, strict=False) if given else inputs
        place = entity * grid[1] + step
        return self.emitter.on_grid(rows, first, place, grid, pt.constant(values), inputs)

    def _spreads_over(self, n_entities: int, n_steps: int) -> bool:
        """Whether the graph runs on a grid of this shape."""
        rows = Observations.plain(np.zeros(1, np.int64), np.zeros(1, np.int64))
        design = np.array([[data_of(one).flat[0] for one in self.data.values()]], float)
        rows = replace(rows, design=design, values=np.ones((1, int(np.prod(self.own_axes)))))
        try:
            chain = self.chain(rows, None, rows.entity_index, (n_entities, n_steps))
            inputs_by_draw(chain, self.model, self.idata, rows.step)(0)
        except (ValueError, TypeError, AssertionError, IndexError):
            return False
        return True


@dataclass(frozen=True)
class GraphDraws:
    """The `Draws` with which a filter takes some sequences through a graph."""

    graph: ModelGraph
    chosen: Ints
    sequences: Sequences
    lags = 0

    def __len__(self) -> int:
        return len(self.chosen)

    def read(self, sequences: Sequences) -> Observations:
        """As `Draws.read`."""
        graph, names = self.graph, sequences.columns.value
        if graph.emitter.grid and set(names) == set(graph.emitter.grid.sequences.columns.value):
            names = graph.emitter.grid.sequences.columns.value
        if len(names) != (count := np.prod(graph.own_axes, dtype=int)):
            raise InputError(f"The model reads {count} value columns, not {len(names)}.")
        values = np.column_stack([numbers(sequences.frame, name) for name in names])
        partly = np.isnan(values).any(axis=1) & ~np.isnan(values).all(axis=1)
        refuse(names[0], partly, lambda _: "the value is partly missing. Fill it in, or blank it.")
        if "int" in graph.inputs[2].dtype:
            refuse(names[0], (values % 1 > 0).any(axis=1), lambda _: "the value must be whole.")
        design = np.empty((len(sequences), len(graph.data)))
        for j, name in enumerate(graph.data):
            x = design[:, j] = numbers(sequences.frame, name)
            refuse(name, np.isnan(x), lambda _: "an input of the model is missing. Fill it in.")
        known, came = verdict_codes(sequences, graph.emitter.states)
        rows = Observations.plain(sequences.entity_index, sequences.step)
        return replace(rows, values=values, design=design, known=known, known_step=came)

    def prepare(self, rows: Observations, first: Ints | None) -> Prepared:
        """As `Draws.prepare`."""
        graph, (n_entities, _) = self.graph, self.graph.fitted
        entity = rows.entity_index
        if graph.by_entity:
            grid, names = graph.emitter.grid, Grid.of(self.sequences).entity_names()
            fitted = pd.Index(grid.entity_names() if grid else map(str, range(n_entities)))
            if ((found := fitted.get_indexer(names)) < 0).any():
                raise InputError(
                    f"The model has parameters for each entity, but none for "
                    f"{self.sequences.entity_name(int(found.argmin()))}. Fit it with that entity."
                )
            entity = (grid.position[found] if grid else found)[entity]
        size = n_entities if graph.by_entity else len(self.sequences.entities)
        chain = graph.chain(rows, first, entity, (size, 1))
        return chain.packed, inputs_by_draw(chain, graph.model, graph.idata, self.chosen), None


def inputs_by_draw(
    chain: KernelGraph, model: pm.Model, idata: xr.DataTree, chosen: Ints
) -> Callable[[int], KernelInputs]:
    """A function that gives the kernel's inputs under each of the chosen draws."""
    fields = {name: x for name, x in chain.inputs.arrays.items() if isinstance(x, pt.Variable)}
    upstream = set(ancestors(fields.values(), blockers=model.free_RVs))
    free = {rv: rv.type(rv.name) for rv in model.free_RVs if rv in upstream}
    posterior = idata["posterior"].to_dataset().transpose("chain", "draw", ...)
    names = (choose("posterior variable", rv.name, posterior) for rv in free)
    arrays = [
        posterior[name].to_numpy().astype(rv.dtype) for name, rv in zip(names, free, strict=True)
    ]
    function = uncompiled([*free.values()], graph_replace([*fields.values()], free, strict=False))

    def inputs(draw: int) -> KernelInputs:
        where = divmod(chosen[draw], posterior.sizes["draw"])
        found = function(*(array[where] for array in arrays))
        return chain.inputs._replace(**dict(zip(fields, found, strict=True)))

    return inputs
