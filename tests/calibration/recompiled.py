"""One compiled log-density and gradient for every data set of one shape.

`pymc_model` holds its data as constants, so each new data set would compile for half a minute.
The graphs differ in those constants alone, which are lifted out here and passed as arguments.
"""

import threading

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import join_nonshared_inputs
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from rarecast.models.hmm.kernel import likelihood as evidence


def keep_shapes(monkeypatch):
    """Treat every row as distinct, or the graph's shapes would depend on which values repeat."""
    monkeypatch.setattr(evidence, "_distinct", lambda rows: (np.arange(len(rows)),) * 2)


def _data_in(logp, model):
    return [
        leaf
        for leaf in graph_inputs([logp])
        if isinstance(leaf, Constant) and np.size(leaf.data) >= len(model.rows)
    ]


def compile_density(template):
    """A function from a model like `template` to its function from a point to logp and gradient."""
    declared = template.pymc_model
    logp = declared.logp()
    lifted = {constant: constant.type() for constant in _data_in(logp, template)}
    [logp], point = join_nonshared_inputs(
        declared.initial_point(), [clone_replace(logp, lifted)], declared.value_vars
    )
    function = pm.compile([point, *lifted.values()], [logp, pt.grad(logp, point)], trust_input=True)
    storage = threading.Lock()  # the mode search climbs in threads, and the function has one store

    def density_of(model):
        data = [np.array(leaf.data) for leaf in _data_in(model.pymc_model.logp(), model)]

        def density(point):
            with storage:
                return function(np.array(point), *data)

        return density

    return density_of
