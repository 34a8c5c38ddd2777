"""Beliefs from a user's own PyMC model."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from rarecast.inference.hmm.filtering import passes
from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.parameters import evenly
from rarecast.inference.hmm.samplers.density import uncompiled
from rarecast.inference.sampling import at_least
from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.data.events import spans
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.graph.distribution import HiddenMarkovRV
from rarecast.models.hmm.graph.emitters import OwnEmission
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.layout import Layout
from rarecast.models.hmm.specification import state_names


def state_probabilities(
    idata: xr.DataTree,
    *,
    model: Any = None,
    var_name: str | None = None,
    states: Any = None,
    smoothed: bool = False,
    draws: int = 200,
) -> Belief:
    """The belief of a PyMC model that observes a `HiddenMarkov` variable.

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
    op, observed = variable.owner.op, model.rvs_to_values[variable]
    values = np.atleast_2d(uncompiled([], observed)())
    symbolic, _ = op.emitter.chain(observed, variable.owner.inputs[:-1])
    chains = _chains(symbolic, model, idata, at_least(1, "draws", draws))

    if isinstance(op.emitter, OwnEmission):
        rows, layout = op.emitter.likelihood.rows, op.emitter.likelihood.layout
        columns = {f"value_{c}": column for c, column in enumerate(rows.values.T)}
        sequences = op.sequences or _sequences(rows.entity_index, rows.step, columns)
    else:
        entity, step = np.divmod(np.arange(values.size), values.shape[1])
        sequences = op.sequences or _sequences(entity, step, {"value": values.ravel()})
        first, _ = spans(sequences.entity_index, sequences.step, len(values))
        elapsed = sequences.step - first[sequences.entity_index]
        layout = Layout.of(sequences.entity_index, elapsed, np.full(len(values), values.shape[1]))

    def one_pass(draw: int) -> Floats:
        chain = chains[draw]()
        return calls.smoothed(chain) if smoothed else calls.filtered(chain)[0][:-1]

    probabilities = passes.average(one_pass, len(chains), layout)
    count, labels = probabilities.shape[1], model.coords.get("state")
    if states is None:
        states = labels if labels is not None and len(labels) == count else count
    if len(names := state_names(states)) != count:
        raise InputError(f"{variable.name!r} has {count} states, but {len(names)} are named.")
    return Belief(
        probabilities=labelled(probabilities, sequences, names),
        sequences=sequences,
        each_draw=partial(passes.each, one_pass, len(chains), layout),
    )


def _observed_variable(model: Any, name: str | None) -> Any:
    found = {rv.name: rv for rv in model.observed_RVs if isinstance(rv.owner.op, HiddenMarkovRV)}
    if name is None and len(found) != 1:
        raise InputError(
            f"The model observes {len(found)} HiddenMarkov variables. Name one as var_name."
        )
    return found[choose("HiddenMarkov variable", name or next(iter(found)), found)]


def _chains(symbolic: KernelInputs, model: Any, idata: xr.DataTree, count: int) -> list[Any]:
    """For each draw used, a function that gives the kernel's arguments."""
    outputs = [pt.as_tensor(field) for field in symbolic[:-1]]
    upstream = set(ancestors(outputs, blockers=model.free_RVs))
    free = {rv: rv.type(rv.name) for rv in model.free_RVs if rv in upstream}
    posterior = idata["posterior"].to_dataset()
    for variable in free:
        choose("posterior variable", variable.name, posterior)
    function = uncompiled(list(free.values()), graph_replace(outputs, free, strict=False))
    arrays = [posterior[rv.name].transpose("chain", "draw", ...).to_numpy() for rv in free]

    def chain(draw: int) -> KernelInputs:
        where = divmod(draw, posterior.sizes["draw"])
        return KernelInputs._make([*function(*(array[where] for array in arrays)), symbolic.form])

    return [
        partial(chain, draw)
        for draw in evenly(posterior.sizes["chain"] * posterior.sizes["draw"], count)
    ]


def _sequences(entity: Any, step: Any, values: dict[str, Any]) -> Sequences:
    frame = pd.DataFrame({"entity": entity, "step": step, **values})
    return Sequences.from_frame(frame, entity="entity", time="step", value=list(values))
