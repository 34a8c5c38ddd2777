"""Fitting a random half of the records, to weigh models and check them on the other half."""

import math
from collections.abc import Sequence

import numpy as np

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.samplers.chains import in_threads
from rarecast.inference.tables.population.remainder import Cells
from rarecast.inference.tables.rates.fit import member_class
from rarecast.inference.tables.rates.member import Member
from rarecast.inference.tables.samplers.chains import Run
from rarecast.models.arrays import Floats
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.model import RateModel

_FEWEST_RECORDS, _FEWEST_UNIQUES = 10, 10
_DRAWS = 60
_MOST_Z = 3.0
# In a large file any model is off by three standard errors, so a miss must also be of some size.
_NEGLIGIBLE_ERROR = 0.05
_EM_STEPS = 500
_LEAST_WEIGHT = 0.03


class HalfSample:
    """Short fits of some models to one half of their table."""

    def __init__(self, models: Sequence[RateModel], rng: np.random.Generator) -> None:
        table = models[0].table
        self._table, self._rng = table, rng
        self._models = len(models)
        self._seen = rng.binomial(table.counts, 0.5)
        self._held_out = table.counts - self._seen
        self._members: list[Member] = []
        if min(self._seen.sum(), self._held_out.sum()) >= _FEWEST_RECORDS:
            half = Table(table.key_list, table.codes, self._seen, None, table.structural).merged()
            # A network learns its structure anew, since the whole table's saw the held-out rows.
            halved = [model.on_table(half) for model in models]
            self._members = in_threads(_fit, zip(halved, rng.spawn(len(models)), strict=True))

    def stacking_weights(self) -> Floats:
        """The mixture with the best log score on the held-out rows (Yao et al., 2018), by EM.

        One imaginary row for each model keeps a small sample's weights from the extremes. Those
        that are still too small to matter become 0.
        """
        weights = np.full(self._models, 1 / self._models)
        if not self._members:
            return weights
        scored = self._held_out > 0
        rows = self._held_out[scored]
        cells = Cells(self._table.codes[scored], self._seen[scored], np.ones(len(rows)))
        scores = np.stack(
            in_threads(lambda m: m.log_predictive(cells, leave_one_out=False), self._members)
        )
        chances = np.exp(scores - scores.max(0))
        for _ in range(_EM_STEPS):
            credit = weights * (chances @ (rows / (weights @ chances))) + 1
            weights = credit / credit.sum()
        weights[weights < _LEAST_WEIGHT] = 0
        return np.asarray(weights / weights.sum())

    def check(self, weights: Floats) -> Check:
        """Count the half's uniques that gain no row in the other half, against the prediction.

        This is the estimate of population uniques, made where the answer is known.
        """
        unique = self._seen == 1
        if not self._members or unique.sum() < _FEWEST_UNIQUES:
            reason = "Half of the sample has too few uniques to test."
            return Check("half_sample", "skipped", reason)
        observed, rows = np.count_nonzero(self._held_out[unique] == 0), self._held_out.sum()

        def moments(work: tuple[int, np.random.Generator]) -> Floats:
            """The mean of that count under one model, and the mean of its square."""
            member, sums = self._members[work[0]], np.zeros(2)
            for draw in range(member.count):
                shares = member.occupied_shares(draw, work[1])[member.table.counts == 1]
                alone = np.exp(-rows * shares)
                sums += alone.sum(), alone.sum() ** 2 + alone @ (1 - alone)
            return sums / member.count

        used = np.flatnonzero(weights)
        each = in_threads(moments, zip(used.tolist(), self._rng.spawn(len(used)), strict=True))
        mean, square = weights[used] @ each
        z = (observed - mean) / math.sqrt(max(square - mean**2, 1.0))
        return Check.judge(
            "half_sample",
            ok=bool(abs(z) <= _MOST_Z or abs(observed - mean) <= _NEGLIGIBLE_ERROR * observed),
            finding=f"Fitted to half of the records, the model expects {mean:,.0f} of that half's "
            f"{unique.sum():,} uniques to stay unique in the whole, and {observed:,} do "
            f"(z = {z:+.1f}).",
            advice=f"It probably {'under' if z > 0 else 'over'}states the number of population "
            "uniques. Try Stack with clumps if this is another model, or coarser keys.",
        )


def _fit(work: tuple[RateModel, np.random.Generator]) -> Member:
    model, rng = work
    idata = Run(model, 1, rng).start(_DRAWS, _DRAWS, None).idata(whole=False)
    return member_class(model)(model, idata)
