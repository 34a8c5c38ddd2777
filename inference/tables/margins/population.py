"""Posterior draws of the whole population, from which the count of any margin can be read.

A draw has three parts: the sample; the expected number of further people in each occupied cell,
which the fit gives exactly; and simulated people in the cells that the sample left empty. Of a
large population only a share is simulated, and the rest of each margin is extrapolated from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from rarecast.inference.samplers.chains import in_threads
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.margins.counts import Counts
from rarecast.inference.tables.margins.missing import filled
from rarecast.inference.tables.population.remainder import Cells
from rarecast.inference.tables.population.weights import unsampled_ratio, weights_vary
from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.cells import group
from rarecast.models.tables.data.keys import ANY
from rarecast.models.tables.data.matching import Matcher, Recoding, narrow

# A draw simulates this share of the unsampled, but no fewer and no more people than these.
_SHARE, _PEOPLE_A_DRAW, _MOST_PEOPLE_A_DRAW = 0.05, 25_000, 250_000
_CELL_DRAWS, _FEWEST_DRAWS = 3_000_000, 10
_VALUES_AT_ONCE = 8_000_000
# A margin's rate is taken to be exponential over the posterior until this many pairs say otherwise.
_PRIOR_PAIRS = 3.0


@dataclass(frozen=True, eq=False)
class Population:
    """The population of `size` people behind a fit. It is simulated when it is first asked about.

    Attributes
    ----------
    wildcard
        Whether a missing key stands for some unknown level, and is no level of its own.
    most_draws
        The draws to make, unless the table is too large for them.
    stream
        0 or 1. The two share no posterior draw and no random number.
    source
        The population of which this is a recoding.
    """

    fit: TableFit
    size: float
    random_seed: int
    wildcard: bool = False
    most_draws: int = 48
    stream: int = 0
    source: tuple["Population", Recoding] | None = None

    @property
    def is_sampled(self) -> bool:
        """Whether there are more people than the file holds."""
        return self.size > self.fit.table.sample_size

    @property
    def ratio(self) -> float:
        """The people left out of the sample for each one in it."""
        return (self.size - self.fit.table.sample_size) / self.fit.table.sample_size

    @property
    def draws(self) -> int:
        """How many draws there are."""
        affordable = max(_CELL_DRAWS // len(self.fit.table.counts), _FEWEST_DRAWS)
        return min(self.most_draws, affordable) if self.is_sampled else 1

    @property
    def share(self) -> float:
        """The share of the unsampled people that each draw simulates."""
        unsampled = self.size - self.fit.table.sample_size
        people = min(max(_SHARE * unsampled, _PEOPLE_A_DRAW), _MOST_PEOPLE_A_DRAW)
        return people / max(unsampled, people)

    def recoded(self, recoding: Recoding) -> Self:
        """The same people under coarser keys."""
        return replace(self, source=(self, recoding))

    def generator(self) -> np.random.Generator:
        """The random numbers of this stream."""
        return np.random.default_rng([self.random_seed, self.stream])

    def counts(self, patterns: Ints) -> Iterator[Counts]:
        """The counts of the people who match each pattern, a block of patterns at a time."""
        rng, step = self.generator(), _VALUES_AT_ONCE // max(3 * self.draws, 400)
        for start in range(0, max(len(patterns), 1), step):
            yield self._counts(patterns[start : start + step], rng)

    def risk(self, patterns: Ints, threshold: float) -> tuple[Floats, Floats]:
        """P(F < threshold) and E[F] for each pattern."""
        distinct, position = group(patterns)
        rng, step = self.generator(), _VALUES_AT_ONCE // (3 * self.draws)
        found = np.empty((2, len(distinct)))
        for start in range(0, len(distinct), step):
            counts = self._counts(distinct[start : start + step], rng)
            found[:, start : start + step] = counts.p_below(threshold), counts.mean
        return found[0, position], found[1, position]

    def expected(self) -> tuple[Ints, Floats, Floats]:
        """Every cell that anyone is in, with its mean sampled and unsampled people."""
        amounts, draws = self._people.amounts, self.draws
        sampled = amounts[:, : -2 * draws].mean(axis=1)
        unsampled = amounts[:, -2 * draws :] @ np.repeat([1, 1 / self.share], draws) / draws
        return self._people.codes.astype(np.int64), sampled, unsampled

    def draw_unsampled(self, draw: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """The codes and counts of a `share` of the people in the empty cells. Cells may repeat."""
        table = self.fit.table
        most = float(unsampled_ratio(table, self.size, table.codes).max())
        if not most:
            return table.codes[:0], table.counts[:0]
        codes, counts = self.fit.replicate(draw, rng, unsampled=most * self.share)
        empty = table.find(codes) < 0
        codes, counts = codes[empty], counts[empty]
        if weights_vary(table):
            kept = unsampled_ratio(table, self.size, codes) / most
            counts = rng.binomial(counts, kept.clip(0, 1))
        return codes, counts

    def _counts(self, patterns: Ints, rng: np.random.Generator) -> Counts:
        totals = self._people.totals(patterns)
        sampled, rate, simulated = np.split(totals, [-2 * self.draws, -self.draws], axis=1)
        if self.share < 1:
            # The margin's rate is a gamma, fitted by moments over the draws and updated by each.
            mean = simulated.mean(axis=1, keepdims=True)
            pairs = (simulated * (simulated - 1)).sum(axis=1, keepdims=True)
            spread = (pairs + 2 * _PRIOR_PAIRS) / (self.draws * mean**2 + _PRIOR_PAIRS) - 1
            shape = 1 / spread.clip(1e-3)
            rest = rng.standard_gamma(shape + simulated) * (mean / (shape + mean))
            rate = rate + rest * (1 / self.share - 1)
        return Counts(sampled.min(axis=1).round(), (sampled + simulated).round(), rate)

    @cached_property
    def _people(self) -> Matcher:
        """Its columns are the sampled people, then each draw's rates, then its simulated people."""
        if self.source is not None:
            return self.source[0]._people.recoded(self.source[1])
        table, rng = self.fit.table, self.generator()
        patterns = table.patterns(table.codes, self.wildcard)
        if not self.is_sampled:
            return Matcher.of(patterns, table.counts[:, None] * np.array([1, 0, 0]))

        whole = ~(patterns == ANY).any(axis=1)
        draws = self.fit.some_draws(2 * self.draws, repeat=True)[self.stream :: 2]
        chunks = Cells.of(table, self.size).chunks(len(draws))
        shares = [c.ratio[:, None] * self.fit.cell_probabilities(c, draws, rng) for c in chunks]
        rates = table.sample_size * np.vstack(shares)

        def simulate(task: tuple[int, np.random.Generator]) -> tuple[Ints, Ints]:
            number, own = task
            codes, counts = self.draw_unsampled(int(draws[number]), own)
            # People with a missing key are simulated too, so that each can be given a level.
            codes = np.vstack([narrow(codes), narrow(table.codes[~whole])])
            counts = np.append(counts, own.poisson(self.share * rates[~whole, number]))
            return codes[counts > 0], counts[counts > 0]

        simulated = in_threads(simulate, enumerate(rng.spawn(len(draws))))
        # A sampled record with a missing key is given a level anew in each draw.
        sample = [(narrow(table.codes), table.counts)] * (1 if whole.all() else len(draws))
        blocks = [_stacked(sample), (table.codes[whole], rates[whole]), _stacked(simulated)]
        codes = np.vstack([narrow(block[0]) for block in blocks])
        amounts = sparse.block_diag([sparse.coo_array(block[1]) for block in blocks], "csr")
        if whole.all():
            return Matcher.of(codes, amounts)

        # Only the unsampled lend levels: a rare sampled record would attract look-alikes.
        worth = amounts @ np.repeat([0, 1, 1 / self.share], len(draws))
        codes, amounts = filled(table.patterns(codes), amounts, worth, rng)
        # A key that got no level goes back to its missing one, which only a blank matches.
        missing = narrow(np.array([key.missing for key in table.key_list]))
        return Matcher.of(np.where(codes == ANY, missing, codes), amounts)


def _stacked(draws: list[tuple[Ints, Ints]]) -> tuple[Ints, sparse.coo_array]:
    """The cells of several draws, and each one's count in the column of its draw."""
    codes, counts = map(np.concatenate, zip(*draws, strict=True))
    draw = np.repeat(np.arange(len(draws)), [len(own) for _, own in draws])
    places = np.arange(len(codes)), draw
    return codes, sparse.coo_array((counts, places), (len(codes), len(draws)))
