"""The Dirichlet model's posterior, which is known: exact draws, and closed forms for decisions.

With flattening constant alpha, a cell's share is Beta(a, b), where a = f + alpha and
a + b = n + K alpha. Its remainder F - f is BetaBinomial(N - n, a, b).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from scipy.special import betainc, softmax

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population import beta_binomial
from rarecast.inference.tables.population.remainder import Cells, Remainder
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.tables.data.cells import uniform_outside
from rarecast.models.tables.dirichlet import Dirichlet

MAX_DRAWN_VALUES = 200_000_000
_DRAWN_VALUES_BY_DEFAULT = 4_000_000


def default_draws(model: Dirichlet, chains: int) -> int:
    """Draws a chain: fewer for a large table, since no decision uses the exact sampler's draws."""
    return min(max(_DRAWN_VALUES_BY_DEFAULT // (chains * len(model.table.counts)), 1), 1000)


def sample(
    model: Dirichlet, *, draws: int, tune: int | None, chains: int, random_seed: int
) -> xr.DataTree:
    """Independent draws from the posterior, Dirichlet(prior counts + sample counts)."""
    concentration, counts = model.pooled()
    if chains * draws * len(counts) > MAX_DRAWN_VALUES:
        raise InputError(
            f"{chains * draws:,} draws of {len(counts):,} cells are past the limit of "
            f"{MAX_DRAWN_VALUES:,} values. Ask for fewer: the results are exact with any number."
        )
    p = _dirichlet(concentration + counts, chains * draws, np.random.default_rng(random_seed))
    return as_tree({"p": p.reshape(chains, draws, -1)}, dims={"p": ["cell"]}, coords={})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DirichletFit(TableFit):
    """A fit of `Dirichlet`. Under a sampler other than "exact", counts follow its draws."""

    family: ClassVar[str] = "dirichlet"

    alpha: float

    @classmethod
    def around(
        cls, model: Dirichlet, idata: xr.DataTree, *, method: str, random_seed: int | None = None
    ) -> Self:
        """The fit that holds these draws of the model."""
        return cls(
            idata=idata,
            method=method,
            random_seed=random_seed,
            model=model,
            table=model.table,
            alpha=model.alpha,
        )

    def _shapes(self, counts: Ints) -> tuple[Floats, Floats]:
        others = self.table.sample_size - counts + self.alpha * (self.table.size - 1)
        return counts.astype(float) + self.alpha, others.astype(float)

    def remainder(self, cells: Cells, threshold: float, rng: np.random.Generator) -> Remainder:
        if self.method != "exact":
            return super().remainder(cells, threshold, rng)
        # Cells of equal count and sampling fraction share one law.
        kinds, kind = np.unique(cells.counts + 1j * self._trials(cells), return_inverse=True)
        counts, trials = kinds.real.astype(np.int64), kinds.imag.copy()
        a, b = self._shapes(counts)
        of_counts = beta_binomial.summarise(counts, trials, a, b, float(threshold))
        cutoff = np.minimum(threshold / (self.table.sample_size + trials), 1)
        with np.errstate(divide="ignore"):
            skewness = 2 * ((b - a) / (a + b + 2)) * np.sqrt((a + b + 1) / b) / np.sqrt(a)
        low_rate = np.where(
            b > 0, betainc(a, b, cutoff), self.table.sample_size + trials < threshold
        )
        return Remainder(*np.vstack([of_counts, np.where(b > 0, skewness, 0), low_rate])[:, kind])

    def newcomer(self, cells: Cells, threshold: float) -> Floats:
        # The record that was met is one more observation of its cell.
        trials, kind = np.unique(np.maximum(self._trials(cells) - 1, 0), return_inverse=True)
        a, b = self._shapes(np.zeros(len(trials), dtype=np.int64))
        alone = np.ones(len(trials), dtype=np.int64)
        return beta_binomial.summarise(alone, trials, a + 1, b, float(threshold))[6:, kind]

    def log_predictive(self, cells: Cells, *, leave_one_out: bool) -> Floats:
        a, b = self._shapes(cells.counts - leave_one_out)
        return np.log(a) - np.log(np.maximum(a + b - leave_one_out, a))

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
            elif weighted:
                yield (chunk.counts + rng.binomial(self._trials(chunk).astype(np.int64), shares)).T
            else:
                members = rng.multinomial(members_left, split)
                members_left = members[:, -1]
                yield (chunk.counts + members[:, :-1]).T

    def cell_probabilities(self, cells: Cells, draws: Ints, rng: np.random.Generator) -> Floats:
        p = self.idata["posterior"]["p"].transpose("chain", "draw", ...).to_numpy()
        shares: Floats = p.reshape(self.draw_count, -1).T[
            np.ix_(self.table.find(cells.codes), draws)
        ]
        # Position -1 is the empty cells' pooled share, of which each takes a part.
        empty, other_empty = cells.counts == 0, self.table.size - len(self.table.counts) - 1
        if empty.any() and other_empty:
            shares[empty] *= rng.beta(self.alpha, self.alpha * other_empty, shares[empty].shape)
        return shares

    def replicate(
        self, draw: int, rng: np.random.Generator, *, unsampled: float | None = None
    ) -> tuple[Ints, Ints]:
        # Gamma(f + alpha) is Gamma(f) + Gamma(alpha), so a record follows the sample or the prior.
        table, prior_total = self.table, self.alpha * self.table.size
        split = _dirichlet(np.append(table.counts, prior_total), 1, rng)[0]
        counts = rng.multinomial(round(table.sample_size * (unsampled or 1)), split)
        # Those that follow the prior come from Polya's urn: a cell at random, or an earlier one's.
        turn = np.arange(counts[-1])
        fresh = rng.random(len(turn)) * (prior_total + turn) < prior_total
        leader = np.where(fresh, turn, (rng.random(len(turn)) * turn).astype(np.int64))
        while not fresh[leader].all():
            leader = leader[leader]
        drawn = uniform_outside(table.region({}), table.structural, int(fresh.sum()), rng)
        followers = np.bincount(leader, minlength=len(turn))[fresh]
        return np.vstack([table.codes, drawn]), np.append(counts[:-1], followers)

    def _trials(self, cells: Cells) -> Floats:
        return np.rint(self.table.sample_size * cells.ratio)

    def sampler_checks(self) -> list[Check]:
        if self.method != "exact":
            return super().sampler_checks()
        return [
            Check("convergence", "skipped", "The posterior is a closed form: no chain was run.")
        ]

    def particulars(self) -> dict[str, Any]:
        return {"alpha": self.alpha}

    def facts(self) -> dict[str, object]:
        return {"flattening constant": f"{self.alpha:.4g}"}


def _dirichlet(concentration: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Draws of shape (size, components). Gamma(a) = Gamma(a + 1) U^(1/a) keeps a tiny a in logs."""
    small = concentration < 1
    with np.errstate(divide="ignore"):
        logs = np.log(rng.standard_gamma(concentration + small, (size, len(concentration))))
        logs[:, small] -= rng.standard_exponential((size, small.sum())) / concentration[small]
    shares: Floats = softmax(logs, axis=1)
    return shares
