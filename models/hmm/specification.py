"""A hidden Markov model's form, apart from any data and from PyMC."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.emissions import Emission
from rarecast.models.hmm.maths import Namespace, Parameters, Tensor
from rarecast.models.hmm.terms.covariates import Term

MAX_STATES = 32
LEVEL_RANGE = 3.5
"""The grid of entity levels spans this many standard deviations on each side."""


@dataclass(frozen=True)
class Specification:
    """Everything about an HMM but its rows and its priors.

    There is one emission for each observed column. The first orders the states and carries the
    entity level, which has `level_points` values on its grid, or one in a pooled model.
    """

    states: tuple[str, ...]
    emissions: tuple[Emission, ...]
    columns: Columns | None = None
    clock: Clock | None = None
    order: str = "increasing"
    level_points: int = 1
    covariates: tuple[Term, ...] = ()
    transition_covariates: tuple[Term, ...] = ()
    shared: tuple[str, ...] = ()
    prevalence: float | None = None
    duration: float | None = None
    rare: bool = False

    def name(self, parameter: str, position: int) -> str:
        """A parameter's name. With several columns, it ends in that of the one at `position`."""
        if len(self.emissions) == 1 or self.columns is None:
            return parameter
        words = [re.sub(r"\W+", "_", name) for name in self.columns.value]
        return f"{parameter}_{words[position] if len(set(words)) == len(words) else position}"

    def own(self, parameters: Parameters, position: int) -> Parameters:
        """One emission's parameters other than its mean, under their plain names."""
        names = self.emissions[position].parameters
        return {name: parameters[self.name(name, position)] for name in names}

    @property
    def level_grid(self) -> tuple[Floats, Floats]:
        """The standard scores of the levels, and their log probabilities."""
        span = LEVEL_RANGE if self.level_points > 1 else 0
        scores = np.linspace(-span, span, self.level_points)
        return scores, -(scores**2) / 2 - np.logaddexp.reduce(-(scores**2) / 2)

    def linked_means(self, xp: Namespace, parameters: Parameters, position: int) -> Tensor:
        """(levels, states): one emission's linked mean, with the covariates at their centre."""
        eta = self.emissions[position].link.apply(xp, parameters[self.name("mean", position)])
        scores = self.level_grid[0][:, None]
        level_sd = parameters["level_sd"] if position == 0 and self.level_points > 1 else 0
        return eta + level_sd * scores

    def transitions(self, xp: Namespace, parameters: Parameters, moves: Floats) -> Tensor:
        """(rows of `moves`, from, to): the transition matrix under each set of covariates.

        A slope acts on the log odds of a move against staying, so a row of slopes skips its own
        state.
        """
        if not self.transition_covariates:
            return parameters["transition"][None]
        n_states = len(self.states)
        slopes = parameters["transition_slope"]  # (terms, moves)
        placing = np.eye(n_states**2)[~np.eye(n_states, dtype=bool).ravel()]
        shift = (xp.as_tensor(moves) @ slopes @ placing).reshape((-1, n_states, n_states))
        return xp.special.softmax(xp.log(parameters["transition"]) + shift, axis=-1)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The dims of each parameter that the likelihood takes."""
        dims: dict[str, tuple[str, ...]] = {
            "initial": ("state",),
            "transition": ("state", "next_state"),
        }
        for position, emission in enumerate(self.emissions):
            for parameter in ("mean", *emission.parameters):
                name = self.name(parameter, position)
                dims[name] = () if name in self.shared else ("state",)
                if parameter == "shares":
                    dims[name] += (self.name("category", position),)
            if self.covariates:
                dims[self.name("slope", position)] = ("covariate",)
        if self.level_points > 1:
            dims["level_sd"] = ()
        if self.transition_covariates:
            dims["transition_slope"] = ("transition_covariate", "move")
        return dims

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels along those dims."""
        coords = {
            "state": list(self.states),
            "next_state": list(self.states),
            "covariate": [term.label for term in self.covariates],
            "transition_covariate": [term.label for term in self.transition_covariates],
            "move": [f"{a} to {b}" for a in self.states for b in self.states if a != b],
        }
        for position, emission in enumerate(self.emissions):
            coords[self.name("category", position)] = list(emission.categories[1:])
        used = {dim for dims in self.dims.values() for dim in dims}
        return {dim: labels for dim, labels in coords.items() if dim in used}

    @property
    def observed_name(self) -> str:
        """The observed variable's name: that of its column, where PyMC allows it."""
        columns = self.columns.value if self.columns else ()
        taken = {*self.dims, *self.coords, "entity", "step", "entry", "exit", "chain", "draw"}
        usable = len(columns) == 1 and str(columns[0]).isidentifier() and columns[0] not in taken
        return columns[0] if usable else "observed"

    @property
    def emission_names(self) -> str | dict[str, str]:
        """The emission's name or, with several columns, each column's."""
        families = [emission.name for emission in self.emissions]
        if len(families) == 1 or self.columns is None:
            return families[0]
        return dict(zip(self.columns.value, families, strict=True))

    def facts(self) -> dict[str, object]:
        """The form of the model, in words."""
        pooled = self.level_points == 1
        facts = {
            "states": ", ".join(self.states),
            "emission": ", ".join(emission.name for emission in self.emissions),
            "entity levels": "none (pooled)" if pooled else f"on {self.level_points} grid points",
            "time step": self.clock,
            "covariates": ", ".join(term.label for term in self.covariates),
            "transition covariates": ", ".join(term.label for term in self.transition_covariates),
            "shared": ", ".join(self.shared),
            "pinned prevalence": self.prevalence,
            "pinned duration": self.duration,
        }
        return {name: fact for name, fact in facts.items() if fact}


def state_names(states: Any) -> tuple[str, ...]:
    """The names of the states, from a list of them or from their number."""
    if isinstance(states, str):
        raise InputError(f"states takes a list of names or a number, not the text {states!r}.")
    count = int(states) if isinstance(states, int | np.integer) else len(states := list(states))
    if not 1 <= count <= MAX_STATES:
        raise InputError(f"A model has from 1 to {MAX_STATES} states, not {count:,}. Merge some.")
    labels = tuple(map(str, states if isinstance(states, list) else range(count)))
    if len(set(labels)) < count or not all(labels):
        raise InputError(f"Each state needs a name of its own, unlike {', '.join(labels)}.")
    return labels
