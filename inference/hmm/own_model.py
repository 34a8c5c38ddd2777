"""Beliefs and fits from the draws of a user's own PyMC model that observes a `HiddenMarkov`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast, override

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from rarecast.inference.fit import draws_in_words
from rarecast.inference.hmm.filtering import passes
from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.filter import Filter, refuse_impossible, rewinds
from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.inference.hmm.monitor import Filtered, MonitorFit
from rarecast.inference.hmm.own_graph import GraphDraws, ModelGraph, inputs_by_draw
from rarecast.inference.hmm.parameters import evenly
from rarecast.inference.sampling import at_least
from rarecast.models.arrays import Floats, Ints
from rarecast.models.display import Card
from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.distribution import HiddenMarkovRV
from rarecast.models.hmm.graph.emitters import AnyEmission, KernelGraph
from rarecast.models.hmm.graph.fusing import data_of
from rarecast.models.hmm.graph.observed import Grid
from rarecast.models.hmm.kernel import calls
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
    chosen = _chosen(idata, draws)
    inputs, packed = inputs_by_draw(chain, model, idata, chosen), chain.packed
    rewind = rewinds(packed)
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

    def facts(self) -> dict[str, object]:
        """The form of the model, in words."""
        facts = {"states": ", ".join(self.states), "emission": "your own", "time step": self.clock}
        return {name: fact for name, fact in facts.items() if fact}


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
        exposure = self.spec.columns and self.spec.columns.exposure
        return tuple(name for name in self._graph.data if name != exposure)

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
        chosen = _chosen(self.idata, _DRAWS if draws is None else draws)
        own = GraphDraws(self._graph, chosen, sequences)
        run = Filter(own, [], sequences, cast("Checkpoint | None", resume))
        probabilities, _, checkpoint = run.run(self.fingerprint)
        each_draw = partial(passes.each, run.probabilities, len(chosen), run.layout)
        return Filtered(probabilities, checkpoint, each_draw)

    @cached_property
    def _graph(self) -> ModelGraph:
        return ModelGraph(self.model, self.variable, self.idata)

    @override
    def card(self) -> Card:
        variables = ", ".join(map(str, self.to_xarray()))
        facts = {"states": ", ".join(self.states), "variables": variables}
        return Card(
            "Fit of a PyMC model with hidden states", facts | {"draws": draws_in_words(self)}
        )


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
    spec = _Spec(emitter.states, None, None)
    if emitter.grid is not None:
        spec = _Spec(emitter.states, emitter.grid.sequences.columns, emitter.grid.sequences.clock)
    count = len(_chosen(idata, _DRAWS))
    return HiddenMarkovFit(
        idata=idata, method=method, model=model, spec=spec, variable=variable, belief_draws=count
    )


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
    sizes = idata["posterior"].sizes
    return evenly(sizes["chain"] * sizes["draw"], at_least(1, "draws", count))


def _as_sequences(value: Floats, chain: KernelGraph) -> Sequences:
    """An observed array as sequences, with a row for each of the chain's."""
    rows, values = chain.packed.rows, value.reshape(*(1, *chain.shape)[-2:], -1)
    values = values[rows.entity_index, chain.packed.elapsed]
    plain = values.shape[1] == 1 and len(rows) == value.size
    names = ["value"] if plain else [f"value_{c}" for c in range(values.shape[1])]
    frame = pd.DataFrame(values, columns=names)
    frame = pd.DataFrame({"entity": rows.entity_index, "step": rows.step}).join(frame)
    return Sequences.from_frame(frame, entity="entity", time="step", value=names)
