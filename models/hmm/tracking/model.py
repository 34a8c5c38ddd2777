"""`TrackingHMM`: events against a baseline that follows each entity's own past."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, override

import numpy as np

from rarecast.models.declared import Declared, without_graph
from rarecast.models.display import Card
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import names
from rarecast.models.hmm.data.partitioned import PartitionedSequences, settled_on_a_sample
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.data.time_grid import HOUR
from rarecast.models.hmm.maths import Tensor
from rarecast.models.hmm.specification import state_names
from rarecast.models.hmm.terms.covariates import Factor, interaction
from rarecast.models.hmm.tracking import defaults
from rarecast.models.hmm.tracking.density import ChainDensity
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.seasons import SeasonOption, steps_in
from rarecast.models.hmm.tracking.specification import DIRECTIONS, Pinned, TrackingSpecification
from rarecast.models.hmm.tracking.tracker import forecasts_of
from rarecast.models.hmm.tracking.verdicts import Verdicts, learn_layer

if TYPE_CHECKING:
    import pymc as pm

_LEARNED_ROWS, _RUN = 20_000, 250


class TrackingHMM(Declared):
    """Each entity has a level, seasons and a spread that follow its own past.

    The hidden state says whether a row is usual or part of an event. If the sequences have known
    states of both kinds, a logistic layer learns from them to correct the probabilities.

    Parameters
    ----------
    sequences
        The data, with one value column: counts, amounts or signed values, perhaps with trials or
        exposure.
    direction
        Whether an event is a rise ("up"), a fall ("down") or either ("both").
    states
        The names of the usual state and of the event state.
    season
        "auto" tries a day, a week and a year, and keeps those that help. "none" has no season.
        Otherwise give their lengths, as in "1D,7D", or their numbers of steps.
    memory
        How many rows the level remembers, 75 by default, or a length of time such as "30D". A
        lasting change of level becomes usual within about that long.
    scale
        The scale on which errors are measured: "root", "log" or "linear". "auto" takes the
        likeliest for transactions. Otherwise it takes roots, or "linear" for signed values.
    prevalence
        The share of rows that are events, 0.01 by default. It is not learned, since the likelihood
        would call every busy spell an event.
    duration
        Pins the mean number of steps that an event lasts. By default it is learned.
    covariates
        Columns for the verdict layer to learn from. Text columns are categories.
    priors
        PyMC `.dist()` objects by parameter name. `TrackingHMM.priors` lists the names.

    Examples
    --------
    >>> import pandas as pd
    >>> days = pd.date_range("2024-01-01", periods=70)
    >>> sales = pd.DataFrame({"day": days, "sold": 90 + days.day % 9 + 60 * (days.day_of_week > 4)})
    >>> TrackingHMM(Sequences.from_frame(sales, time="day", value="sold")).seasons
    ('week',)
    """

    job = "hmm.tracking"
    partitioned: PartitionedSequences | None = None  # the data, if `sequences` is only a sample

    @settled_on_a_sample
    def __init__(
        self,
        sequences: Sequences,
        *,
        direction: str = "up",
        states: Iterable[str] = ("normal", "rare"),
        season: SeasonOption = "auto",
        memory: float | str | None = None,
        scale: str = "auto",
        prevalence: float | None = None,
        duration: float | None = None,
        covariates: str | Iterable[str] | None = None,
        priors: Mapping[str, Tensor] | None = None,
    ) -> None:
        if not isinstance(sequences, Sequences):
            raise InputError("TrackingHMM takes Sequences. Build them with Sequences.from_frame.")
        factors = [Factor.of(sequences, name) for name in dict.fromkeys(names(covariates))]
        spec = TrackingSpecification(
            states=state_names(states),
            direction=choose("direction", direction, DIRECTIONS),
            columns=sequences.columns,
            clock=sequences.clock,
            zone=_zone(sequences),
            prevalence=0.01 if prevalence is None else float(prevalence),
            duration=None if duration is None else float(duration),
            covariates=tuple(one for f in factors for one in interaction(sequences, [f])),
        )
        if memory is not None:
            spec = replace(spec, pinned=Pinned(memory=_rows_remembered(spec, memory)))
        if spec.by_row:  # `event_share` already lets ordinary rows into a spell
            spec = replace(spec, pinned=replace(spec.pinned, quiet=0.05))
        rows = Rows.of(sequences, spec)
        self.sequences, self.sample = sequences, defaults.sample_of(rows)
        spec = defaults.settle(spec, rows, self.sample, scale, season)
        self.density = chain_density(spec, self.sample)

        self.verdict_counts = np.bincount(rows.known + 1, minlength=3)[1:]
        self.verdicts: Verdicts | None = None
        self.spec = replace(spec, covariates=())
        self.unused_covariates = () if self.verdict_counts.all() else names(covariates)
        if self.verdict_counts.all():
            layer, self.verdicts = learn_layer(spec, self.density.mode, rows, self.sample)
            self.spec = replace(spec, layer=layer)
        self.given_priors = dict(priors or {})
        if priors:
            _ = self.priors  # a misspelt name is refused now, not when fitting

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.spec.states

    @property
    def scale(self) -> str:
        """The scale on which errors are measured."""
        return self.spec.scale

    @property
    def seasons(self) -> tuple[str, ...]:
        """The names of the seasons that are tracked."""
        return self.spec.season_names

    @cached_property
    def priors(self) -> dict[str, Tensor]:
        """The prior of each parameter, as a PyMC distribution."""
        from rarecast.models.hmm.tracking.declaration import resolve_priors

        return resolve_priors(self.spec, self.verdicts, self.given_priors)

    @override
    def declare(self) -> "pm.Model":
        from rarecast.models.hmm.tracking.declaration import declare

        return declare(self.spec, self.density.forecasts, self.verdicts, self.priors)

    def with_priors(self, priors: Mapping[str, Tensor]) -> Self:
        """The same model with these priors in place of its own."""
        changed = without_graph(self)
        vars(changed).pop("priors", None)
        changed.given_priors = {**self.given_priors, **priors}
        _ = changed.priors
        return changed

    def alternative_priors(self) -> dict[str, dict[str, Tensor]]:
        """The priors that a check of sensitivity tries by default."""
        from rarecast.models.hmm.tracking.declaration import resolve_priors

        widths = {"wider": 2.0, "narrower": 0.5}
        return {name: resolve_priors(self.spec, self.verdicts, {}, x) for name, x in widths.items()}

    @override
    def card(self) -> Card:
        size = f"{len(self.sequences):,} rows of {len(self.sequences.entities):,} entities"
        if self.partitioned is not None:
            size = self.partitioned.size_in_words()
        return Card("Tracking hidden Markov model", {"data": size, **self.spec.facts()})


def _zone(sequences: Sequences) -> str | None:
    """The time zone whose changes of clock the seasons must follow, since the steps do not."""
    clock = sequences.clock
    elapsed = sequences.columns.by_row or clock.utc or (clock.kind == "time" and clock.size <= HOUR)
    zone = getattr(sequences.times.dtype, "tz", None) if elapsed else None
    return getattr(zone, "key", None)


def _rows_remembered(spec: TrackingSpecification, memory: float | str) -> float:
    if spec.by_row and not str(memory).replace(".", "", 1).isdigit():
        raise InputError(f"Each row is a step, so memory is a number of rows, not {memory!r}.")
    rows = steps_in(spec, memory, "memory")
    if rows < 2:
        raise InputError(f"memory must span at least 2 rows, and {memory!r} spans {rows:g}.")
    return rows


def chain_density(spec: TrackingSpecification, sample: Rows) -> ChainDensity:
    """The posterior given the rows with values or, if they are many, evenly spaced runs of them.

    So few parameters are settled long before the rows run out. The chain starts afresh after a
    run, and goes on through a row that has no value.
    """
    forecasts = forecasts_of(spec, sample)[0]
    steps = np.where(np.isinf(forecasts["elapsed"]), 0, forecasts["elapsed"]).cumsum()
    entity = np.isinf(forecasts["elapsed"]).cumsum()
    kept = np.flatnonzero(~np.isnan(forecasts["value"]))
    if not len(kept):
        raise InputError("No entity has two values, so there is no past to track. Give more rows.")
    run, share = np.arange(len(kept)) // _RUN, min(_LEARNED_ROWS / len(kept), 1)
    chosen = np.floor(run * share) > np.floor((run - 1) * share)
    follows = np.append(False, chosen[:-1] & (np.diff(entity[kept]) == 0))[chosen]
    learned = forecasts[kept[chosen]]
    learned["elapsed"] = np.where(follows, np.diff(steps[kept[chosen]], prepend=0), np.inf)
    return ChainDensity(spec, learned)
