"""Draws of the members of the population that the sample left out."""

import numpy as np

from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population.weights import unsampled_ratio, weights_vary
from rarecast.models.arrays import Ints


def draw_unsampled(
    fit: TableFit, population: float, draw: int, rng: np.random.Generator, fraction: float = 1.0
) -> tuple[Ints, Ints]:
    """The codes and counts of the members who fall in the sample's empty cells. Cells may repeat.

    Together with the occupied cells' `cell_probabilities` at the same draw, they give the count
    of any margin of the population. Each member is kept with probability `fraction`.
    """
    table = fit.table
    most = float(unsampled_ratio(table, population, table.codes).max())
    if not most * fraction:
        return table.codes[:0], table.counts[:0]
    codes, counts = fit.replicate(draw, rng, unsampled=most * fraction)
    empty = table.find(codes) < 0
    codes, counts = codes[empty], counts[empty]
    if weights_vary(table):
        counts = rng.binomial(counts, (unsampled_ratio(table, population, codes) / most).clip(0, 1))
    return codes[counts > 0], counts[counts > 0]
