"""`HMM`: a hidden Markov model of some sequences."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, override

from rarecast.models.declared import Declared, without_graph
from rarecast.models.display import Card
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import names
from rarecast.models.hmm import defaults, options
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.partitioned import PartitionedSequences, settled_on_a_sample
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.specification import Specification, state_names
from rarecast.models.hmm.terms.formula import terms_of

if TYPE_CHECKING:
    import pymc as pm


class HMM(Declared):
    """Each entity moves between hidden states, and the state sets how its values are distributed.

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
    order_by
        The parameter that orders the states. By default it is the first column's `mean`, or its
        `sd` where the data has calm and volatile spells about one level.
    entity_level
        Whether each entity has a level of its own, which shifts the first column's mean in every
        state. By default it has, given ten entities or more.
    covariates, transition_covariates
        Columns that shift the mean, and the odds of moving into a row's state. Text columns are
        categories. "weekend" is worked out from the dates if no column has that name.
    formula, transition_formula
        The same with interactions, splines and cycles, as in "bs(age, df=5) + cyclic(date, 7)".
    ar
        How many of the first column's earlier values shift its mean.
    ar_form
        "intercept" takes those values as covariates. "mean" is Hamilton's form, which takes their
        distances from the means of their own states.
    switching
        The columns whose slopes differ between the states, and "ar" if the lags' do.
    shared
        The parameters that all states have in common, among "shape", "idle" and "sd". By default
        the first two are, so that states differ in their means and no other split is found.
    prevalence, duration
        Pin the last state's long-run share of steps, and the mean number of steps that it lasts.
    duration_shape
        A whole number, or a dict of them by state. At 1 a state's duration is geometric. Above 1 it
        is negative binomial, and stays closer to its mean.
    rare
        Whether the last state is meant to be rare, which `diagnose` then checks. By default it is
        where pinned, and where the first state is named "normal" or the last "rare" or "fraud".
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
        order_by: str | None = None,
        entity_level: bool | None = None,
        covariates: str | Iterable[str] | None = None,
        transition_covariates: str | Iterable[str] | None = None,
        formula: str | None = None,
        transition_formula: str | None = None,
        ar: int = 0,
        ar_form: str = "intercept",
        switching: str | Iterable[str] | None = None,
        shared: str | Iterable[str] | None = None,
        prevalence: float | None = None,
        duration: float | None = None,
        duration_shape: int | Mapping[str, int] = 1,
        rare: bool | None = None,
        priors: Mapping[str, Tensor] | None = None,
    ) -> None:
        if not isinstance(sequences, Sequences):
            raise InputError("HMM takes Sequences. Build them with Sequences.from_frame.")
        labels, n_entities = state_names(states), len(sequences.entities)
        moving = bool(names(transition_covariates) or transition_formula)
        options.check_chain(len(labels), prevalence, duration, moving)
        if rare is None:
            named = labels[0].lower() == "normal" or labels[-1].lower() in ("rare", "fraud")
            rare = named or prevalence is not None or duration is not None
        emissions, self.reasons = defaults.choose_emissions(sequences, emission)
        spec = Specification(
            states=labels,
            emissions=emissions,
            columns=sequences.columns,
            clock=sequences.clock,
            order=choose("order", order, ["increasing", "decreasing"]),
            prevalence=None if prevalence is None else float(prevalence),
            duration=None if duration is None else float(duration),
            duration_shapes=options.duration_shapes(labels, duration_shape),
            rare=bool(rare) and len(labels) > 1,
        )
        plain = Observations.of(sequences, spec)
        self.stuck_runs = defaults.stuck_runs(plain, spec)
        rows = defaults.without_stuck(plain, spec, self.stuck_runs)
        spec = defaults.scale_emissions(spec, rows, sequences.columns.value)
        if n_entities >= defaults.ENOUGH_ENTITIES if entity_level is None else entity_level:
            points = defaults.level_points(spec.emissions[0], rows, n_entities)
            spec = replace(spec, level_points=points)
        switches = tuple(name for name in names(switching) if name != "ar" or not ar)
        terms = terms_of(sequences, names(covariates), formula, switches)
        if ar:
            terms += (options.lags_of(spec, ar, ar_form, "ar" in names(switching)),)
        moves = terms_of(sequences, names(transition_covariates), transition_formula)
        spec = replace(
            spec, terms=terms, transition_terms=moves, shared=options.shared_names(spec, shared)
        )
        if terms or moves:
            rows = defaults.without_stuck(Observations.of(sequences, spec), spec, self.stuck_runs)
        if not rows.filled(spec, 0)[1].any():
            raise InputError(f"No value follows {ar} others without a gap. Lower `ar`.")
        self.given_priors = dict(priors or {})
        first_mean = spec.name("mean", 0)
        if order_by is not None:
            by_state = (name for name, dims in spec.dims.items() if dims == ("state",))
            choose("parameter to order by:", order_by, [n for n in by_state if n != "initial"])
        elif not getattr(self.given_priors.get(first_mean), "ndim", 0):
            order_by = defaults.telling_parameter(spec, rows)
        self.spec = replace(spec, order_by=None if order_by == first_mean else order_by)
        self.sequences, self.rows = sequences, rows
        options.check_expansion(self.spec)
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
    def priors(self) -> dict[str, Tensor]:
        """The prior of each parameter, as a PyMC distribution."""
        from rarecast.models.hmm.declaration import check_prior

        for name, prior in self.given_priors.items():
            check_prior(self.spec, name, prior)
        return {name: prior.dist() for name, prior in self.spec.priors.items()} | self.given_priors

    @override
    def declare(self) -> "pm.Model":
        """The model in PyMC. Its observed variable has dims (entity, step), with NaN in gaps."""
        from rarecast.models.hmm.declaration import declare

        if self.partitioned is not None:
            raise InputError("A PyMC model holds its rows, so it needs a frame that is in memory.")
        return declare(self.likelihood, self.priors, self.sequences)

    def with_priors(self, priors: Mapping[str, Tensor]) -> Self:
        """The same model with these priors in place of its own."""
        changed = self.on_rows(self.rows)
        changed.given_priors = {**self.given_priors, **priors}
        _ = changed.priors
        return changed

    def alternative_priors(self) -> dict[str, dict[str, Tensor]]:
        """The default priors at twice and at half their spread, for `prior_sensitivity`."""
        return {
            label: {name: prior.widened(width).dist() for name, prior in self.spec.priors.items()}
            for label, width in {"wider": 2, "narrower": 0.5}.items()
        }

    def on_rows(self, rows: Observations) -> Self:
        """The same specification and priors, on other rows."""
        changed = without_graph(self)
        for cached in ("priors", "likelihood"):
            vars(changed).pop(cached, None)
        changed.rows = rows
        return changed

    @cached_property
    def likelihood(self) -> Likelihood:
        """The rows, packed for the kernel."""
        return Likelihood(self.spec, self.rows)

    def notices(self) -> list[str]:
        """What was settled from the data and why, as sentences."""
        spec, columns = self.spec, self.sequences.columns.value
        notices = [
            f"Chose the {emission.name} emission for {name!r}, since {self.reasons[name]}."
            for name, emission in zip(columns, spec.emissions, strict=True)
            if name in self.reasons
        ]
        notices += [
            f"Column {columns[position]!r} repeats one value {least} times or more, as a stuck "
            "sensor would. The fit leaves out those repeats, and scoring takes them as they are."
            for position, least in self.stuck_runs.items()
        ]
        if by := spec.order_by:
            notices.append(f"The states are in order of {spec.order} {by}, which tells them apart.")
        return notices

    @override
    def card(self) -> Card:
        size = f"{len(self.rows):,} rows of {len(self.sequences.entities):,} entities"
        if self.partitioned is not None:
            size = self.partitioned.size_in_words()
        notes = {f"note {number}": note for number, note in enumerate(self.notices(), 1)}
        return Card("Hidden Markov model", {"data": size, **self.spec.facts(), **notes})
