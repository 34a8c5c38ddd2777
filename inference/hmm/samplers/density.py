"""An HMM's posterior density on the real line, for many points at a time.

The prior is built from the same objects as `pymc_model`, and the likelihood is that model's own
kernel, so this is its density. A batch of parameters is a dict of arrays whose first axis runs over
the points. Only the kernel is called for each point in turn.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd

from rarecast.inference.hmm.samplers.prior import JointPrior
from rarecast.inference.progress import log
from rarecast.inference.samplers.autodiff import Traced, pull_back, value_of
from rarecast.inference.samplers.chains import cores, in_threads
from rarecast.models.arrays import Floats, Ints
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.partitioned import Reader
from rarecast.models.hmm.defaults import without_stuck
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Parameters
from rarecast.models.hmm.model import HMM
from rarecast.models.hmm.specification import Specification

_BATCH_WORK = 4_000_000  # of the points that share one NumPy call, which bounds its arrays
_WORTH_THREADS = 100_000  # a shorter pass is mostly Python, for which threads would only queue
VALUE = "log_likelihood"


def finite(density: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Log-densities and gradients, with no probability at a point where either is not a number."""
    sound = np.isfinite(density) & np.isfinite(slopes).all(axis=1)
    return np.where(sound, density, -np.inf), np.where(sound[:, None], slopes, 0)


def in_batches(
    work: Callable[[Parameters], Parameters], batch: Parameters, cost: int
) -> Parameters:
    """Apply `work` to shares of a batch, on every core if it pays. Each point has this `cost`."""
    count = len(batch["initial"])
    threaded = cost > _WORTH_THREADS and count > 1
    size = min(max(_BATCH_WORK // cost, 1), -(-count // cores()) if threaded else count)
    shares = [{k: v[at : at + size] for k, v in batch.items()} for at in range(0, count, size)]
    results = in_threads(work, shares) if threaded else [*map(work, shares)]
    return {name: np.concatenate([one[name] for one in results]) for name in results[0]}


class LikelihoodSum(Protocol):
    """The log-likelihood of all the data, wherever it is held. `work` is what one pass costs."""

    work: int

    def __call__(self, batch: Parameters, gradient: bool) -> Parameters:
        """Its value under each of a batch, as `VALUE`, and if wanted its gradient by name."""


class LocalLikelihood:
    """The likelihood of rows that this process holds, over every level or those in `windows`."""

    def __init__(self, likelihood: Likelihood, windows: Ints | None = None) -> None:
        self.likelihood, self.work, self._windows = likelihood, likelihood.work, windows
        if windows is not None:
            levels = np.average(windows[:, -1], weights=np.diff(likelihood.layout.bounds))
            self.work = int(self.work * levels / likelihood.spec.level_points)

    def __call__(self, batch: Parameters, gradient: bool) -> Parameters:
        """See `LikelihoodSum`."""
        return in_batches(self._gradients if gradient else self._values, batch, self.work)

    def _values(self, batch: Parameters) -> Parameters:
        each = self.likelihood.each(batch)
        return {VALUE: np.array([calls.log_likelihood(one, self._windows).sum() for one in each])}

    def _gradients(self, batch: Parameters) -> Parameters:
        found = []
        for values in zip(*batch.values(), strict=True):
            traced = dict(zip(batch, map(Traced, values), strict=True))
            inputs = self.likelihood.arrays(traced)
            wanted = ("gradient", "statistics")[: 1 + isinstance(inputs.statistics, Traced)]
            with np.errstate(all="ignore"):
                each, slopes = calls.gradient(KernelInputs(*map(value_of, inputs)), None, wanted)
                pairs = zip(inputs, slopes, strict=False)
                found.append([each.sum(), *pull_back(pairs, traced.values())])
        return dict(zip([VALUE, *batch], map(np.array, zip(*found, strict=True)), strict=True))

    def __reduce__(self) -> tuple[object, ...]:  # with `__sizeof__`, so Dask can spill and move it
        return _packed, (self.likelihood.spec, self.likelihood.rows)

    def __sizeof__(self) -> int:
        return 2 * sum(int(array.nbytes) for array in self.likelihood.rows.arrays().values())


class PartitionedLikelihood:
    """A sum over partitions, each packed once and left where it is. A batch is one round trip."""

    def __init__(self, model: HMM) -> None:
        sequences, spec = model.partitioned, model.spec
        assert sequences is not None
        pack = partial(_pack, sequences.reader(spec.clock), spec, model.stuck_runs)
        self._parts = sequences.events.map(pack).held()
        # Scaled from the sample, so that how the rows are divided does not sway the sampler.
        rows, sampled = int(sequences.sizes[:, 0].sum()), len(model.sequences.events)
        self.work: int = model.likelihood.work * rows // sampled

    def __call__(self, batch: Parameters, gradient: bool) -> Parameters:
        """See `LikelihoodSum`."""
        return self._parts.map(partial(_of_part, batch, gradient)).fold(_added)


class Posterior:
    """Prior times likelihood, over points."""

    def __init__(self, prior: JointPrior, likelihood: LikelihoodSum) -> None:
        self.prior, self.likelihood = prior, likelihood

    def log_density(self, points: Floats) -> Floats:
        """The log-density of each point; -inf where it is not a number."""
        log_prior, values = self.prior.at(points)
        density = log_prior + self._likelihood(log_prior, values, False)[VALUE]
        return np.where(np.isfinite(density), density, -np.inf)

    def gradients(self, points: Floats) -> tuple[Floats, Floats]:
        """The log-density of each point, and its gradient."""
        log_prior, values = self.prior.at(traced := Traced(points))
        found = self._likelihood(log_prior.value, values, True)
        outputs = [
            (log_prior, 1.0),
            *((values[name], found[name]) for name in self.prior.spec.dims),
        ]
        with np.errstate(all="ignore"):
            return finite(log_prior.value + found[VALUE], *pull_back(outputs, [traced]))

    def _likelihood(self, log_prior: Floats, values: Parameters, gradient: bool) -> Parameters:
        """Zeros at the points that the prior rules out, which the kernel never sees."""
        inside = np.isfinite(log_prior)
        batch = {name: value_of(values[name]) for name in self.prior.spec.dims}
        found = {name: np.zeros(v.shape) for name, v in (batch | {VALUE: log_prior}).items()}
        if inside.any():
            chosen = {name: value[inside] for name, value in batch.items()}
            for name, value in self.likelihood(chosen, gradient).items():
                found[name][inside] = value
        return found


def posterior_of(model: HMM) -> Posterior:
    """The posterior density of an `HMM`."""
    log.info("Preparing the model")
    local = model.partitioned is None
    likelihood = LocalLikelihood(model.likelihood) if local else PartitionedLikelihood(model)
    return Posterior(JointPrior(model.spec, model.given_priors), likelihood)


def _packed(spec: Specification, rows: Observations) -> LocalLikelihood:
    return LocalLikelihood(Likelihood(spec, rows))


def _pack(
    reader: Reader, spec: Specification, stuck_runs: dict[int, int], events: pd.DataFrame
) -> LocalLikelihood | None:
    if not len(events):
        return None
    sequences = reader.read(events)
    with reader.naming(events):
        return _packed(spec, without_stuck(Observations.of(sequences, spec), spec, stuck_runs))


def _of_part(batch: Parameters, gradient: bool, part: LocalLikelihood | None) -> Parameters:
    return {} if part is None else part(batch, gradient)


def _added(parts: Sequence[Parameters]) -> Parameters:
    return {name: sum(part[name] for part in parts if part) for name in max(parts, key=len)}
