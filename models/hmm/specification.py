"""A hidden Markov model's form, apart from any data and from PyMC."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.hmm.chain import Memory, Phases, chain_priors, pinned_chain
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.emissions import Emission
from rarecast.models.hmm.maths import Namespace, Parameters, Tensor
from rarecast.models.hmm.priors import Prior
from rarecast.models.hmm.terms.base import Term
from rarecast.models.hmm.terms.lags import Lags

MAX_STATES = 32
LEVEL_RANGE = 3.5
"""The grid of entity levels spans this many standard deviations on each side."""


@dataclass(frozen=True)
class Specification:
    """Everything about an HMM but its rows and any priors of the user's own.

    There is one emission for each observed column. The first carries the lags and the entity level,
    which has `level_points` values on its grid, or one in a pooled model.

    The kernel runs over hidden states, which are the named `states` unless `duration_shapes` or
    Hamilton's form expands them. Parameters may have leading axes, such as one over draws.
    """

    states: tuple[str, ...]
    emissions: tuple[Emission, ...]
    columns: Columns | None = None
    clock: Clock | None = None
    order: str = "increasing"
    order_by: str | None = None  # the parameter that orders the states, if not the first mean
    level_points: int = 1
    terms: tuple[Term, ...] = ()
    transition_terms: tuple[Term, ...] = ()
    shared: tuple[str, ...] = ()
    prevalence: float | None = None
    duration: float | None = None
    duration_shapes: tuple[int, ...] = ()
    rare: bool = False

    def name(self, parameter: str, position: int) -> str:
        """A parameter's name. With several columns, it ends in that of the one at `position`."""
        if len(self.emissions) == 1 or self.columns is None:
            return parameter
        words = [re.sub(r"\W+", "_", name) for name in self.columns.value]
        return f"{parameter}_{words[position] if len(set(words)) == len(words) else position}"

    @property
    def ordering(self) -> tuple[str, int]:
        """The parameter that names the states, and 1 if it rises along them or -1 if it falls."""
        return self.order_by or self.name("mean", 0), 1 if self.order == "increasing" else -1

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the terms read."""
        terms = (*self.terms, *self.transition_terms)
        return tuple(dict.fromkeys(name for term in terms for name in term.inputs))

    @property
    def switching(self) -> bool:
        """Whether any term differs between the states."""
        return any(term.switching for term in self.terms)

    @cached_property
    def autoregression(self) -> Lags:
        """The term of lags, which has order 0 if there are none."""
        return next((term for term in self.terms if isinstance(term, Lags)), Lags(order=0))

    @property
    def lags(self) -> int:
        """How many of an entity's earlier values a row depends on."""
        return self.autoregression.order

    @cached_property
    def hidden(self) -> Ints:
        """The named state of each hidden one."""
        return np.ascontiguousarray(self._expansion.hidden)

    @cached_property
    def level_grid(self) -> tuple[Floats, Floats]:
        """The standard scores of the levels, and their log probabilities."""
        span = LEVEL_RANGE if self.level_points > 1 else 0
        scores = np.linspace(-span, span, self.level_points)
        return scores, -(scores**2) / 2 - np.logaddexp.reduce(-(scores**2) / 2)

    def pinned(self, xp: Namespace, learned: Parameters) -> Parameters:
        """Those of `initial` and `transition` that are not learned themselves."""
        return pinned_chain(xp, len(self.states), self.prevalence, self.duration, learned)

    def initial(self, xp: Namespace, parameters: Parameters) -> Tensor:
        """(..., hidden): the probability of each at an entity's first step."""
        return self._expansion.initial(parameters["initial"], parameters["transition"])

    def transitions(self, xp: Namespace, parameters: Parameters, moves: Floats) -> Tensor:
        """(..., rows of `moves`, from, to): the transition matrix under each set of covariates.

        A term acts on the log odds of a move against staying.
        """
        matrices, n = parameters["transition"][..., None, :, :], len(self.states)
        if self.transition_terms:
            slopes = [self._coefficients(xp, parameters, t, None) for t in self.transition_terms]
            placing = np.eye(n**2)[~np.eye(n, dtype=bool).ravel()]
            shift = xp.as_tensor(moves) @ xp.concatenate(slopes, axis=-2) @ placing
            logits = xp.log(matrices) + shift[..., np.arange(n**2).reshape(n, n)]
            matrices = xp.special.softmax(logits, axis=-1)
        return self._expansion.transitions(matrices)

    def state_means(self, xp: Namespace, parameters: Parameters, position: int) -> Tensor:
        """(..., levels, named states): one emission's linked mean, with every term at zero."""
        eta = self.emissions[position].link.apply(xp, parameters[self.name("mean", position)])
        varies = position == 0 and self.level_points > 1
        level_sd = parameters["level_sd"][..., None, None] if varies else 0
        return eta[..., None, :] + level_sd * self.level_grid[0][:, None]

    def linked_means(self, xp: Namespace, parameters: Parameters, position: int) -> Tensor:
        """(..., levels, hidden): the part of the linked mean that no row changes."""
        means, memory = self.state_means(xp, parameters, position), self._expansion
        if position or not isinstance(memory, Memory) or not memory.length:
            return self._by_hidden(means)
        earlier = means[..., memory.history[:, 1:].T] - self.autoregression.centre
        slopes = self.slopes(xp, parameters, 0)[..., None, -self.lags :, :]
        return self._by_hidden(means) - (slopes * earlier).sum(axis=-2)

    def slopes(self, xp: Namespace, parameters: Parameters, position: int) -> Tensor:
        """(..., design columns, hidden), or (..., design columns, 1) if no term switches."""
        parts, wide = [], np.ones(len(self.hidden) if self.switching else 1)
        for term in self.terms:
            foreign = position > 0 and isinstance(term, Lags)
            part = self._coefficients(xp, parameters, term, 0 if foreign else position)
            parts.append((self._by_hidden(part) if term.switching else part) * (wide - foreign))
        return xp.concatenate(parts, axis=-2) if len(parts) > 1 else parts[0]

    def own(self, parameters: Parameters, position: int) -> Parameters:
        """One emission's other parameters under their plain names, as (..., 1, hidden or 1)."""
        own = {}
        for name in self.emissions[position].parameters:
            full = self.name(name, position)
            value, dims = parameters[full], self.dims[full]
            if len(dims) == 2:
                own[name] = value[..., None, :, :][..., self.hidden, :]
            else:
                own[name] = (self._by_hidden(value) if dims else value[..., None])[..., None, :]
        return own

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """Every free parameter, with its dims and a weak prior on the data's own scale."""
        priors = chain_priors(len(self.states), self.prevalence, self.duration)
        for position, emission in enumerate(self.emissions):
            for plain, prior in emission.priors.items():
                name, *dims = (self.name(word, position) for word in (plain, *prior.dims))
                by_state = () if name in self.shared else ("state",)
                sign = self.ordering[1] * (name == self.ordering[0] and len(self.states) > 1)
                priors[name] = replace(prior, dims=(*by_state, *dims), sign=sign)
            for term in self.terms:
                if not (position and isinstance(term, Lags)):
                    priors |= {name: prior for _, name, prior in self._of_term(term, position)}
        if self.level_points > 1:
            priors["level_sd"] = Prior("LogNormal", (np.log(0.7 * self.emissions[0].spread), 1))
        for term in self.transition_terms:
            priors |= {name: prior for _, name, prior in self._of_term(term, None)}
        return priors

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The dims of each parameter that the likelihood takes."""
        chain = chain_priors(len(self.states), self.prevalence, self.duration)
        rest = {name: prior.dims for name, prior in self.priors.items() if name not in chain}
        return {"initial": ("state",), "transition": ("state", "next_state"), **rest}

    @cached_property
    def coords(self) -> dict[str, list[str]]:
        """The labels along the dims of every parameter."""
        states = list(self.states)
        coords = dict.fromkeys(["state", "next_state"], states)
        coords |= dict.fromkeys(["common_state", "next_common_state"], states[:-1])
        coords["move"] = [f"{a} to {b}" for a in states for b in states if a != b]
        for position, emission in enumerate(self.emissions):
            coords[self.name("category", position)] = list(emission.categories[1:])
        for terms, moves in ((self.terms, False), (self.transition_terms, True)):
            for term in terms:
                coords |= {_prefix(term, moves) + d: labels for d, labels in term.coords.items()}
        used = {"state", "next_state"}.union(*(prior.dims for prior in self.priors.values()))
        return {dim: labels for dim, labels in coords.items() if dim in used}

    def shape(self, dims: tuple[str, ...]) -> tuple[int, ...]:
        """The lengths of these dims."""
        return tuple(len(self.coords[dim]) for dim in dims)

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
            "covariates": ", ".join(str(term) for term in self.terms if not term.switching),
            "switching": ", ".join(str(term) for term in self.terms if term.switching),
            "transition covariates": ", ".join(map(str, self.transition_terms)),
            "ordered by": self.order_by,
            "duration shapes": ", ".join(map(str, self.duration_shapes)),
            "shared": ", ".join(self.shared),
            "pinned prevalence": self.prevalence,
            "pinned duration": self.duration,
        }
        return {name: fact for name, fact in facts.items() if fact}

    @cached_property
    def _expansion(self) -> Memory | Phases:
        if self.duration_shapes:
            return Phases(self.duration_shapes)
        return Memory(len(self.states), self.lags * (self.autoregression.form == "mean"))

    def _by_hidden(self, by_state: Tensor) -> Tensor:
        return by_state if len(self.hidden) == len(self.states) else by_state[..., self.hidden]

    def _of_term(self, term: Term, position: int | None) -> Iterator[tuple[str, str, Prior]]:
        """Each parameter's plain name, full name and prior. No `position` means the moves."""
        prefix = _prefix(term, position is None)
        spread = 2.0 if position is None else self.emissions[position].spread
        for plain, prior in term.priors(spread).items():
            prior = replace(prior, dims=tuple(prefix + dim for dim in prior.dims))
            if position is None:
                yield plain, prefix + plain, prior.along("move")
            else:
                full = self.name(prefix + plain, position)
                yield plain, full, prior.along("state") if term.switching else prior

    def _coefficients(
        self, xp: Namespace, parameters: Parameters, term: Term, position: int | None
    ) -> Tensor:
        own = {plain: parameters[full] for plain, full, _ in self._of_term(term, position)}
        if position is not None and not term.switching:
            own = {plain: value[..., None] for plain, value in own.items()}
        return term.coefficients(xp, own)


def _prefix(term: Term, moves: bool) -> str:
    return "transition_" if moves else "switching_" * term.switching


def state_names(states: int | Iterable[str]) -> tuple[str, ...]:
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
