"""The fits of `LogLinear`, `Network` and `Stack`: each is a mixture of one or more members."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self, Unpack, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from rarecast.inference.diagnostics.convergence import convergence_checks
from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.samplers.chains import as_tree, cores, in_threads
from rarecast.inference.tables.effects import Effects, effects_of
from rarecast.inference.tables.fit import Parts, TableFit, as_declared
from rarecast.inference.tables.own_model import OwnFit
from rarecast.inference.tables.population.remainder import Cells
from rarecast.inference.tables.rates.loglinear import LogLinearMember
from rarecast.inference.tables.rates.member import Member
from rarecast.inference.tables.rates.network import NetworkMember
from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.clumps.model import PARAMETERS
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.model import RateModel
from rarecast.models.tables.network.model import Network
from rarecast.models.tables.stack import Stack

# The class that knows each model's Gibbs sampler and its draws.
MEMBERS: dict[type, type[Member]] = {LogLinear: LogLinearMember, Network: NetworkMember}

_SHARES_REMEMBERED = 40_000_000
_CELLS_WORTH_A_THREAD = 1000
_MOST_SUMMARISED = 300
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RateFit(TableFit):
    """A fit whose draws give every cell a rate, which the clump layer turns into a share."""

    members: tuple[Member, ...]
    _remembered: dict[int, Floats] = field(default_factory=dict, init=False)

    @override
    def to_frame(self) -> pd.DataFrame:
        """ArviZ's summary, with 95% intervals, of the variables that have at most 300 values."""
        posterior = self.to_xarray()
        large = [n for n, v in posterior.items() if v.size > _MOST_SUMMARISED * self.draw_count]
        small = xr.DataTree.from_dict({"posterior": posterior.drop_vars(large)})
        return TableFit.to_frame(replace(self, idata=small))

    @override
    def effects(self, *, reference: Mapping[str, object] | None = None) -> Effects:
        for member in self.members:
            if isinstance(member, LogLinearMember):
                chains = member.idata["posterior"].sizes["chain"]
                log_factor = member.log_factor.reshape(chains, -1, member.model.design.size)
                return effects_of(member.model.design, log_factor, reference)
        return super().effects(reference=reference)

    @property
    def _weights(self) -> Floats:
        return np.ones(1)

    def _sources(self, draws: Ints) -> Iterator[tuple[Member, Ints, Ints]]:
        """Each member, which of `draws` it supplies, and its own draw for each of those."""
        yield self.members[0], np.arange(len(draws)), draws

    @override
    def cell_probabilities(self, cells: Cells, draws: Ints, rng: np.random.Generator) -> Floats:
        shares, position = np.empty((len(cells), len(draws))), self.table.find(cells.codes)
        empty = position < 0
        if not empty.all():
            distinct, again = np.unique(draws, return_inverse=True)
            shares = self._shares_at(position, distinct).T.take(again, axis=1)
        for member, rows, own in self._sources(draws) if empty.any() else ():
            drawn = member.empty_shares(cells.codes[empty], own, rng)
            shares[np.ix_(np.flatnonzero(empty), rows)] = drawn.T
        return shares

    def _shares_at(self, position: Ints, draws: Ints) -> Floats:
        """Of the occupied cells at these positions, shape (draws, cells)."""
        shares = np.empty((len(draws), len(position)))

        def fill(jobs: list[tuple[Member, int, int]]) -> None:
            for member, row, own in jobs:
                shares[row] = self._occupied_shares(int(draws[row]), member, own)[position]

        sources = self._sources(draws)
        jobs = [(m, *pair) for m, rows, own in sources for pair in zip(rows, own, strict=True)]
        threads = cores() if len(self.table.counts) > _CELLS_WORTH_A_THREAD else 1
        in_threads(fill, (jobs[start::threads] for start in range(threads)))
        return shares

    def _occupied_shares(self, draw: int, member: Member, own: int) -> Floats:
        """Seeded by the draw, so that cells asked about in separate calls are still joint."""
        if draw in self._remembered:
            return self._remembered[draw]
        shares = member.occupied_shares(own, np.random.default_rng([self.random_seed or 0, draw]))
        if len(self._remembered) * len(shares) < _SHARES_REMEMBERED:
            self._remembered[draw] = shares
        return shares

    @override
    def newcomer_shares(
        self, cells: Cells, draws: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        # An empty cell's intensity lies mostly in clumps that few draws have, so the draws are
        # made given the record, and not just reweighted.
        both = np.empty((2, len(draws), len(cells)))
        for member, rows, own in self._sources(draws):
            both[:, rows] = member.shares_around_newcomer(cells.codes, own, rng)
        return both[0].T, both[1].T

    @override
    def log_predictive(self, cells: Cells, *, leave_one_out: bool) -> Floats:
        logs = in_threads(
            lambda m: m.log_predictive(cells, leave_one_out=leave_one_out), self.members
        )
        return np.asarray(logsumexp(logs, axis=0, b=self._weights[:, None]))

    @override
    def record_log_likelihood(self, draws: Ints, rng: np.random.Generator) -> Floats:
        """Of a record given all the others, since records in one clump are not independent.

        Importance sampling leaves a record out by a harmonic mean, and that of a mixture is above
        the mixture of its members'. Each cell's draws are scaled to make the two equal.
        """
        chance, left_out = np.zeros((len(draws), len(self.table.counts))), 0.0
        for member, weight in zip(self.members, self._weights, strict=True):
            own, again = np.unique(draws * member.count // self.draw_count, return_inverse=True)
            chunks = Cells.of(self.table).chunks(len(own))
            each = np.hstack([member.next_row(c, own, leave_one_out=True) for c in chunks])[again]
            chance += weight * each
            left_out += weight / np.mean(1 / each, axis=0)
        return np.log(chance * np.mean(1 / chance, axis=0) * left_out).T

    @override
    def replicate(
        self, draw: int, rng: np.random.Generator, *, unsampled: float | None = None
    ) -> tuple[Ints, Ints]:
        member, _, own = next(self._sources(np.array([draw])))
        return member.replicate(own[0], rng, unsampled)

    @override
    def sampler_checks(self) -> list[Check]:
        """Judge what the decisions use: single factors trade against each other and mix slower."""
        if "monitors" not in self.idata:
            return super().sampler_checks()
        monitors = self.idata["monitors"].to_dataset()
        return convergence_checks(xr.DataTree.from_dict({"posterior": monitors}))

    @override
    def facts(self) -> dict[str, object]:
        return dict(self.members[0].model.facts())

    @classmethod
    def of(cls, model: RateModel, /, **parts: Unpack[Parts]) -> TableFit:
        """The fit that holds these draws of a single model."""
        return cls(members=(member_class(model)(model, parts["idata"]),), **parts)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LogLinearFit(RateFit):
    """A fit of `LogLinear`."""

    family: ClassVar[str] = "loglinear"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NetworkFit(RateFit):
    """A fit of `Network`."""

    family: ClassVar[str] = "network"

    @classmethod
    @override
    def of(cls, model: RateModel, /, **parts: Unpack[Parts]) -> TableFit:
        if as_declared(model, parts["method"]) or not isinstance(model, Network):
            return super().of(model, **parts)
        # A member sums probabilities out under their prior, which an edit may have changed.
        rng = np.random.default_rng(parts["random_seed"] or 0)
        shares = NetworkMember(model, parts["idata"]).every_share(rng)
        posterior, parts["idata"] = parts["idata"]["posterior"].to_dataset(), parts["idata"].copy()
        shares = shares.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
        parts["idata"]["posterior"] = posterior.assign(p=(("chain", "draw", "cell"), shares))
        return OwnFit(**parts)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StackFit(RateFit):
    """A fit of `Stack`.

    `idata["members"]` has each member's own draws. A draw of `idata["posterior"]` is a draw of the
    member that `idata["sample_stats"]` names, and has the parameters that all members share.
    """

    family: ClassVar[str] = "stack"

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each member that has any."""
        members = self.idata["members"].children
        return {name: float(member.attrs["weight"]) for name, member in sorted(members.items())}

    @cached_property
    def _weights(self) -> Floats:
        return np.array(list(self.weights.values()))

    @classmethod
    @override
    def of(cls, model: RateModel, /, **parts: Unpack[Parts]) -> Self:
        assert isinstance(model, Stack)
        drawn = sorted(parts["idata"]["members"].children.items())
        members = (member_class(model.members[n])(model.members[n], tree) for n, tree in drawn)
        return cls(members=tuple(members), **parts)

    def _sources(self, draws: Ints) -> Iterator[tuple[Member, Ints, Ints]]:
        stats = self.idata["sample_stats"]
        which, own = (stats[name].to_numpy().ravel()[draws] for name in ("member", "member_draw"))
        for number in np.unique(which):
            rows = np.flatnonzero(which == number)
            yield self.members[number], rows, own[rows]

    @override
    def facts(self) -> dict[str, object]:
        facts: dict[str, object] = {
            "weights": ", ".join(f"{name} {weight:.2f}" for name, weight in self.weights.items()),
            "clumps": "yes" if self.members[0].model.clumps else "no",
        }
        note = self.idata["members"].attrs.get("note")
        return facts | ({"note": note} if note else {})


def member_class(model: RateModel) -> type[Member]:
    """The class that knows this model's Gibbs sampler and its draws."""
    return next(MEMBERS[kind] for kind in type(model).__mro__ if kind in MEMBERS)


def interleave(weights: Floats, length: int) -> Ints:
    """The member for each place in a sequence, such that any evenly spaced subset is fair."""
    return np.searchsorted(np.cumsum(weights)[:-1], np.arange(length) * _GOLDEN % 1)


def mix(members: dict[str, xr.DataTree], weights: Floats, draws: int) -> xr.DataTree:
    """A stack's `idata`: its members' draws, and `draws` a chain taken from them by weight."""
    posteriors = [tree["posterior"] for tree in members.values()]
    shape = posteriors[0].sizes["chain"], draws
    which = interleave(weights, math.prod(shape))
    own = np.empty_like(which)
    shared = {
        name: np.empty(len(which)) for name in ("total", *PARAMETERS) if name in posteriors[0]
    }
    for number, posterior in enumerate(posteriors):
        slots = np.flatnonzero(which == number)
        own[slots] = np.arange(len(slots)) * posterior["total"].size // max(len(slots), 1)
        for name, values in shared.items():
            values[slots] = posterior[name].to_numpy().ravel()[own[slots]]
    idata = as_tree(
        {name: values.reshape(shape) for name, values in shared.items()},
        dims={},
        coords={},
        sample_stats={"member": which.reshape(shape), "member_draw": own.reshape(shape)},
    )
    for (name, tree), weight in zip(members.items(), weights, strict=True):
        tree.attrs["weight"] = weight
        idata[f"members/{name}"] = tree
    return idata
