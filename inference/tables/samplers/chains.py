"""Running Gibbs chains of table models, for as long as what the decisions use needs."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from rarecast.inference.diagnostics.convergence import convergence_checks
from rarecast.inference.progress import log
from rarecast.inference.samplers.chains import as_tree, in_threads
from rarecast.inference.tables.rates.fit import interleave, member_class
from rarecast.inference.tables.samplers.clump_steps import ClumpSteps
from rarecast.models.arrays import Floats, Ints
from rarecast.models.declared import refuse_edited
from rarecast.models.tables.clumps.model import MAX_EXACT_COUNT, PARAMETERS, largest_exact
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
_VALUES_KEPT, _FEWEST_DRAWS, _MOST_DRAWS = 2_500_000, 10, 1000
_WATCHED_SWEEPS, _WATCHED_CELLS, _WATCHED_UNIQUES = 1000, 6, 2000
# The monitor of tau1 is that of a 10% sample.
_UNSAMPLED_PER_SAMPLED = 9
# Quicker sweeps spend so much of their time in Python that threads only get in each other's way.
_SECONDS_WORTH_A_THREAD = 5e-4


class TableGibbs:
    """One chain: the model's own sampler, under the clump layer's if it has clumps."""

    def __init__(self, model: RateModel, rng: np.random.Generator) -> None:
        refuse_edited(model, "The sampler 'gibbs'", "Fit that model alone, by method='nuts'.")
        self._counts = counts = model.table.counts
        self._sampler = member_class(model).sampler(model, rng)
        self._clumps = ClumpSteps(counts, model.remnants, rng) if model.clumps else None
        self._cells = watched_cells(counts)
        self._uniques = _spread(np.flatnonzero(counts == 1), _WATCHED_UNIQUES)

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
        sampler = self._sampler
        if self._clumps is None:
            sampler.sweep(self._counts, 1.0, gain)
            return
        clumps, scale = self._clumps.step(sampler.rates, sampler.scale_prior(), gain > 0)
        sampler.scale(scale)
        sampler.sweep(clumps, self._clumps.sizes.rho, gain)

    def state(self) -> dict[str, object]:
        """A copy of the parameters."""
        clumps = zip(PARAMETERS, self._clumps.parameters, strict=True) if self._clumps else ()
        return {"total": self._sampler.total, **dict(clumps), **self._sampler.state()}

    def monitors(self) -> Floats:
        """What decisions rest on: P(F = 1) over sample uniques, some log rates, the clumps."""
        rates, r = self._sampler.rates, _UNSAMPLED_PER_SAMPLED
        # A sample unique stays alone if neither its own clump nor an unseen one gains a member.
        own, unseen, parameters = 1.0, float(r), np.empty(0)
        if self._clumps is not None:
            sizes, parameters = self._clumps.sizes, self._clumps.parameters
            alone, gained = sizes.weight * np.exp(-sizes.twins), -np.expm1(-r * sizes.twins)
            own = float(1 - alone @ gained / sizes.v[1])
            unseen = r * sizes.solitary + float(alone @ (gained / sizes.twins))
        unique = own * np.exp(-unseen * rates[self._uniques]).sum() / max(len(self._uniques), 1)
        return np.concatenate([[unique], np.log(rates[self._cells]), parameters])


class Run:
    """All the chains of one model.

    Parameters
    ----------
    draws
        The states that each chain keeps. They are evenly spaced, however long it runs.
    sweeps
        About the length of the first round.
    """

    def __init__(
        self,
        model: RateModel,
        rng: np.random.Generator,
        *,
        chains: int,
        draws: int,
        sweeps: int,
        tune: int | None,
    ) -> None:
        self.model, self.draws, self._tune, self._rng = model, draws, tune, rng
        self.cost = chains * sweep_cost(model)
        self._thin, self.sweeps = max(round(sweeps / draws), 1), 0
        self._chains = [TableGibbs(model, stream) for stream in rng.spawn(chains)]
        self._states: list[list[dict[str, object]]] = [[] for _ in range(chains)]
        self._monitors: list[list[Floats]] = [[] for _ in range(chains)]

    def advance(self) -> None:
        """Tune and run the first round, or else double the length of the chains."""
        if self.sweeps:
            self._thin *= 2
            self._states = [states[1::2] for states in self._states]
        chains = range(len(self._chains))
        threaded = self.cost / len(chains) > _SECONDS_WORTH_A_THREAD
        list((in_threads if threaded else map)(self._advance, chains))
        self.sweeps = self.draws * self._thin

    def monitors(self, length: int) -> Floats:
        """The monitors at evenly spaced sweeps, shape (chain, length, monitor)."""
        sweeps = (np.arange(1, length + 1) * self.sweeps - 1) // max(length, 1)
        return np.array(self._monitors)[:, sweeps]

    def idata(self, *, whole: bool) -> xr.DataTree:
        """The kept states. With `whole`, they have every variable that the table's size allows."""
        draws = {
            name: np.array([[state[name] for state in chain] for chain in self._states])
            for name in self._states[0][0]
        }
        idata = member_class(self.model).gather(self.model, draws, self._rng, whole=whole)
        idata["posterior"].attrs["sweeps"] = self.sweeps
        return idata

    def _advance(self, number: int) -> None:
        chain = self._chains[number]
        if not self.sweeps:
            chain.tune(self._tune)
        for sweep in range(self.sweeps, self.draws * self._thin):
            chain.sweep()
            self._monitors[number].append(chain.monitors())
            if (sweep + 1) % self._thin == 0:
                self._states[number].append(chain.state())


def sample(
    model: RateModel, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """The plain Gibbs sampler: one draw a sweep, and no extension."""
    rng, tune = np.random.default_rng(random_seed), _TUNE if tune is None else tune
    run = Run(model, rng, chains=chains, draws=draws, sweeps=draws, tune=tune)
    run.advance()
    return run.idata(whole=True)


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
    runs = []
    for model, weight in zip(models, weights, strict=True):
        size = member_class(model).values_per_draw(model, whole=whole)
        kept = draws or int(
            np.clip(_VALUES_KEPT // (chains * size + 1), _FEWEST_DRAWS, _MOST_DRAWS)
        )
        effort = min(affordable_effort(model, chains * len(models)), 1)
        share = _SWEEPS if whole else weight * _SWEEPS_OF_A_MIXTURE
        sweeps = round(max(effort * share, math.sqrt(weight) * _FEWEST_SWEEPS))
        kept = math.ceil(weight * kept)
        kept, sweeps = (kept, kept) if draws else (kept if whole else min(kept, sweeps), sweeps)
        tuning = max(round(effort * _TUNE), _FEWEST_SWEEPS) if tune is None and whole else tune
        runs.append(
            Run(model, rng.spawn(1)[0], chains=chains, draws=kept, sweeps=sweeps, tune=tuning)
        )

    most_sweeps = MAX_SWEEPS
    if draws:
        # Thinning cannot make too few draws enough.
        most_sweeps = min(MAX_SWEEPS, 16 * draws) if chains * draws > _TOO_FEW_TO_PASS else 0
    while True:
        for run in runs:
            run.advance()
        longest = max(run.sweeps for run in runs)
        length = draws or min(sum(run.sweeps for run in runs), _WATCHED_SWEEPS)
        member = interleave(weights, length)
        values = np.hstack([run.monitors(int(sum(member == i))) for i, run in enumerate(runs)])
        values = values[:, np.argsort(np.argsort(member, kind="stable"))]
        monitors = _labelled(values, models[0])
        if (
            2 * longest > most_sweeps
            or 2 * sum(run.cost * run.sweeps for run in runs) > MAX_RECKONED_SECONDS
            or all(check.status != "failed" for check in convergence_checks(monitors))
        ):
            return [run.idata(whole=whole) for run in runs], monitors["posterior"].to_dataset()
        log.info("Extending the chains to %s sweeps", f"{2 * longest:,}")


def sweep_cost(model: RateModel) -> float:
    """Roughly the seconds that one chain's sweep takes."""
    counts = model.table.counts
    clumps = 0.0
    if model.clumps:
        splitting = 2e-7 * np.count_nonzero(counts > 1) + 2e-6 * np.sum(counts > MAX_EXACT_COUNT)
        clumps = 1e-4 + splitting + 1e-10 * largest_exact(counts) ** 3
    return float(1e-4 + clumps + member_class(model).sweep_cost(model))


def affordable_effort(model: RateModel, chains: int) -> float:
    """The share of the usual first round that this many chains have time for."""
    return _SECONDS_OF_FIRST_ROUND / (chains * (_TUNE + _SWEEPS) * sweep_cost(model))


def watched_cells(counts: Ints) -> Ints:
    """A few occupied cells, spread over the rarer half."""
    return _spread(np.argsort(counts, kind="stable")[: len(counts) // 2 + 1], _WATCHED_CELLS)


def _spread(items: Ints, most: int) -> Ints:
    size = min(most, len(items))
    return items[np.arange(size) * len(items) // max(size, 1)]


def _labelled(values: Floats, model: RateModel) -> xr.DataTree:
    cells = watched_cells(model.table.counts)
    monitors = {"share_of_uniques": values[..., 0], "log_rate": values[..., 1 : 1 + len(cells)]}
    if model.clumps:
        monitors |= dict(zip(PARAMETERS, np.moveaxis(values[..., -3:], 2, 0), strict=True))
    return as_tree(monitors, dims={"log_rate": ["cell"]}, coords={"cell": cells})
