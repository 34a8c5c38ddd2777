"""A fit around draws of cell probabilities, from a model that rarecast knows no more about."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, Unpack, override

import numpy as np
import xarray as xr

from rarecast.inference.tables.fit import Parts, TableFit
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data import cells as cell_sets
from rarecast.models.tables.data.keys import UNSEEN
from rarecast.models.tables.model import TableModel, Undeclared

_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OwnFit(TableFit):
    """Draws of the probabilities of every cell, or of the occupied ones.

    In the second case the empty cells share what is left as Dirichlet(`alpha`), so by default
    evenly. With a finite `alpha`, the draws end with that remainder, as `Dirichlet`'s do.
    """

    family: ClassVar[str] = "own"

    var_name: str = "p"
    alpha: float = math.inf

    @classmethod
    def of(cls, model: TableModel, /, **parts: Unpack[Parts]) -> Self:
        """The fit, once the draws have been found to be probabilities of this table's cells."""
        choose("variable", model.var_name, parts["idata"]["posterior"].data_vars)
        parts["model"] = None if isinstance(model, Undeclared) else model
        fit = cls(var_name=model.var_name, **parts)
        totals = fit._shares.sum(axis=0)
        if not ((fit._shares >= 0).all() and (abs(totals - 1) <= _TOLERANCE).all()):
            raise InputError(
                f"{fit.var_name!r} is not the probabilities of the cells: a draw adds up to "
                f"{totals[np.argmax(abs(totals - 1))]:.4g}, or has a negative value. Normalise it."
            )
        return fit

    @cached_property
    def _shares(self) -> Floats:
        """Shape (cells, draws): every cell in lexical order, or the occupied ones and the rest."""
        table, values = self.table, self.to_xarray()[self.var_name]
        if self.alpha == math.inf and set(values.dims) == {"chain", "draw", *table.keys}:
            values = self._by_label(values).transpose("chain", "draw", *table.keys)
        values = values.transpose("chain", "draw", ...)
        shares = np.asarray(values, dtype=float).reshape(self.draw_count, -1).T
        if self.alpha < math.inf or values.shape[2:] in (table.shape, (math.prod(table.shape),)):
            return shares
        if values.shape[2:] != table.counts.shape:
            raise InputError(
                f"{self.var_name!r} has shape {values.shape[2:]}, but the table has shape "
                f"{table.shape} and {len(table.counts):,} occupied cells. Give it a dimension "
                "named after each key."
            )
        return np.vstack([shares, np.maximum(1 - shares.sum(axis=0), 0)])

    def _by_label(self, values: xr.DataArray) -> xr.DataArray:
        for key in self.table.key_list:
            if key.name in values.coords:
                codes = key.encode(values[key.name].to_pandas().to_frame(key.name))
                # Positions are what PyMC and ArviZ write where no coordinates were given.
                numbered = np.array_equal(values[key.name], np.arange(len(key.levels)))
                if sorted(codes) == list(range(len(key.levels))):
                    values = values.isel({key.name: np.argsort(codes)})
                elif not numbered or (codes != UNSEEN).all():
                    raise InputError(
                        f"The coordinates of {key.name!r} are not the table's levels. Build the "
                        "model from table.levels, or the table with levels=."
                    )
        return values

    @cached_property
    def _is_dense(self) -> bool:
        size = self.to_xarray()[self.var_name].size // self.draw_count
        return self.alpha == math.inf and size == math.prod(self.table.shape)

    @property
    def _empty(self) -> float:
        return float(self.table.size - len(self.table.counts))

    @override
    def cell_probabilities(self, cells: Cells, draws: Ints, rng: np.random.Generator) -> Floats:
        return self._with_spread(cells, draws, rng, met=0)

    @override
    def newcomer_shares(
        self, cells: Cells, draws: Ints, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        # A record is likelier to be met where there are more, so the share is also the weight.
        return self._with_spread(cells, draws, rng, met=1), self._lookup(cells, draws).clip(1e-300)

    @override
    def log_predictive(self, cells: Cells, *, leave_one_out: bool) -> Floats:
        logs = super().log_predictive(cells, leave_one_out=leave_one_out)
        if not self._is_dense and self._empty:  # a tiny alpha would need endless draws
            logs[cells.counts == 0] = math.log(max(self._shares[-1].mean() / self._empty, 1e-300))
        return logs

    def _lookup(self, cells: Cells, draws: Ints) -> Floats:
        """The drawn shares. Where the empty cells were drawn as one, each has them all."""
        if not self._is_dense:
            return self._shares[np.ix_(self.table.find(cells.codes), draws)]
        rows = np.ravel_multi_index(tuple(cells.codes.T), self.table.shape)
        return self._shares[np.ix_(rows, draws)]

    def _with_spread(self, cells: Cells, draws: Ints, rng: np.random.Generator, met: int) -> Floats:
        shares, empty = self._lookup(cells, draws), cells.counts == 0
        if self._is_dense or self._empty <= 1:
            return shares
        if self.alpha == math.inf:
            shares[empty] /= self._empty
        else:
            size = len(draws) if met else shares[empty].shape
            shares[empty] *= rng.beta(self.alpha + met, self.alpha * (self._empty - 1), size)
        return shares

    def draw_shares(self, draw: int, rng: np.random.Generator) -> Floats:
        """One draw of all the shares that are kept."""
        return self._shares[:, draw]

    @override
    def replicate(
        self, draw: int, rng: np.random.Generator, *, unsampled: float | None = None
    ) -> tuple[Ints, Ints]:
        table, shares, everywhere = self.table, self.draw_shares(draw, rng), self.table.region({})
        if not self._is_dense and not self._empty:
            shares = np.append(shares[: len(table.counts)], 0)
        counts = rng.multinomial(round(table.sample_size * (unsampled or 1)), shares / shares.sum())
        if self._is_dense:
            return cell_sets.every_cell(table.shape), counts
        # The empty cells fill by Polya's urn: a record takes one at random, or an earlier one's.
        turn = np.arange(counts[-1])
        fresh = rng.random(len(turn)) * (1 + turn / (self.alpha * self._empty)) < 1
        leader = np.where(fresh, turn, (rng.random(len(turn)) * turn).astype(np.int64))
        while not fresh[leader].all():
            leader = leader[leader]
        counts = np.append(counts[:-1], np.bincount(leader, minlength=len(turn))[fresh])
        codes = table.codes
        while (missing := len(counts) - len(codes)) > 0:
            drawn = cell_sets.uniform_outside(everywhere, table.structural, missing + 1024, rng)
            codes = np.vstack([codes, drawn[table.find(drawn) < 0][:missing]])
        return codes, counts

    @override
    def facts(self) -> dict[str, object]:
        return {"variable": self.var_name}
