"""Where each factor of a log-linear model is kept, and which cells it multiplies."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.tables.data.cells import Region, every_cell, inside
from rarecast.models.tables.data.resolution import Term, position_in, resolutions, size_of
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.loglinear import faces as loglinear_faces
from rarecast.models.tables.loglinear.faces import FACES, Face

MAX_DENSE_CELLS = 50_000_000
MAX_FACTORS = 1_000_000
MAX_TERMS = 2_000
# Terms times the cells of their faces, which is the arithmetic of one sweep.
MAX_SWEEP_VALUES = 500_000_000


class Links(NamedTuple):
    """Each term's ties to the terms that are one step coarser, finest children first.

    Link i joins the terms `child[i]` and `parent[i]`. For each of the child's factors in turn,
    `above[first[i] : first[i + 1]]` is the position within the parent of the factor that covers it.
    """

    child: Ints
    parent: Ints
    first: Ints
    above: Ints


class Design:
    """The terms that a set of generators implies, with their factors laid end to end.

    Attributes
    ----------
    terms
        Every subset of a generator, at every resolution. The first is the empty term.
    groups
        The group of each key, which sets the faces and the order of a term's keys.
    start
        Term j's factors are `start[j]` up to `start[j + 1]`, in C order over its bins.
    """

    def __init__(
        self,
        table: Table,
        generators: Sequence[Sequence[int]],
        *,
        smooth: bool,
        groups: Sequence[int] | None = None,
    ) -> None:
        self.table = table
        ladders = resolutions(table, smooth=smooth)
        sets = [[key for key in keys if ladders[key]] for keys in generators]
        for keys in sets:
            refuse_past(MAX_TERMS, math.prod(len(ladders[key]) + 1 for key in keys), "terms")
        self._zeros = [
            [key for key, mask in enumerate(region) if not mask.all()]
            for region in table.structural
        ]
        together = [*sets, *self._zeros]
        self.groups = np.array(groups or loglinear_faces.split_keys(table.shape, together))
        # The table of each group, in which the other groups' keys have one level.
        self._shapes = [np.where(self.groups == g, table.shape, 1).tolist() for g in range(3)]

        terms: dict[Term, None] = {(): None}
        for keys in sets:
            ordered = sorted(keys, key=lambda key: (self.groups[key], key))
            for choice in product(*([None, *ladders[key][::-1]] for key in ordered)):
                terms[tuple(part for part in choice if part is not None)] = None
        refuse_past(MAX_TERMS, len(terms), "terms")
        self.terms = sorted(terms, key=lambda term: (len(term), -sum(part.rank for part in term)))
        self.start = np.cumsum([0, *map(size_of, self.terms)])
        self.size = int(self.start[-1])
        refuse_past(MAX_FACTORS, self.size, "factors")
        self._face_of = [self._smallest_face([part.key for part in term]) for term in self.terms]
        self.sweep_values = sum(math.prod(self._face_shape(face)) for face in self._face_of)
        refuse_past(MAX_SWEEP_VALUES, self.sweep_values, "values to scale in a sweep")

    @cached_property
    def term_of(self) -> Ints:
        """The term of each factor."""
        return np.repeat(np.arange(len(self.terms)), np.diff(self.start))

    def term_names(self) -> list[str]:
        """Such as "sex x age in 9 bins"."""
        return [" x ".join(p.name(self.table) for p in term) or "baseline" for term in self.terms]

    def factor_names(self) -> list[str]:
        """Such as "sex=Male, age=17..19"."""
        return [
            ", ".join(labels) or "baseline"
            for term in self.terms
            for labels in product(*(part.labels(self.table) for part in term))
        ]

    def positions(self, codes: Ints) -> Ints:
        """The factor of each term that multiplies each cell, shape (cells, terms)."""
        within = np.stack([position_in(term, codes) for term in self.terms], axis=1)
        return np.asarray(within + self.start[:-1])

    def matrix(self, codes: Ints) -> sparse.csr_array:
        """The matrix that takes log factors to the cells' log rates, shape (cells, factors)."""
        columns = self.positions(codes).ravel()
        rows = np.arange(0, len(columns) + 1, len(self.terms))
        return sparse.csr_array((np.ones(len(columns)), columns, rows), (len(codes), self.size))

    @cached_property
    def observed(self) -> Floats:
        """The records in the cells that each factor multiplies."""
        return np.asarray(self.matrix(self.table.codes).T @ self.table.counts)

    def levels_under(self, term: int) -> Ints:
        """The codes of the lowest cell under each of a term's factors, shape (factors, keys)."""
        parts = self.terms[term]
        codes = np.zeros((size_of(parts), len(self.table.keys)), dtype=np.int64)
        for part, bins in zip(parts, np.indices([part.size for part in parts]), strict=True):
            codes[:, part.key] = part.first_level[bins.ravel()]
        return codes

    @cached_property
    def links(self) -> Links:
        """Ties along which a term's factors can be traded against a coarser term's."""
        number = {term: j for j, term in enumerate(self.terms)}
        pairs, above = [], []
        for j, term in reversed(list(enumerate(self.terms))):
            for i, part in enumerate(term):
                parent = (*term[:i], *([part.coarser] if part.coarser else []), *term[i + 1 :])
                pairs.append((j, number[parent]))
                above.append(position_in(parent, self.levels_under(j)))
        child, parents = np.array(pairs, dtype=np.int64).reshape(-1, 2).T.copy()
        first = np.cumsum([0, *map(len, above)])
        return Links(child, parents, first, np.concatenate([child[:0], *above]))

    @cached_property
    def faces(self) -> list[Face]:
        """The terms of each face, and its structural zeros."""
        codes, faces = self._group_codes, []
        for face, groups in enumerate(FACES):
            terms = np.flatnonzero(np.equal(self._face_of, face))
            shape = np.empty((len(terms), 2), dtype=np.int64)
            places = [np.empty((len(terms), len(codes[g])), dtype=np.int64) for g in groups]
            for (i, term), (axis, group) in product(enumerate(terms), enumerate(groups)):
                side = tuple(part for part in self.terms[term] if self.groups[part.key] == group)
                shape[i, axis] = size_of(side)
                places[axis][i] = position_in(side, codes[group])
            possible = np.ones(self._face_shape(face))
            for region, keys in zip(self.table.structural, self._zeros, strict=True):
                if self._smallest_face(keys) == face:
                    possible[np.ix_(*(self._within(region, group) for group in groups))] = 0
            faces.append(Face(terms, self.start[terms], shape, places[0], places[1], possible))
        return faces

    def face_values(self, factor: Floats) -> list[Floats]:
        """The three matrices whose product is the table."""
        values = [face.possible.copy() for face in self.faces]
        for face, own in zip(self.faces, values, strict=True):
            loglinear_faces.multiply_all(face, own, factor, np.empty_like(own))
        return values

    def margins(self, factor: Floats) -> Floats:
        """The sum of the table over the cells that each factor multiplies."""
        values, sums = self.face_values(factor), np.empty(self.size)
        for f, face in enumerate(self.faces):
            others = loglinear_faces.summed_out(values, f)
            loglinear_faces.all_margins(face, values[f], others, np.empty_like(others), sums)
        return sums

    def places_on_faces(self, codes: Ints) -> list[Ints]:
        """The flat position of each cell on each face."""
        # Clipping takes the keys of the other groups to their one level.
        places = [np.asarray(np.ravel_multi_index(codes.T, s, "clip")) for s in self._shapes]
        return [places[r] * math.prod(self._shapes[c]) + places[c] for r, c in FACES]

    def draw_cells(self, factor: Floats, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """The codes and counts of a multinomial sample from the table."""
        places, counts = loglinear_faces.draw_cells(self.face_values(factor), size, rng)
        a, b, c = (codes[own] for codes, own in zip(self._group_codes, places, strict=True))
        return a + b + c, counts

    @cached_property
    def _group_codes(self) -> list[Ints]:
        """Every combination of each group's keys, the other keys being at level 0."""
        return [every_cell(shape) for shape in self._shapes]

    def _within(self, region: Region, group: int) -> Bools:
        """Which combinations of a group's keys the region covers."""
        masks = (mask | (own != group) for mask, own in zip(region, self.groups, strict=True))
        return inside(tuple(masks), self._group_codes[group])

    def _face_shape(self, face: int) -> tuple[int, ...]:
        return tuple(math.prod(self._shapes[group]) for group in FACES[face])

    def _smallest_face(self, keys: Sequence[int]) -> int:
        holding = [face for face in range(3) if set(self.groups[list(keys)]) <= set(FACES[face])]
        return min(holding, key=lambda face: math.prod(self._face_shape(face)))


def refuse_past(limit: int, amount: int, what: str) -> None:
    """Raise if a log-linear model needs more of something than it may have."""
    if amount > limit:
        raise InputError(
            f"This log-linear model has {amount:,} {what}, and the limit is {limit:,}. "
            "Use fewer terms, drop or bin a key, or fit Stack or Network, which take any table."
        )
