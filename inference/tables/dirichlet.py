"""The Dirichlet model's posterior, which is known: exact draws, and closed forms for decisions.

With flattening constant alpha, a cell's share is Beta(a, b), where a = f + alpha and
a + b = n + K alpha. Its remainder F - f is BetaBinomial(N - n, a, b).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Unpack, override

import numpy as np
import xarray as xr
from scipy.special import betainc, softmax

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.tables.fit import Parts, as_declared
from rarecast.inference.tables.own_model import OwnFit
from rarecast.inference.tables.population import beta_binomial
from rarecast.inference.tables.population.remainder import Cells, Remainder
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.tables.dirichlet import Dirichlet

MAX_DRAWN_VALUES = 200_000_000
_DRAWN_VALUES_BY_DEFAULT = 4_000_000


def sample(
    model: Dirichlet, *, draws: int | None, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Independent draws from the posterior, Dirichlet(prior counts + sample counts).

    By default a large table gets fewer, since no decision uses them.
    """
    affordable = _DRAWN_VALUES_BY_DEFAULT // (chains * len(model.table.counts))
    draws = draws or min(max(affordable, 1), 1000)
    concentration, counts = model.pooled()
    if chains * draws * len(counts) > MAX_DRAWN_VALUES:
        raise InputError(
            f"{chains * draws:,} draws of {len(counts):,} cells are past the limit of "
            f"{MAX_DRAWN_VALUES:,} values. Ask for fewer: the results are exact with any number."
        )
    p = _dirichlet(concentration + counts, chains * draws, np.random.default_rng(random_seed))
    return as_tree({"p": p.reshape(chains, draws, -1)}, dims={"p": ["cell"]}, coords=model.coords())


def fit_of(model: Dirichlet, /, **parts: Unpack[Parts]) -> OwnFit:
    """The fit that holds these draws. Closed forms hold only of the model as it was declared."""
    kind = DirichletFit if as_declared(model, parts["method"]) else OwnFit
    return kind(alpha=model.alpha, **parts)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DirichletFit(OwnFit):
    """A fit of `Dirichlet`. Under a sampler other than "exact", counts follow its draws."""

    family: ClassVar[str] = "dirichlet"

    def _shapes(self, counts: Ints) -> tuple[Floats, Floats]:
        others = self.table.sample_size - counts + self.alpha * (self.table.size - 1)
        return counts.astype(float) + self.alpha, others.astype(float)

    @override
    def remainder(self, cells: Cells, threshold: float, rng: np.random.Generator) -> Remainder:
        if self.method != "exact":
            return super().remainder(cells, threshold, rng)
        # Cells of equal count and sampling fraction have one distribution.
        kinds, kind = np.unique(cells.counts + 1j * self._trials(cells), return_inverse=True)
        counts, trials = kinds.real.astype(np.int64), kinds.imag.copy()
        a, b = self._shapes(counts)
        of_counts = beta_binomial.summarise(counts, trials, a, b, float(threshold))
        people = self.table.sample_size + trials
        with np.errstate(divide="ignore"):
            skewness = 2 * ((b - a) / (a + b + 2)) * np.sqrt((a + b + 1) / b) / np.sqrt(a)
        cutoff = np.minimum(threshold / people, 1)
        low_rate = np.where(b > 0, betainc(a, b, cutoff), people < threshold)
        summaries = np.vstack([of_counts, np.where(b > 0, skewness, 0), low_rate])[:, kind]
        # A heavy weight can stand for more members than the sample left out.
        summaries[:6] = np.minimum(summaries[:6], cells.counts + cells.unsampled)
        return Remainder(*summaries)

    @override
    def newcomer(self, cells: Cells, threshold: float) -> Floats:
        # The record that was met is one more observation of its cell.
        trials, kind = np.unique(np.maximum(self._trials(cells) - 1, 0), return_inverse=True)
        a, b = self._shapes(np.zeros(len(trials), dtype=np.int64))
        alone = np.ones(len(trials), dtype=np.int64)
        return beta_binomial.summarise(alone, trials, a + 1, b, float(threshold))[6:, kind]

    @override
    def log_predictive(self, cells: Cells, *, leave_one_out: bool) -> Floats:
        a, b = self._shapes(cells.counts - leave_one_out)
        return np.log(a) - np.log(np.maximum(a + b - leave_one_out, a))

    @override
    def joint(
        self, cells: Cells, size: int, rng: np.random.Generator, *, expected: bool = False
    ) -> Iterator[Ints | Floats]:
        if self.method != "exact":
            yield from super().joint(cells, size, rng, expected=expected)
            return
        # Stick breaking: each chunk takes its part of the share and the members that are left.
        share_left = np.ones((size, 1))
        members_left = np.full(size, self._trials(cells).max(initial=0), dtype=np.int64)
        records_left, cells_left = self.table.sample_size, self.table.size
        weighted = len(np.unique(cells.ratio)) > 1
        for chunk in cells.chunks(size):
            records_left -= int(chunk.counts.sum())
            cells_left -= len(chunk)
            rest = records_left + self.alpha * cells_left
            split = _dirichlet(np.append(chunk.counts + self.alpha, rest), size, rng)
            shares, share_left = share_left * split[:, :-1], share_left * split[:, -1:]
            if expected:
                yield (shares * (self.table.sample_size + self._trials(chunk))).T
                continue
            if weighted:
                members = rng.binomial(self._trials(chunk).astype(np.int64), shares)
            else:
                members = rng.multinomial(members_left, split)
                members, members_left = members[:, :-1], members[:, -1]
            yield (chunk.counts + np.minimum(members, min(cells.unsampled, 2**62))).T

    @override
    def draw_shares(self, draw: int, rng: np.random.Generator) -> Floats:
        counts = self.table.counts
        pooled = np.append(counts + self.alpha, self.alpha * (self.table.size - len(counts)))
        return np.asarray(_dirichlet(pooled, 1, rng)[0])

    def _trials(self, cells: Cells) -> Floats:
        return np.rint(self.table.sample_size * cells.ratio)

    @override
    def sampler_checks(self) -> list[Check]:
        if self.method != "exact":
            return super().sampler_checks()
        reason = "The posterior is a closed form: no chain was run."
        return [Check("convergence", "skipped", reason)]

    @override
    def facts(self) -> dict[str, object]:
        return {"flattening constant": f"{self.alpha:.4g}"}


def _dirichlet(concentration: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Draws of shape (size, components), of which the last may have a concentration of 0."""
    small = concentration < 1  # these are drawn as Gamma(a + 1) U^(1/a), which stays in logs
    logs = np.log(rng.standard_gamma(concentration + small, (size, len(concentration))))
    with np.errstate(divide="ignore"):
        logs[:, small] -= rng.standard_exponential((size, small.sum())) / concentration[small]
    return np.asarray(softmax(logs, axis=1))
