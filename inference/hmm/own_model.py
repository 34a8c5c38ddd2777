"""Beliefs and fits from the draws of a user's own PyMC model that observes a `HiddenMarkov`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast, override

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from rarecast.inference.hmm.filtering import passes
from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.filter import Filter, Prepared, refuse_impossible, rewinds
from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.inference.hmm.monitor import Filtered, MonitorFit
from rarecast.inference.hmm.parameters import evenly
from rarecast.inference.samplers.graphs import uncompiled
from rarecast.inference.sampling import at_least
from rarecast.models.arrays import Floats, Ints
from rarecast.models.display import Card
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import numbers, refuse
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.observations import Observations, verdict_codes
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.distribution import HiddenMarkovRV
from rarecast.models.hmm.graph.emitters import AnyEmission, Chain
from rarecast.models.hmm.graph.fusing import data_of
from rarecast.models.hmm.graph.observed import Grid
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.specification import state_names

_DRAWS = 200


def state_probabilities(
    idata: xr.DataTree,
    *,
    model: pm.Model | None = None,
    var_name: str | None = None,
    states: int | Iterable[str] | None = None,
    smoothed: bool = False,
    draws: int = _DRAWS,
) -> Belief:
    """The belief of a PyMC model about the rows that its `HiddenMarkov` variable observes.

    For other rows, make a fit with `HMMFit.from_idata`.

    Parameters
    ----------
    idata
        Its posterior draws.
    model
        By default, the model of the enclosing `with` block.
    var_name
        The variable, where the model has several.
    states
        The states' names. By default they are the model's coordinate "state", or else numbers.
    smoothed
        Use each entity's later rows too. Such a belief could not have been acted on at the time.
    draws
        How many draws to average.

    Returns
    -------
    Belief
        Its rows are those of the observed `Sequences`, or the entries of the observed array,
        entity by entity.
    """
    model = pm.modelcontext(model)
    variable = _observed_variable(model, var_name)
    emitter, value = variable.owner.op.emitter, model.rvs_to_values[variable]
    chain = emitter.chain(value, variable.owner.inputs[:-1])
    chosen = _chosen(idata, at_least(1, "draws", draws))
    inputs, rewind, packed = (
        _by_draw(chain, model, idata, chosen),
        rewinds(chain.packed),
        chain.packed,
    )
    grid = emitter.grid or Grid.of(_as_sequences(data_of(value), chain))
    slots = packed.layout.slots(*grid.index, np.zeros(grid.shape[0], np.int64))
    layout, hidden = replace(packed.layout, slot=slots), chain.inputs.form.hidden

    def one_pass(draw: int) -> Floats:
        if smoothed:
            return passes.smooth_pass(inputs(draw))
        return passes.named(calls.filtered(inputs(draw), None, rewind)[0][: len(hidden)], hidden)

    probabilities = passes.average(one_pass, len(chosen), layout)
    refuse_impossible(probabilities, grid.sequences)
    names = emitter.states if states is None else state_names(states)
    if len(names) != (count := probabilities.shape[1]):
        raise InputError(f"{variable.name!r} has {count} states, but {len(names)} are named.")
    return Belief(
        probabilities=labelled(probabilities, grid.sequences, names),
        sequences=grid.sequences,
        each_draw=partial(passes.each, one_pass, len(chosen), layout),
    )


@dataclass(frozen=True)
class _Spec:
    states: tuple[str, ...]
    columns: Columns | None
    clock: Clock | None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HiddenMarkovFit(MonitorFit):
    """The draws of your own model, which filter new rows through that model's graph.

    A `pm.Data` of shape (step,) or (entity, step) is read from the new rows' column of its name.
    Saved, the fit holds the draws alone, and `HMMFit.from_idata` joins them to the model again.
    """

    kind = "pymc"

    variable: Tensor

    @property
    @override
    def covariates(self) -> tuple[str, ...]:
        return (
            tuple(name for name in self._graph.data if name != self.spec.columns.exposure)
            if self.spec.columns
            else tuple(self._graph.data)
        )

    @property
    @override
    def entity_bytes(self) -> int:
        return 8 * self.belief_draws * len(self.states)

    @override
    def filter_part(
        self,
        sequences: Sequences,
        resume: BaseCheckpoint | None,
        draws: int | None,
        prevalence: float | None,
    ) -> Filtered:
        if prevalence is not None:
            raise InputError("prevalence cannot be assumed in your own model. Write it into that.")
        chosen = _chosen(self.idata, at_least(1, "draws", _DRAWS if draws is None else draws))
        own = _GraphDraws(self._graph, chosen, sequences)
        run = Filter(own, [], sequences, cast("Checkpoint | None", resume))
        probabilities, _, checkpoint = run.run(self.fingerprint)
        each_draw = partial(passes.each, run.probabilities, len(chosen), run.layout)
        return Filtered(probabilities, checkpoint, each_draw)

    @cached_property
    def _graph(self) -> "_Graph":
        return _Graph(self.model, self.variable, self.idata)

    @override
    def card(self) -> Card:
        posterior = self.to_xarray()
        drawn = f"{posterior.sizes['chain']} chains of {posterior.sizes['draw']:,} by {self.method}"
        facts = {"states": ", ".join(self.states), "variables": ", ".join(map(str, posterior))}
        return Card("Fit of a PyMC model with hidden states", facts | {"draws": drawn})


def hidden_markov_fit(
    model: pm.Model, idata: xr.DataTree, method: str, var_name: str | None = None
) -> HiddenMarkovFit:
    """The fit of a model that observes a `HiddenMarkov` variable with an emission of its own."""
    variable = _observed_variable(model, var_name)
    emitter = variable.owner.op.emitter
    if not isinstance(emitter, AnyEmission):
        raise InputError("This is the pymc_model of an HMM. Give the HMM itself.")
    for free in set(model.free_RVs) & set(ancestors([variable], blockers=model.free_RVs)):
        choose("posterior variable", free.name, idata["posterior"].dataset)
    sequences = emitter.grid and emitter.grid.sequences
    spec = _Spec(emitter.states, sequences and sequences.columns, sequences and sequences.clock)
    count = len(_chosen(idata, _DRAWS))
    return HiddenMarkovFit(
        idata=idata, method=method, model=model, spec=spec, variable=variable, belief_draws=count
    )


class _Graph:
    """A model's chain and emission, spread over any rows in place of the fitted ones."""

    def __init__(self, model: pm.Model, variable: Tensor, idata: xr.DataTree) -> None:
        self.model, self.idata, self.inputs = model, idata, variable.owner.inputs[:3]
        self.emitter: AnyEmission = variable.owner.op.emitter
        n_entities, n_steps = self.fitted = (1, *self.emitter.shape)[-2:]
        value = model.rvs_to_values[variable]
        self.own_axes = data_of(value).shape[len(self.emitter.shape) :]
        used = set(ancestors(self.inputs, blockers=model.free_RVs)) - set(ancestors([value]))
        self.data = {
            one.name.rpartition("::")[2].removesuffix("_data"): one
            for one in model.data_vars
            if one in used and data_of(one).shape in ((n_steps,), self.fitted)
            if model.named_vars_to_dims.get(one.name, [None])[-1]
            in (
                None,
                *model.named_vars_to_dims.get(variable.name, ())[len(self.emitter.shape) - 1 :],
            )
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
    ) -> Chain:
        """The chain of rows whose `entity` is their place on the first axis of the grid."""
        step = np.unique(rows.step, return_inverse=True)[1]
        if not any(one.ndim == 1 for one in self.data.values()):  # entities need not be aligned
            step = pd.Series(rows.step).groupby(entity).cumcount().to_numpy()
        grid = grid[0], max(grid[1], step.max() + 1)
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
        return self.emitter.on_grid(
            rows, first, entity * grid[1] + step, grid, pt.constant(values), inputs
        )

    def _spreads_over(self, n_entities: int, n_steps: int) -> bool:
        """Whether the graph runs on a grid of this shape."""
        rows = Observations.plain(np.zeros(1, np.int64), np.zeros(1, np.int64))
        design = np.array([[data_of(one).flat[0] for one in self.data.values()]], float)
        rows = replace(rows, design=design, values=np.ones((1, int(np.prod(self.own_axes)))))
        try:
            chain = self.chain(rows, None, rows.entity_index, (n_entities, n_steps))
            _by_draw(chain, self.model, self.idata, rows.step)(0)
        except (ValueError, TypeError, AssertionError, IndexError):
            return False
        return True


@dataclass(frozen=True)
class _GraphDraws:
    """The `Draws` with which a filter takes some sequences through a graph."""

    graph: _Graph
    chosen: Ints
    sequences: Sequences
    lags = 0

    def __len__(self) -> int:
        return len(self.chosen)

    def read(self, sequences: Sequences) -> Observations:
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
        return chain.packed, _by_draw(chain, graph.model, graph.idata, self.chosen), None


def has_own_hmm(model: pm.Model) -> bool:
    """Whether a model observes just one `HiddenMarkov` variable, whose emission is the user's."""
    emitters = [rv.owner.op.emitter for rv in _hidden_markov_variables(model).values()]
    return len(emitters) == 1 and isinstance(emitters[0], AnyEmission)


def _hidden_markov_variables(model: pm.Model) -> dict[str, Tensor]:
    return {rv.name: rv for rv in model.observed_RVs if isinstance(rv.owner.op, HiddenMarkovRV)}


def _observed_variable(model: pm.Model, name: str | None) -> Tensor:
    found = _hidden_markov_variables(model)
    if name is None and len(found) != 1:
        raise InputError(
            f"The model observes {len(found)} HiddenMarkov variables. Name one as var_name."
        )
    return found[choose("HiddenMarkov variable", name or next(iter(found)), found)]


def _chosen(idata: xr.DataTree, count: int) -> Ints:
    return evenly(idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"], count)


def _by_draw(
    chain: Chain, model: pm.Model, idata: xr.DataTree, chosen: Ints
) -> Callable[[int], KernelInputs]:
    """A function that gives the kernel's inputs under each of the chosen draws."""
    fields = {name: x for name, x in chain.inputs._asdict().items() if isinstance(x, pt.Variable)}
    upstream = set(ancestors(fields.values(), blockers=model.free_RVs))
    free = {rv: rv.type(rv.name) for rv in model.free_RVs if rv in upstream}
    posterior = idata["posterior"].to_dataset()
    arrays = [
        posterior[choose("posterior variable", rv.name, posterior)]
        .transpose("chain", "draw", ...)
        .to_numpy()
        .astype(rv.dtype)
        for rv in free
    ]
    function = uncompiled([*free.values()], graph_replace([*fields.values()], free, strict=False))

    def inputs(draw: int) -> KernelInputs:
        where = divmod(chosen[draw], posterior.sizes["draw"])
        found = function(*(array[where] for array in arrays))
        return chain.inputs._replace(**dict(zip(fields, found, strict=True)))

    return inputs


def _as_sequences(value: Floats, chain: Chain) -> Sequences:
    """An observed array as sequences, with a row for each of the chain's."""
    rows, values = chain.packed.rows, value.reshape(*(1, *chain.shape)[-2:], -1)
    values = values[rows.entity_index, chain.packed.elapsed]
    plain = values.shape[1] == 1 and len(rows) == value.size
    names = ["value"] if plain else [f"value_{c}" for c in range(values.shape[1])]
    frame = pd.DataFrame(values, columns=names)
    frame = pd.DataFrame({"entity": rows.entity_index, "step": rows.step}).join(frame)
    return Sequences.from_frame(frame, entity="entity", time="step", value=names)
