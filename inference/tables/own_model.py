"""A fit around draws of cell probabilities from a model that the user declared."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data import cells as cell_sets
from rarecast.models.tables.data.keys import UNSEEN
from rarecast.models.tables.data.table import Table

_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OwnFit(TableFit):
    """What `TableFit.from_idata` returns. Cells without draws share what is left evenly."""

    family: ClassVar[str] = "own"

    var_name: str

    @classmethod
    def around(cls, idata: xr.DataTree, table: Table, var_name: str) -> Self:
        """The fit, once the draws have been found to be probabilities of this table's cells."""
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise InputError("Expected a DataTree with a posterior group, as pm.sample returns.")
        choose("variable", var_name, idata["posterior"].data_vars)
        fit = cls(idata=idata, method="own sampler", table=table, var_name=var_name)
        totals = fit._shares.sum(axis=0)
        least = 1 - _TOLERANCE if fit._is_dense else 0
        if not (
            (fit._shares >= 0).all() and (least <= totals).all() and totals.max() <= 1 + _TOLERANCE
        ):
            raise InputError(
                f"{var_name!r} is not the probabilities of the cells: a draw adds up to "
                f"{totals[np.argmax(abs(totals - 1))]:.4g}, or has a negative value. Normalise it."
            )
        return fit

    @cached_property
    def _shares(self) -> Floats:
        """Shape (cells, draws): every cell in lexical order, or else the occupied ones."""
        table, values = self.table, self.to_xarray()[self.var_name]
        if set(values.dims) == {"chain", "draw", *table.keys}:
            values = self._by_label(values).transpose("chain", "draw", *table.keys)
        values = values.transpose("chain", "draw", ...)
        if values.shape[2:] not in (table.shape, (math.prod(table.shape),), table.counts.shape):
            raise InputError(
                f"{self.var_name!r} has shape {values.shape[2:]}, but the table has shape "
                f"{table.shape} and {len(table.counts):,} occupied cells. Give it a dimension "
                "named after each key."
            )
        return np.asarray(values, dtype=float).reshape(self.draw_count, -1).T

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

    @property
    def _is_dense(self) -> bool:
        return len(self._shares) == math.prod(self.table.shape)

    def cell_probabilities(self, cells: Cells, draws: Ints, rng: np.random.Generator) -> Floats:
        if self._is_dense:
            return self._shares[
                np.ix_(np.ravel_multi_index(tuple(cells.codes.T), self.table.shape), draws)
            ]
        shares = self._shares[np.ix_(self.table.find(cells.codes), draws)]
        if (cells.counts == 0).any():
            left = np.maximum(1 - self._shares.sum(axis=0)[draws], 0)
            shares[cells.counts == 0] = left / float(self.table.size - len(self.table.counts))
        return shares

    def replicate(
        self, draw: int, rng: np.random.Generator, *, unsampled: float | None = None
    ) -> tuple[Ints, Ints]:
        table, shares = self.table, self._shares[:, draw]
        everywhere, size = table.region({}), round(table.sample_size * (unsampled or 1))
        if self._is_dense:
            return cell_sets.listed(everywhere), rng.multinomial(size, shares / shares.sum())
        left = max(1 - shares.sum(), 0) * (table.size > len(shares))
        counts = rng.multinomial(size, np.append(shares, left) / (shares.sum() + left))
        codes = table.codes
        while (missing := len(shares) + counts[-1] - len(codes)) > 0:
            drawn = cell_sets.uniform_outside(everywhere, table.structural, missing + 1024, rng)
            codes = np.vstack([codes, drawn[table.find(drawn) < 0][:missing]])
        return codes, np.append(counts[:-1], np.ones(counts[-1], dtype=np.int64))

    def store(self) -> tuple[xr.DataTree, dict[str, Any]]:
        tree, description = super().store()
        # A user's trace may hold their rows, and attributes that netCDF cannot.
        kept = {
            name: tree[name].to_dataset().drop_attrs()
            for name in ("posterior", "sample_stats")
            if name in tree.children
        }
        return xr.DataTree.from_dict(kept | {"table": tree["table"].to_dataset()}), description

    def particulars(self) -> dict[str, Any]:
        return {"var_name": self.var_name}

    def facts(self) -> dict[str, object]:
        return {"variable": self.var_name}
