"""Running Gibbs chains of table models, for as long as what the decisions use needs."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.convergence import convergence_checks
from rarecast.inference.diagnostics.estimators import r_hat
from rarecast.inference.progress import log
from rarecast.inference.samplers.chains import as_tree, in_threads
from rarecast.inference.tables.population.remainder import spaced
from rarecast.inference.tables.rates.fit import interleave, member_class
from rarecast.inference.tables.samplers.clump_steps import ClumpSteps
from rarecast.models.arrays import Floats, Ints
from rarecast.models.declared import refuse_edited
from rarecast.models.tables.clumps.model import PARAMETERS
from rarecast.models.tables.model import RateModel

# Chains double in length until they converge, or until the next doubling would pass one of these.
MAX_SWEEPS = 16_000
MAX_RECKONED_SECONDS = 180

_TUNE, _SWEEPS, _FEWEST_SWEEPS = 300, 500, 100
# A mixture's members share these sweeps by weight. Each is worth about half an independent draw.
_SWEEPS_OF_A_MIXTURE = 320
_LONGER_WITH_CLUMPS = 4
_SECONDS_OF_FIRST_ROUND = 45
_TOO_FEW_TO_PASS = 400
_UNSETTLED_R_HAT = 1.2
_VALUES_KEPT, _FEWEST_DRAWS, _MOST_DRAWS = 2_500_000, 10, 1000
_WATCHED_SWEEPS, _WATCHED_CELLS, _WATCHED_UNIQUES = 1000, 6, 2000
# The monitor of tau1 is that of a 10% sample.
_UNSAMPLED_PER_SAMPLED = 9
# Quicker sweeps spend so much of their time in Python that threads only get in each other's way.
_SECONDS_WORTH_A_THREAD = 5e-4


class TableGibbs:
    """One chain: the model's own `sampler`, under the clump layer's if it has clumps.

    `monitors` has a row for every sweep after tuning, and `states` the sweeps that are kept.
    """

    def __init__(self, model: RateModel, rng: np.random.Generator) -> None:
        refuse_edited(model, "The sampler 'gibbs'", "Fit that model alone, by method='nuts'.")
        self._counts = counts = model.table.counts
        self.sampler = member_class(model).sampler(model, rng)
        self._clumps = ClumpSteps(counts, model.remnants, rng) if model.clumps else None
        self.cost = 1e-4 + (self._clumps.cost if self._clumps else 0.0) + self.sampler.cost
        rarest_first, uniques = np.argsort(counts, kind="stable"), np.flatnonzero(counts == 1)
        self.watched = rarest_first[spaced(len(counts) // 2 + 1, _WATCHED_CELLS)]
        self._uniques = uniques[spaced(len(uniques), _WATCHED_UNIQUES)]
        self.states: list[dict[str, object]] = []
        self.monitors: list[Floats] = []

    def tune(self, sweeps: int | None) -> None:
        """Sweep while tuning the proposals. By default as often as the table's size needs."""
        # The more cells, the narrower the posterior, and the further it is in steps that suit it.
        least = max(30, round(2.5 * len(self._counts) ** (1 / 3))) if sweeps is None else sweeps
        for sweep in range(least * (_LONGER_WITH_CLUMPS if sweeps is None else 1)):
            if sweep == least and not (self._clumps and self._clumps.evident):
                break
            self.sweep(gain=(sweep + 1) ** -0.4)

    def sweep(self, gain: float = 0.0) -> None:
        """Update every parameter once. A positive `gain` also tunes the proposals."""
        sampler = self.sampler
        if self._clumps is None:
            sampler.sweep(self._counts, 1.0, gain)
            return
        clumps, scale = self._clumps.step(sampler.rates, sampler.scale_prior(), gain > 0)
        sampler.scale(scale)
        sampler.sweep(clumps, self._clumps.sizes.rho, gain)

    def extend(self, sweeps: int, thin: int) -> None:
        """Run on until there have been so many sweeps, and keep one state in every `thin`."""
        for sweep in range(len(self.monitors), sweeps):
            self.sweep()
            self.monitors.append(self._monitored())
            if (sweep + 1) % thin == 0:
                self.states.append(self._state())

    def _state(self) -> dict[str, object]:
        clumps = zip(PARAMETERS, self._clumps.parameters, strict=True) if self._clumps else ()
        return {"total": self.sampler.total, **dict(clumps), **self.sampler.state()}

    def _monitored(self) -> Floats:
        """What decisions rest on: P(F = 1) over sample uniques, some log rates, the clumps."""
        rates, r = self.sampler.rates, _UNSAMPLED_PER_SAMPLED
        # A sample unique stays alone if neither its own clump nor an unseen one gains a member.
        own, unseen, parameters = 1.0, float(r), np.empty(0)
        if self._clumps is not None:
            sizes, parameters = self._clumps.sizes, self._clumps.parameters
            alone, gained = sizes.weight * np.exp(-sizes.twins), -np.expm1(-r * sizes.twins)
            own = float(1 - alone @ gained / sizes.v[1])
            unseen = r * sizes.solitary + float(alone @ (gained / sizes.twins))
        unique = own * np.exp(-unseen * rates[self._uniques]).sum() / max(len(self._uniques), 1)
        return np.concatenate([[unique], np.log(rates[self.watched]), parameters])


class Run:
    """All the chains of one model. `cost` is roughly the seconds that a sweep of them all takes."""

    def __init__(self, model: RateModel, chains: int, rng: np.random.Generator) -> None:
        self.chains, self._rng = [TableGibbs(model, own) for own in rng.spawn(chains)], rng
        self.cost = chains * self.chains[0].cost

    def start(self, draws: int, sweeps: int, tune: int | None) -> Self:
        """Tune, and run about so many sweeps. Each chain keeps `draws` evenly spaced states."""
        self._thin = max(round(sweeps / draws), 1)
        self.sweeps = draws * self._thin
        self._each(lambda chain: chain.tune(tune))
        self._each(lambda chain: chain.extend(self.sweeps, self._thin))
        return self

    def double(self) -> None:
        """Run to twice the length, and keep as many states as before.

        Chains that plainly disagree were still settling, so what they have drawn is dropped.
        """
        draws, monitors = self.sweeps // self._thin, self.monitors(self.sweeps).transpose(2, 0, 1)
        if self.sweeps >= _FEWEST_SWEEPS and (r_hat(monitors) > _UNSETTLED_R_HAT).any():
            for chain in self.chains:
                chain.states, chain.monitors = [], []
            self.start(draws, 2 * self.sweeps, _FEWEST_SWEEPS)
            return
        self.sweeps, self._thin = 2 * self.sweeps, 2 * self._thin
        for chain in self.chains:
            del chain.states[::2]
        self._each(lambda chain: chain.extend(self.sweeps, self._thin))

    def monitors(self, length: int) -> Floats:
        """The monitors at evenly spaced sweeps, shape (chain, length, monitor)."""
        sweeps = (np.arange(1, length + 1) * self.sweeps - 1) // max(length, 1)
        return np.array([chain.monitors for chain in self.chains])[:, sweeps]

    def idata(self, *, whole: bool) -> xr.DataTree:
        """The kept states. With `whole`, they have every variable that the table's size allows."""
        draws = {
            name: np.array([[state[name] for state in chain.states] for chain in self.chains])
            for name in self.chains[0].states[0]
        }
        idata = self.chains[0].sampler.gather(draws, whole, self._rng)
        idata["posterior"].attrs["sweeps"] = self.sweeps
        return idata

    def _each(self, work: Callable[[TableGibbs], None]) -> None:
        threaded = self.chains[0].cost > _SECONDS_WORTH_A_THREAD
        list((in_threads if threaded else map)(work, self.chains))


def sample(
    model: RateModel, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """The plain Gibbs sampler: one draw a sweep, and no extension."""
    run = Run(model, chains, np.random.default_rng(random_seed))
    return run.start(draws, draws, _TUNE if tune is None else tune).idata(whole=True)


def sample_one_until_converged(
    model: RateModel, *, draws: int | None, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """A single model's draws, with the group `monitors`."""
    log.info("Sampling %d chains by Gibbs", chains)
    rng = np.random.default_rng(random_seed)
    (idata,), monitors = sample_until_converged(
        [model], np.ones(1), rng, draws=draws, tune=tune, chains=chains, whole=True
    )
    idata["monitors"] = monitors
    return idata


def sample_until_converged(
    models: Sequence[RateModel],
    weights: Floats,
    rng: np.random.Generator,
    *,
    draws: int | None,
    tune: int | None,
    chains: int,
    whole: bool = False,
) -> tuple[list[xr.DataTree], xr.Dataset]:
    """Sample a mixture of models, or one. Returns each one's draws, and the mixture's monitors."""
    runs = [Run(model, chains, rng.spawn(1)[0]) for model in models]
    for run, weight in zip(runs, weights, strict=True):
        # The share of the usual first round that there is time for.
        effort = min(_SECONDS_OF_FIRST_ROUND / (len(runs) * (_TUNE + _SWEEPS) * run.cost), 1)
        usual = _SWEEPS if whole else weight * _SWEEPS_OF_A_MIXTURE
        sweeps = round(max(effort * usual, math.sqrt(weight) * _FEWEST_SWEEPS))
        room = _VALUES_KEPT // (chains * run.chains[0].sampler.values_per_draw(whole) + 1)
        kept = math.ceil(weight * (draws or min(max(room, _FEWEST_DRAWS), _MOST_DRAWS)))
        kept, sweeps = (kept, kept) if draws else (kept if whole else min(kept, sweeps), sweeps)
        tuning = max(round(effort * _TUNE), _FEWEST_SWEEPS) if tune is None and whole else tune
        run.start(kept, sweeps, tuning)

    most_sweeps = MAX_SWEEPS
    if draws:
        # Thinning cannot make too few draws enough.
        most_sweeps = min(MAX_SWEEPS, 16 * draws) if chains * draws > _TOO_FEW_TO_PASS else 0
    cells = runs[0].chains[0].watched
    while True:
        length = draws or min(sum(run.sweeps for run in runs), _WATCHED_SWEEPS)
        member = interleave(weights, length)
        values = np.hstack([run.monitors(int(sum(member == i))) for i, run in enumerate(runs)])
        monitors = _labelled(values[:, np.argsort(np.argsort(member, kind="stable"))], cells)
        if not most_sweeps or _converged(monitors):
            break
        # Only the members that mix slowly run on, as the dearest one is seldom among them.
        slow = [r for r in runs if not _converged(_labelled(r.monitors(r.sweeps), cells))] or runs
        longest = 2 * max(run.sweeps for run in slow)
        seconds = sum(run.cost * run.sweeps for run in (*runs, *slow))
        if longest > most_sweeps or seconds > MAX_RECKONED_SECONDS:
            break
        log.info("Extending the chains to %s sweeps", f"{longest:,}")
        for run in slow:
            run.double()
    return [run.idata(whole=whole) for run in runs], monitors["posterior"].to_dataset()


def _converged(monitors: xr.DataTree) -> bool:
    return all(check.status != "failed" for check in convergence_checks(monitors))


def _labelled(values: Floats, cells: Ints) -> xr.DataTree:
    unique, log_rate, clumps = np.split(values, [1, 1 + len(cells)], axis=2)
    monitors = {"share_of_uniques": unique[..., 0], "log_rate": log_rate}
    monitors |= dict(zip(PARAMETERS, np.moveaxis(clumps, 2, 0), strict=False))
    return as_tree(monitors, dims={"log_rate": ["cell"]}, coords={"cell": cells})
