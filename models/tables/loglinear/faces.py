"""Margins of a log-linear table that is never laid out whole.

The keys are dealt into three groups so that no term touches all three. The table of rates is then
a product of three matrices, its faces:

    rate[a, b, c] = X[a, b] * Y[a, c] * Z[b, c]

and summing a group out is one matrix product. A term's margin is a margin of the face that holds
it. Any two-way model splits so. Where the terms allow no such split, the third group is empty.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from rarecast.models.arrays import Floats, Ints, kernel
from rarecast.models.tables.variates import INNER, LEAN, deal

# The groups that index the rows and the columns of each face.
FACES = ((0, 1), (0, 2), (1, 2))
_MOST_SPLITS_TRIED = 3**9


class Face(NamedTuple):
    """The terms that live on one face.

    The i-th of them is number `terms[i]`. Its factors are a matrix of shape `shape[i]`, stored
    from `start[i]` on, and the face's cell (r, c) lies in its entry (`row[i, r]`, `column[i, c]`).
    `possible` is 0 at the face's structural zeros and 1 elsewhere.
    """

    terms: Ints
    start: Ints
    shape: Ints
    row: Ints
    column: Ints
    possible: Floats


def split_keys(shape: Sequence[int], together: Sequence[Sequence[int]]) -> Ints:
    """The group of each key, such that no set in `together` spans three and the faces are small."""
    varying = np.flatnonzero(np.array(shape) > 1)
    if 3 ** len(varying) <= _MOST_SPLITS_TRIED:
        tried = np.array(list(product(range(3), repeat=len(varying))))
    else:
        tried = np.random.default_rng(0).integers(3, size=(_MOST_SPLITS_TRIED, len(varying)))
    splits = np.zeros((2 * len(tried), len(shape)), dtype=np.int64)
    splits[:, varying] = np.vstack([tried, tried % 2])
    for keys in {tuple(keys) for keys in together if len(keys) > 2}:
        splits = splits[np.bitwise_or.reduce(1 << splits[:, keys], axis=1) != 0b111]
    sizes = [np.where(splits == group, shape, 1).prod(1, dtype=float) for group in range(3)]
    area = np.sum([sizes[rows] * sizes[columns] for rows, columns in FACES], axis=0)
    # Of equal areas, the split with the longest rows, along which the kernels vectorise.
    return np.asarray(splits[np.lexsort((-sizes[1], sizes[0], area))[0]])


def summed_out(faces: Sequence[Floats], face: int) -> Floats:
    """The product of the other two faces, summed over the group that this one lacks."""
    x, y, z = faces
    return y @ z.T if face == 0 else x @ z if face == 1 else x.T @ y


def draw_cells(faces: Sequence[Floats], size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """A multinomial sample: its positions in each group, shape (groups, cells), and its counts."""
    x, y, z = faces
    marginal = (x * summed_out(faces, 0)).ravel()
    _, pairs, counts = deal(np.array([size]), np.zeros(1, dtype=np.int64), marginal[None], rng)
    a, b = np.unravel_index(pairs, x.shape)
    pair, c, counts = deal(counts, np.arange(len(counts)), y[a] * z[b], rng)
    return np.stack([a[pair], b[pair], c]), counts


@kernel(**INNER, fastmath=True)
def margin(
    face: Face, i: int, values: Floats, weights: Floats, by_row: Floats, sums: Floats
) -> None:
    """Put the i-th term's margin of `values * weights` in `sums`. `by_row` is room to work in."""
    height, width = face.shape[i, 0], face.shape[i, 1]
    row, column = face.row[i], face.column[i]
    for r in range(height):
        for c in range(len(column)):
            by_row[r, c] = sums[r * width + column[c]] = 0.0
    for r in range(len(row)):
        into = np.uint64(row[r])
        for c in range(len(column)):
            by_row[into, c] += values[r, c] * weights[r, c]
    for r in range(height):
        for c in range(len(column)):
            sums[r * width + column[c]] += by_row[r, c]


@kernel(**INNER, fastmath=True)
def multiply(face: Face, i: int, values: Floats, by: Floats, by_row: Floats) -> None:
    """Multiply `values` by one number for each cell of the i-th term's margin."""
    height, width = face.shape[i, 0], face.shape[i, 1]
    row, column = face.row[i], face.column[i]
    for r in range(height):
        for c in range(len(column)):
            by_row[r, c] = by[r * width + column[c]]
    for r in range(len(row)):
        source = np.uint64(row[r])
        for c in range(len(column)):
            values[r, c] *= by_row[source, c]


@kernel(**LEAN)
def all_margins(face: Face, values: Floats, weights: Floats, by_row: Floats, sums: Floats) -> None:
    """`margin` of each of the face's terms, laid out as the factors are."""
    for i in range(len(face.terms)):
        margin(face, i, values, weights, by_row, sums[face.start[i] :])


@kernel(**LEAN)
def multiply_all(face: Face, values: Floats, factor: Floats, by_row: Floats) -> None:
    """`multiply` by the factors of each of the face's terms."""
    for i in range(len(face.terms)):
        multiply(face, i, values, factor[face.start[i] :], by_row)
