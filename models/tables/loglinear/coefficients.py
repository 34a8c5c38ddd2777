"""Identified coefficients of a log-linear model, and iterative proportional fitting on its cells.

Many sets of factors give the same rates. A prior on the factors tells them apart, but the
flattening prior is one on the rates, so there the parameters are treatment contrasts.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.cells import every_cell
from rarecast.models.tables.loglinear.design import Design, refuse_past

# For what lists every cell: the PyMC graph, maximum likelihood and the search for aliases.
MAX_LISTED_VALUES = 50_000_000
MAX_COEFFICIENTS_TO_ALIAS = 6_000


def possible_cells(design: Design) -> Ints:
    """The codes of every cell that is not a structural zero, in lexical order."""
    table = design.table
    values = int(np.prod(table.shape)) * len(design.terms)
    refuse_past(MAX_LISTED_VALUES, values, "cells times terms to list one by one")
    codes = every_cell(table.shape)
    return codes[~table.impossible(codes)]


def pass_up(design: Design, log_factor: Floats, weights: Floats) -> None:
    """Move each term's weighted mean into the coarser terms, which changes no rate.

    `log_factor` has the factors on its first axis. `weights` runs alongside `design.links.above`.
    """
    links, start = design.links, design.start
    for link, (j, k) in enumerate(zip(links.child, links.parent, strict=True)):
        child, parent = log_factor[start[j] : start[j + 1]], log_factor[start[k] : start[k + 1]]
        span = slice(links.first[link], links.first[link + 1])
        above, weight = links.above[span], weights[span]
        share = weight / np.bincount(above, weight).clip(1e-300)[above]
        mean = np.zeros_like(parent)
        np.add.at(mean, above, (share * child.T).T)
        parent += mean
        child -= mean[above]


def along_links(design: Design, values: Floats) -> Floats:
    """One value for each factor, laid out as `pass_up` takes its weights."""
    spans = (values[design.start[j] : design.start[j + 1]] for j in design.links.child)
    return np.concatenate([values[:0], *spans])


class Coefficients:
    """Treatment contrasts: log factors that are 0 wherever one of their keys is at its first level.

    Structural zeros make some contrasts combinations of others. Those are 0 too, as in R's `glm`.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        is_contrast = (
            np.count_nonzero(design.levels_under(j), axis=1) == len(term)
            for j, term in enumerate(design.terms)
        )
        self._contrasts = np.flatnonzero(np.concatenate(list(is_contrast)))

    @cached_property
    def factors(self) -> Ints:
        """The factor that each coefficient is the log of."""
        return self._contrasts[self._basis[0]] if self._design.table.structural else self._contrasts

    def from_log_factors(self, log_factor: Floats) -> Floats:
        """The coefficients that give the same rates. Factors run along the first axis."""
        links, log_factor = self._design.links, log_factor.copy()
        at_first_level = np.zeros(len(links.above))
        for low, high in zip(links.first[:-1], links.first[1:], strict=True):
            at_first_level[low + np.unique(links.above[low:high], return_index=True)[1]] = 1
        pass_up(self._design, log_factor, at_first_level)
        contrasts = log_factor[self._contrasts]
        return self._basis[1] @ contrasts if self._design.table.structural else contrasts

    def to_log_factors(self, coefficient: Floats) -> Floats:
        """The inverse of `from_log_factors`."""
        log_factor = np.zeros((self._design.size, *coefficient.shape[1:]))
        log_factor[self.factors] = coefficient
        return log_factor

    @cached_property
    def _basis(self) -> tuple[Ints, Floats]:
        """Contrasts that span the rest on the possible cells, and the map from all onto them."""
        from scipy import linalg

        count = len(self._contrasts)
        refuse_past(MAX_COEFFICIENTS_TO_ALIAS, count, "coefficients beside its structural zeros")
        matrix = self._design.matrix(possible_cells(self._design))[:, self._contrasts]
        gram = (matrix.T @ matrix).toarray()
        _, pivots, rank, _ = linalg.lapack.dpstrf(gram, tol=1e-7)
        kept = np.sort(pivots[:rank] - 1)
        return kept, linalg.solve(gram[np.ix_(kept, kept)], gram[kept], assume_a="pos")


def fit_proportionally(
    design: Design, margins: Callable[[], Floats], cycles: int, tolerance: float = 0.0
) -> tuple[Floats, Floats]:
    """Scale a flat table to each term's margin in turn (Deming and Stephan).

    `margins` gives each cycle's targets, one for each factor. It stops early once no margin is off
    by more than `tolerance`. Returns the possible cells' rates and the log factors.
    """
    positions = design.positions(possible_cells(design)) - design.start[:-1]
    rates, log_factor = np.ones(len(positions)), np.zeros(design.size)
    for _ in range(cycles):
        targets, worst = margins(), 0.0
        for position, low, high in zip(positions.T, design.start, design.start[1:], strict=False):
            fitted, target = np.bincount(position, rates, high - low), targets[low:high]
            ratio = np.divide(target, fitted, out=np.ones(high - low), where=fitted > 1e-200)
            rates *= ratio[position]
            log_factor[low:high] += np.log(ratio.clip(1e-300))
            worst = max(worst, np.abs(target - fitted).max())
        if worst <= tolerance:
            break
    return rates, log_factor
