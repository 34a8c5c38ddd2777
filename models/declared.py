"""What every model has: a declaration in PyMC, and a way to tell whether its user has edited it."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from rarecast.models.display import Displayed
from rarecast.models.errors import InputError

if TYPE_CHECKING:
    import pymc as pm

type Model = Declared | pm.Model
"""Whatever can be fitted."""
type _Parts = dict[str, list[object]]


class Declared(Displayed):
    """A model whose definition is its `pymc_model`, as the user left it.

    `job` names the package under `rarecast.inference` whose module `sampling` fits it.
    """

    job: ClassVar[str]
    _graph: "pm.Model | None" = None
    _as_declared: _Parts

    @abstractmethod
    def declare(self) -> "pm.Model":
        """Build the model in PyMC afresh."""

    @property
    def pymc_model(self) -> "pm.Model":
        """The model in PyMC, built on first use. `fit` follows any edit that is made to it."""
        if self._graph is None:
            self._graph = self.declare()
            self._as_declared = _parts(self._graph)
        return self._graph

    @pymc_model.setter
    def pymc_model(self, graph: "pm.Model") -> None:
        if self._graph is None:
            self._as_declared = {}
        self._graph = graph


def edits(model: object) -> list[str]:
    """The names of the variables that were added to a model's `pymc_model`, removed or changed.

    A graph that nobody has asked for cannot have been edited, so then PyMC is not even imported.
    """
    if not isinstance(model, Declared) or model._graph is None:
        return []
    before, now = model._as_declared, _parts(model._graph)
    return [name for name in before | now if not _same(before.get(name), now.get(name))]


def refuse_edited(model: object, what: str, advice: str) -> None:
    """Raise if the model was edited. `what` names the work that would miss the edit."""
    if changed := edits(model):
        listed = ", ".join(map(repr, changed[:5])) + (", ..." if len(changed) > 5 else "")
        raise InputError(f"{what} cannot follow the edits to pymc_model ({listed}). {advice}")


def without_graph[M: Declared](model: M) -> M:
    """A shallow copy of an unedited model, which will declare itself afresh."""
    refuse_edited(model, "A changed copy of the model", "Make the copy first, and then edit it.")
    copy = object.__new__(type(model))
    vars(copy).update(vars(model), _graph=None)
    return copy


def _parts(graph: "pm.Model") -> _Parts:
    """For each named variable, all that its term of the density is built from."""
    from pytensor.graph.traversal import ancestors
    from pytensor.tensor.sharedvar import TensorSharedVariable

    terms = (graph.free_RVs, graph.observed_RVs, graph.potentials, graph.deterministics)
    roles = {variable: role for role, variables in enumerate(terms) for variable in variables}

    def parts(variable: object) -> Iterator[object]:
        yield from (np.array(roles.get(variable, -1)), graph.rvs_to_transforms.get(variable))
        roots = [variable, graph.rvs_to_values.get(variable, variable)]
        for node in ancestors(roots, blockers=roles.keys() - {variable}):
            yield node
            if isinstance(node, TensorSharedVariable):  # which `pm.set_data` changes in place
                yield node.get_value()

    return {str(v.name): list(parts(v)) for v in (*graph.named_vars.values(), *roles)}


def _same(before: list[object] | None, now: list[object] | None) -> bool:
    if before is None or now is None or len(before) != len(now):
        return False
    return all(
        np.array_equal(old, np.asarray(new), equal_nan=True)
        if isinstance(old, np.ndarray)
        else old is new
        for old, new in zip(before, now, strict=True)
    )
