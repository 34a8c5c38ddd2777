"""Bayesian iterative proportional fitting: a Gibbs sampler for `LogLinear`.

Classical IPF scales the table until one margin matches the observed counts, then turns to the
next. The Bayesian version scales it to a random margin instead (Gelman et al., Bayesian Data
Analysis). A factor multiplies the rates of the cells under it, so given all the others

    factor ~ Gamma(k + the count of those cells, k + their exposure),

where the exposure is what their rates would add up to if the factor were 1. Under a flattening
constant k is 0, and the constant is added to the count and the exposure of every cell.

Two more moves make it mix. Each k is drawn with its factors summed out. And since the data fix
only products of factors, a factor is traded against the finer ones under it.
"""

import math
from typing import override

import numpy as np
import xarray as xr

from rarecast.inference.samplers.chains import as_tree
from rarecast.inference.tables.samplers.random_steps import adapted
from rarecast.inference.tables.samplers.rate_sampler import RateSampler
from rarecast.models.arrays import Array, Floats, Ints, kernel
from rarecast.models.tables import variates
from rarecast.models.tables.clumps.model import log_rising
from rarecast.models.tables.loglinear.coefficients import along_links, pass_up
from rarecast.models.tables.loglinear.design import Links
from rarecast.models.tables.loglinear.faces import Face, margin, multiply, summed_out
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.variates import INNER, LEAN, Stream, stream_of

# An empty margin under a tiny prior draws factors that floating point cannot hold.
SMALLEST_FACTOR, LARGEST_FACTOR = 1e-25, 1e25
_MOST_FACTORS_IN_DOUBLE_PRECISION = 500


class BayesianIPF(RateSampler):
    """One chain of a log-linear model."""

    def __init__(self, model: LogLinear, rng: np.random.Generator) -> None:
        design, table = model.design, model.table
        self._model, self._design, self._rng = model, design, rng
        scaling = design.sweep_values + len(design.terms) * len(table.counts) * 4 + table.size / 2
        self.cost = 2e-7 * design.size + 4e-10 * scaling
        self._places = design.places_on_faces(table.codes)
        self._positions = design.positions(table.codes).astype(np.int32)
        self._steps = np.ones(len(design.terms))
        self._counts, self._room = table.counts, np.empty((2, design.size))
        self._margins = design.observed.copy()
        self._weights = along_links(design, self._margins + model.prior_counts)

        self._k = np.zeros(len(design.terms))
        if model.alpha is None:
            self._k = np.exp(rng.normal(model.log_shrinkage[0], 1, len(design.terms)))
            self._k[0] = 1.0

        # From independent keys, lest an interaction start by soaking up a main effect.
        self._factor = np.ones(design.size)
        for j, term in enumerate(design.terms):
            if len(term) == 1 and term[0].rank == 0:
                own = slice(design.start[j], design.start[j + 1])
                self._factor[own] = (self._margins[own] + 0.5) / (self._margins[own] + 0.5).mean()
        values = design.face_values(self._factor)
        self._read_rates(values, float(np.vdot(values[0], summed_out(values, 0))))

    @override
    def sweep(self, counts: Ints, exposure: float, gain: float) -> None:
        model, design, factor = self._model, self._design, self._factor
        stream = stream_of(self._rng)
        if counts is not self._counts:
            # Most cells' counts are as in the last sweep.
            changed = np.flatnonzero(counts != self._counts)
            change = (counts - self._counts)[changed].repeat(len(design.terms))
            np.add.at(self._margins, self._positions[changed].ravel(), change.astype(float))
            self._counts = counts
        if model.alpha is None:
            _trade(design.links, design.start, factor, self._k, self._room, stream)
        else:
            # No prior holds the factors in place, so they are kept from drifting out of range.
            log_factor = np.log(factor)
            pass_up(design, log_factor, self._weights)
            factor[:] = np.exp(log_factor).clip(SMALLEST_FACTOR, LARGEST_FACTOR)

        margins = self._margins + model.prior_counts
        per_cell = exposure * model.unit + (model.alpha or 0.0)
        values = design.face_values(factor)
        for f, face in enumerate(design.faces):
            if len(face.terms):
                others = per_cell * summed_out(values, f)
                learning = self._k, self._steps, model.log_shrinkage, gain
                room = np.empty_like(others), self._room[0]
                _scale_margins(face, values[f], others, margins, factor, *learning, *room, stream)
                total = float(np.vdot(values[f], others)) / per_cell
        self._read_rates(values, total)

    @override
    def scale_prior(self) -> tuple[float, float]:
        alpha = self._model.alpha
        if alpha is None:
            return 1.0, self._factor[0]
        return alpha * self._model.table.size, alpha * self.total / self._model.unit

    @override
    def scale(self, u: float) -> None:
        self._factor[0] *= u
        super().scale(u)

    @override
    def state(self) -> dict[str, Array]:
        if self._k[1:].any():
            return {"log_shrinkage": np.log(self._k[1:]), "factor": self._factor.copy()}
        return {"factor": self._factor.copy()}

    @override
    def values_per_draw(self, whole: bool) -> int:
        return self._design.size

    @override
    def gather(self, draws: dict[str, Array], whole: bool, rng: np.random.Generator) -> xr.DataTree:
        model, name, factor = self._model, "factor", draws.pop("factor")
        if model.alpha is not None:
            name, logs = "coefficient", np.log(factor.reshape(-1, factor.shape[2]).T)
            factor = model.coefficients.from_log_factors(logs).T.reshape(*factor.shape[:2], -1)
        if model.design.size > _MOST_FACTORS_IN_DOUBLE_PRECISION:
            factor = factor.astype(np.float32)
        dims = {name: ["effect"], "log_shrinkage": ["term"]}
        return as_tree(draws | {name: factor}, dims=dims, coords=model.coords())

    def _read_rates(self, values: list[Floats], total: float) -> None:
        x, y, z = (face.take(places) for face, places in zip(values, self._places, strict=True))
        self.rates = self._model.unit * x * y * z
        self.total = self._model.unit * total


@kernel(**LEAN)
def _scale_margins(
    face: Face,
    values: Floats,
    others: Floats,
    margins: Floats,
    factor: Floats,
    k: Floats,
    steps: Floats,
    prior: tuple[float, float],
    gain: float,
    by_row: Floats,
    sums: Floats,
    stream: Stream,
) -> None:
    """Redraw each term of one face. The table, summed onto the face, is `values * others`."""
    for i in range(len(face.terms)):
        term, start, size = face.terms[i], face.start[i], face.shape[i, 0] * face.shape[i, 1]
        own, count, exposure = factor[start : start + size], margins[start:], sums[:size]
        margin(face, i, values, others, by_row, exposure)
        for cell in range(len(own)):
            exposure[cell] /= own[cell]

        if term > 0 and k[term] > 0:
            proposed = k[term] * math.exp(steps[term] * variates.normal(stream))
            log_ratio = _log_density_of_k(proposed, count, exposure, prior)
            log_ratio -= _log_density_of_k(k[term], count, exposure, prior)
            moved = log_ratio > -variates.exponential(stream)
            k[term] = proposed if moved else k[term]
            steps[term] = adapted(steps[term], moved, gain)

        for cell in range(len(own)):
            drawn = own[cell]
            # With no prior and no exposure, as at a structural zero, a factor has no meaning.
            if k[term] + exposure[cell] > 0:
                drawn = variates.gamma(stream, k[term] + count[cell]) / (k[term] + exposure[cell])
                drawn = min(max(drawn, SMALLEST_FACTOR), LARGEST_FACTOR)
            exposure[cell], own[cell] = drawn / own[cell], drawn
        multiply(face, i, values, exposure, by_row)  # by now, the new factors over the old


@kernel(**INNER)
def _log_density_of_k(
    k: float, count: Floats, exposure: Floats, prior: tuple[float, float]
) -> float:
    """The posterior of log k with the term's factors summed out: negative binomial counts."""
    log_k = math.log(k)
    total = -0.5 * (log_k - prior[0]) * (log_k - prior[0]) / (prior[1] * prior[1])
    # Most margins are empty, so they share one logarithm: `excess` is a product less 1.
    excess = 0.0
    for cell in range(len(exposure)):
        odds = exposure[cell] / k
        if count[cell] == 0 and excess < 1e100:
            excess += odds + excess * odds
            continue
        total -= (k + count[cell]) * math.log1p(odds)
        if count[cell] > 1:
            total += log_rising(k, count[cell]) - count[cell] * log_k
    return total - k * math.log1p(excess)


@kernel(**LEAN)
def _trade(
    links: Links, start: Ints, factor: Floats, k: Floats, room: Floats, stream: Stream
) -> None:
    """Multiply a factor by u and the finer ones under it by 1 / u.

    No rate changes, so only the prior judges the move. Its log is p log u - a u - b / u.
    """
    for link in range(len(links.child)):
        child, parent = links.child[link], links.parent[link]
        children = factor[start[child] : start[child + 1]]
        parents = factor[start[parent] : start[parent + 1]]
        above = links.above[links.first[link] : links.first[link + 1]]
        power, below = room[0], room[1]
        for cell in range(len(parents)):
            power[cell], below[cell] = k[parent], 0.0
        for cell in range(len(children)):
            power[above[cell]] -= k[child]
            below[above[cell]] += k[child] * children[cell]
        for cell in range(len(parents)):
            p, a, b = power[cell], k[parent] * parents[cell], below[cell]
            # The curvature at the mode, which the move leaves as it is, so the step is symmetric.
            curvature = math.sqrt(p * p + 4 * a * b)
            log_u = 2.4 / math.sqrt(curvature + 0.1) * variates.normal(stream)
            u = math.exp(log_u)
            if not p * log_u - a * (u - 1) - b * (1 / u - 1) > -variates.exponential(stream):
                u = 1.0
            parents[cell], below[cell] = u * parents[cell], 1 / u
        for cell in range(len(children)):
            children[cell] *= below[above[cell]]
