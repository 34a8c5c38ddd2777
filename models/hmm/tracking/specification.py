"""All that a tracking model settles before sampling. It holds no rows and no entity names."""

import math
from dataclasses import dataclass, field
from typing import Literal

from rarecast.models.errors import InputError
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.terms.covariates import Covariate

SCALES = ("root", "log", "linear", "arcsine")
DIRECTIONS = {"up": 1, "down": -1, "both": 0}


@dataclass(frozen=True)
class Pinned:
    """The constants that are not learned, because the likelihood would use them to absorb events.

    Memories are in rows, and limits in standard deviations.
    """

    memory: float = 75.0  # of the level
    season_memory: float = 10.0  # in cycles
    spread_memory: float = 2000.0
    limit: float = 3.0  # how far one row can pull the level and the seasons
    spike_limit: float = 20.0  # how far a lone spike can widen the spread
    caution: float = 0.5  # how large a yearly season or a trend must be to be half believed
    count_noise: float = 0.3  # the least sd of a count's root; a Poisson count's is 0.5
    relative_floor: float = 0.04  # the least sd, as a share of the level, unless all are steadier
    clustered: float = 0.1  # where each row is a step, the share of event rows that come in spells
    quiet: float = 0.2  # the share of an event's rows that look usual


@dataclass(frozen=True)
class Season:
    """A part of the baseline beside the level.

    Attributes
    ----------
    shape
        "slots" has a value for each part of the cycle, and "waves" is a sum of three harmonics.
        A "trend" is learned and weighed as a season is, though it never repeats.
    period
        In steps or, where each row is a step, in seconds.
    strength
        Its variance in a typical entity, over the pooled variance. It widens the forecast for
        a part of the cycle that an entity has not yet seen.
    """

    name: str
    shape: Literal["slots", "waves", "trend"]
    period: float = 1.0
    slots: int = 0
    strength: float = 0.0


@dataclass(frozen=True)
class Pooled:
    """What the entities have in common, on the model's scale. A new entity starts from it.

    An entity whose values have the mean magnitude m is expected to have the standard deviation
    `spread * (m / magnitude) ** power`.
    """

    level: float = 0.0
    level_spread: float = 1.0
    magnitude: float = 1.0
    spread: float = 1.0
    power: float = 0.0
    zero_share: float = 0.0  # 0 where a zero is a value like any other
    zero_weight: float = 1.0  # how many of an entity's rows that share counts as
    wait: float = 1.0  # the median time between an entity's rows


@dataclass(frozen=True)
class Layer:
    """How the verdict layer standardises its features, and what it knew at earlier times.

    Attributes
    ----------
    starts
        The times at which enough new verdicts had come to learn the weights again. The posterior
        applies from the last of them. It is empty if the verdicts have no dates.
    earlier
        The weights that apply from each of the other times.
    """

    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    starts: tuple[float, ...] = ()
    earlier: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True, kw_only=True)
class TrackingSpecification:
    """The form of a tracking model. `TrackingHMM` explains the options."""

    states: tuple[str, ...]
    direction: str
    columns: Columns
    clock: Clock
    zone: str | None = None
    prevalence: float
    duration: float | None = None
    scale: str = "root"
    log_offset: float = 1.0  # the log scale is log(1 + value / log_offset)
    counts: bool = False
    signed: bool = False
    seasons: tuple[Season, ...] = ()
    pooled: Pooled = field(default_factory=Pooled)
    pinned: Pinned = field(default_factory=Pinned)
    covariates: tuple[Covariate, ...] = ()
    layer: Layer | None = None

    def __post_init__(self) -> None:
        if len(self.states) != 2:
            raise InputError(
                f"A tracking baseline has two states, usual and event, not {len(self.states)}. "
                "Name two, or use the fixed baseline."
            )
        if not 0 < (share := self.prevalence) <= 0.5:
            raise InputError(
                f"prevalence is a share above 0 and at most 0.5, such as 0.01, not {share}."
            )
        if self.duration is not None and not 1 <= self.duration < math.inf:
            raise InputError(f"duration is a number of steps, at least 1, not {self.duration}.")

    @property
    def season_names(self) -> tuple[str, ...]:
        """The names of the seasons, but for the trend."""
        return tuple(season.name for season in self.seasons if season.shape != "trend")

    @property
    def by_row(self) -> bool:
        """Whether each row is a step, at any time, as transactions are."""
        return self.columns.by_row

    @property
    def covariate_columns(self) -> tuple[str, ...]:
        """The columns that the verdict layer reads."""
        return tuple(dict.fromkeys(one.parts[0][0].column for one in self.covariates))

    def facts(self) -> dict[str, object]:
        """The form in plain words, for a repr or a report."""
        zeros = ", with zeros tracked apart" if self.pooled.zero_share else ""
        facts = {
            "states": ", ".join(self.states),
            "baseline": f"tracking, with a memory of {self.pinned.memory:g} rows",
            "direction": self.direction,
            "time step": self.clock,
            "scale": f"{self.scale}{zeros}",
            "seasons": ", ".join(self.season_names) or "none",
            "prevalence": f"pinned at {self.prevalence:g}",
            "duration": "learned" if self.duration is None else f"pinned at {self.duration:g}",
        }
        if self.layer is not None:
            facts["verdict layer"] = ", ".join(["learns from the tracker", *self.covariate_columns])
        return facts
