"""`HMM`: a hidden Markov model of some sequences."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, override

from rarecast.models.declared import Declared, without_graph
from rarecast.models.display import Card
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import names
from rarecast.models.hmm import defaults
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.partitioned import PartitionedSequences, settled_on_a_sample
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.specification import Specification, state_names
from rarecast.models.hmm.terms.covariates import terms_of

if TYPE_CHECKING:
    import pymc as pm

_SHAREABLE = ("shape", "idle", "sd")
_SHARED_BY_DEFAULT = ("shape", "idle")


class HMM(Declared):
    """Each entity moves between hidden states, and the state sets the law of its values.

    Parameters
    ----------
    sequences
        The data.
    states
        Their names, in order of rising mean, or their number.
    emission
        "exponential", "gamma" or "lognormal", each also as "hurdle_gamma" and so on, which allows
        zeros; "normal", "student_t", "poisson", "negative_binomial", "binomial" or "categorical".
        "auto" chooses from the data, and "gamma" and "lognormal" take the hurdle if it has zeros.
        With several value columns, it may be a dict by column.
    order
        "decreasing" names the states in order of falling mean.
    entity_level
        Whether each entity has a level of its own, which shifts the first column's mean in every
        state. By default it has, given ten entities or more.
    covariates, transition_covariates
        Columns that shift the mean, and the odds of moving into a row's state. Text columns are
        categories. "weekend" is worked out from the dates if no column has that name.
    shared
        The parameters that all states have in common, among "shape", "idle" and "sd". By default
        the first two are, so that states differ in their means and no other split is found.
    prevalence, duration
        Pin the last state's long-run share of steps, and the mean number of steps that it lasts.
    rare
        Whether the last state is meant to be rare, which `diagnose` then checks. By default it is
        where pinned, and where ten entities or more have a first state named "normal" or a last
        named "rare" or "fraud".
    priors
        PyMC `.dist()` objects by parameter name. `HMM.priors` lists the names.

    Examples
    --------
    >>> import pandas as pd
    >>> counts = Sequences.from_frame(pd.DataFrame({"n": [3, 2, 4, 3, 9, 8]}), value="n")
    >>> HMM(counts, states=["calm", "busy"]).emission
    'poisson'
    """

    job = "hmm"
    partitioned: PartitionedSequences | None = None  # the data, if `sequences` is only a sample

    @settled_on_a_sample
    def __init__(
        self,
        sequences: Sequences,
        *,
        states: int | Iterable[str] = ("normal", "rare"),
        emission: str | Mapping[str, str] = "auto",
        order: str = "increasing",
        entity_level: bool | None = None,
        covariates: str | Iterable[str] | None = None,
        transition_covariates: str | Iterable[str] | None = None,
        shared: str | Iterable[str] | None = None,
        prevalence: float | None = None,
        duration: float | None = None,
        rare: bool | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(sequences, Sequences):
            raise InputError("HMM takes Sequences. Build them with Sequences.from_frame.")
        labels, n_entities = state_names(states), len(sequences.entities)
        _check_chain(len(labels), prevalence, duration, names(transition_covariates))
        many = n_entities >= defaults.ENOUGH_ENTITIES
        if rare is None:
            named = labels[0].lower() == "normal" or labels[-1].lower() in ("rare", "fraud")
            rare = (many and named) or prevalence is not None or duration is not None
        emissions, self.reasons = defaults.choose_emissions(sequences, emission)
        spec = Specification(
            states=labels,
            emissions=emissions,
            columns=sequences.columns,
            clock=sequences.clock,
            order=choose("order", order, ["increasing", "decreasing"]),
            covariates=terms_of(sequences, names(covariates)),
            transition_covariates=terms_of(sequences, names(transition_covariates)),
            prevalence=None if prevalence is None else float(prevalence),
            duration=None if duration is None else float(duration),
            rare=bool(rare) and len(labels) > 1,
        )
        self.sequences = sequences
        self.rows = Observations.of(sequences, spec)
        spec = defaults.scale_emissions(spec, self.rows, sequences.columns.value)
        if many if entity_level is None else entity_level:
            points = defaults.level_points(spec.emissions[0], self.rows, n_entities)
            spec = replace(spec, level_points=points)
        self.spec = replace(spec, shared=_shared_names(spec, shared))
        self.given_priors = dict(priors or {})
        if priors:
            _ = self.priors  # a misspelt name is refused now, not when fitting

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.spec.states

    @property
    def emission(self) -> str | dict[str, str]:
        """The emission's name or, with several value columns, a dict of them."""
        return self.spec.emission_names

    @property
    def entity_level(self) -> bool:
        """Whether each entity has a level of its own."""
        return self.spec.level_points > 1

    @cached_property
    def priors(self) -> dict[str, Any]:
        """The prior of each parameter, as a PyMC distribution."""
        from rarecast.models.hmm.priors import resolve_priors

        return resolve_priors(self.spec, self.given_priors)

    @override
    def declare(self) -> "pm.Model":
        """The model in PyMC. Its observed variable has dims (entity, step), with NaN in gaps."""
        from rarecast.models.hmm.declaration import declare

        if self.partitioned is not None:
            raise InputError("A PyMC model holds its rows, so it needs a frame that is in memory.")
        return declare(self.likelihood, self.priors)

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        """The same model with these priors in place of its own."""
        return self.with_options(self.rows, {**self.given_priors, **priors})

    def alternative_priors(self) -> dict[str, dict[str, Any]]:
        from rarecast.models.hmm.priors import default_priors

        return {"wider": default_priors(self.spec, 2), "narrower": default_priors(self.spec, 0.5)}

    def with_options(self, rows: Observations, priors: dict[str, Any]) -> Self:
        """The same specification, on other rows or with other priors."""
        changed = without_graph(self)
        for cached in ("priors", "likelihood"):
            changed.__dict__.pop(cached, None)
        changed.rows, changed.given_priors = rows, priors
        _ = changed.priors
        return changed

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.spec, self.rows)

    @override
    def card(self) -> Card:
        size = f"{len(self.rows):,} rows of {len(self.sequences.entities):,} entities"
        if self.partitioned is not None:
            size = self.partitioned.size_in_words()
        chosen = {
            f"emission of {name}": f"chosen since {why}" for name, why in self.reasons.items()
        }
        return Card("Hidden Markov model", {"data": size, **self.spec.facts(), **chosen})


def _check_chain(
    n_states: int, prevalence: float | None, duration: float | None, covariates: tuple[str, ...]
) -> None:
    if n_states == 1 and (prevalence is not None or duration is not None or covariates):
        raise InputError("prevalence, duration and transition covariates need two states or more.")
    if prevalence is not None and not 0 < prevalence <= 0.5:
        raise InputError(
            f"prevalence is a share above 0 and at most 0.5, such as 0.01, not {prevalence}."
        )
    if duration is not None and not 1 <= duration < float("inf"):
        raise InputError(f"duration is a number of steps, at least 1, not {duration}.")


def _shared_names(spec: Specification, shared: str | Iterable[str] | None) -> tuple[str, ...]:
    """The full names of the shared parameters. A plain name stands for that of every column."""
    plain = {
        spec.name(name, position): name
        for position, emission in enumerate(spec.emissions)
        for name in emission.parameters
        if name in _SHAREABLE
    }
    asked = _SHARED_BY_DEFAULT if shared is None else names(shared)
    for name in asked:
        choose("parameter to share:", name, dict.fromkeys([*_SHAREABLE, *plain]))
    return tuple(full for full, name in plain.items() if name in asked or full in asked)
