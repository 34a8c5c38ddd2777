"""Giving levels to missing keys in a simulated population, where they stand for unknown ones."""

import numpy as np
from scipy import sparse

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.cells import group
from rarecast.models.tables.data.keys import ANY

_MOST_FILLINGS = 32


def filled(
    codes: Ints, amounts: sparse.csr_array, weight: Floats, rng: np.random.Generator
) -> tuple[Ints, sparse.csr_array]:
    """Give each missing key the level of a random person, of any draw, who agrees on the others.

    This is right if keys are missing at random. People lend their level in proportion to `weight`.
    Where nobody agrees, the key stays `ANY`. A cell is split, so that its people get their levels
    apart. Returns the new cells and their amounts.
    """
    parts = np.where((codes == ANY).any(axis=1), amounts.sum(axis=1).clip(1, _MOST_FILLINGS), 1)
    parts = parts.astype(np.int64)
    row = np.repeat(np.arange(len(codes)), parts)
    codes, weight = codes[row], (weight / parts)[row]
    for key in np.flatnonzero((codes == ANY).any(axis=0)):
        alike, lacks = group(np.delete(codes, key, axis=1))[1], codes[:, key] == ANY
        order = np.argsort(alike, kind="stable")
        reach = np.cumsum((weight * ~lacks)[order])
        offered = np.bincount(alike, weight * ~lacks)
        takers = np.flatnonzero(lacks & (offered[alike] > 1e-3))
        own = alike[takers]
        point = offered.cumsum()[own] - offered[own] * rng.uniform(1e-3, 1 - 1e-3, len(takers))
        codes[takers, key] = codes[order[np.searchsorted(reach, point)], key]
    return codes, sparse.diags_array(1 / parts[row]) @ amounts[row]
