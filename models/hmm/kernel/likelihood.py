"""Observations packed once for the kernel, so that each new set of parameters costs one pass."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.emissions.base import ExponentialFamily
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.lanes.formula import linear, node
from rarecast.models.hmm.kernel.layout import PackedRows, distinct
from rarecast.models.hmm.kernel.switching import SwitchingDensity
from rarecast.models.hmm.maths import NUMPY, Namespace, Parameters, Tensor
from rarecast.models.hmm.specification import Specification

MAX_TABLE = 200_000_000
"""Entries in the table of an emission that is not fused: distinct rows x levels x states."""


class Likelihood(PackedRows):
    """A model's rows in the kernel's layout.

    An emission in exponential-family form is fused into the kernel, as is any whose slopes differ
    by state. Any other is computed once for each distinct row, and looked up.

    `PackedRows` explains `first` and `group`.
    """

    def __init__(
        self,
        spec: Specification,
        rows: Observations,
        first: Ints | None = None,
        group: Ints | None = None,
    ) -> None:
        super().__init__(rows, spec.hidden, first, spec.level_points > 1, group)
        self.spec, self._switching = spec, None
        self._fused = {
            position: emission
            for position, emission in enumerate(spec.emissions)
            if isinstance(emission, ExponentialFamily)
            and emission.fuses(bool(spec.terms))
            and not spec.switching
        }
        self._looked_up = [c for c in range(len(spec.emissions)) if c not in self._fused]
        traced = [c for c in self._looked_up if "shares" not in spec.emissions[c].parameters]
        if spec.switching and traced:
            self._looked_up = [c for c in self._looked_up if c not in traced]
            self._switching = density = SwitchingDensity(spec, rows, traced)
            formula = node("add", density.formula, linear(0, bool(self._looked_up)))
            self.fixed = self.fixed._replace(
                statistics=self.layout.pack_columns(density.statistics),
                form=self.fixed.form._replace(formula=formula),
            )
            density.statistics.clear()
        if self._looked_up:
            self._index_distinct_rows()

    @property
    def work(self) -> int:
        """Slots times levels times states: what one pass costs."""
        slots = int(self.layout.bounds[-1]) * max(self.layout.width, 8)
        return slots * self.spec.level_points * len(self.spec.hidden)

    def chain(self, xp: Namespace, parameters: Parameters) -> KernelInputs:
        """The kernel's arguments under these parameters, with any leading axes that they have."""
        spec = self.spec
        initial = xp.log(spec.initial(xp, parameters))[..., None, None, :]
        chain = self.fixed._replace(
            start=initial + spec.level_grid[1][:, None],
            transition=spec.transitions(xp, parameters, self.moves),
        )
        if self._looked_up:
            parts = (self._patterns.log_density(xp, spec, parameters, c) for c in self._looked_up)
            chain = chain._replace(table=sum(parts))
        if self._switching:
            return chain._replace(natural=self._switching.natural(xp, parameters))
        if not self._fused:
            return chain
        statistics, counts = self._statistics(xp, parameters) if spec.terms else self._constant
        natural = []
        for (position, emission), count in zip(self._fused.items(), counts, strict=True):
            eta = spec.linked_means(xp, parameters, position)
            own = emission.natural(xp, eta, spec.own(parameters, position))[:count]
            natural += [xp.zeros_like(eta) + coefficient for coefficient in own]
        form = chain.form._replace(n_statistics=len(natural))
        return chain._replace(natural=xp.stack(natural, axis=-1), statistics=statistics, form=form)

    def arrays(self, parameters: Parameters) -> KernelInputs:
        """`chain`, in NumPy and ready for the kernel."""
        with np.errstate(all="ignore"):  # a zero probability has a log, and a wild proposal a NaN
            return self.chain(NUMPY, parameters)

    def each(self, batch: Parameters) -> list[KernelInputs]:
        """`arrays` for each point of a batch, whose first axis runs over the points."""
        chain = self.arrays(batch)
        varying = {name: x for name, x in chain.arrays.items() if x.ndim == 4}
        return [
            chain._replace(**{name: array[i] for name, array in varying.items()})
            for i in range(len(batch["initial"]))
        ]

    def usual(self, batch: Parameters) -> Floats:
        """(points, levels): the first column's mean in the first state."""
        with np.errstate(divide="ignore"):
            linked = self.spec.state_means(NUMPY, batch, 0)[..., 0]
        return np.asarray(self.spec.emissions[0].link.invert(NUMPY, linked))

    def log_likelihood(self, parameters: Parameters) -> Floats:
        """Each entity's log-likelihood."""
        return calls.log_likelihood(self.arrays(parameters))

    @cached_property
    def _slots(self) -> Observations:
        """The rows with one entry for each slot, missing where a slot is empty."""
        rows, empty = (
            self.rows.arrays(),
            {"values": np.nan, "trials": 1, "exposure": 1, "design": 0},
        )
        packed = {name: self.layout.pack(rows[name], empty[name]) for name in empty}
        flat = {name: x.reshape(self.layout.size, *x.shape[2:]) for name, x in packed.items()}
        return replace(self.rows, **flat)

    @cached_property
    def _constant(self) -> tuple[Floats, list[int]]:
        """`_statistics`, where no parameter bears on them."""
        rows, statistics, counts = self.rows, [], []
        for position, emission in self._fused.items():
            x = rows.values[:, position]
            offset = (
                rows.offset(NUMPY, self.spec, {}, position) if rows.exposure.strides[0] else None
            )
            if np.isnan(x.min()):
                x, present = rows.filled(self.spec, position)
                own = [one * present for one in emission.statistics(NUMPY, x, rows.trials, offset)]
            else:
                own = emission.statistics(NUMPY, x, rows.trials, offset)
            statistics += own
            counts.append(len(own))
        return self.layout.pack_columns(statistics), counts

    def _statistics(self, xp: Namespace, parameters: Parameters) -> tuple[Tensor, list[int]]:
        """(..., statistics, steps, lanes), and how many belong to each fused emission."""
        slots, statistics, counts = self._slots, [], []
        for position, emission in self._fused.items():
            x, present = slots.filled(self.spec, position)
            offset: Tensor = slots.offset(xp, self.spec, parameters, position)
            own = emission.statistics(xp, x, slots.trials, offset)
            batch = tuple(offset.shape)[:-1]
            mask = np.broadcast_to(present, (*batch, len(present))).astype(float)
            statistics += [statistic * mask for statistic in own]
            counts.append(len(own))
        shape = (*batch, len(statistics), -1, self.layout.width)
        return xp.stack(statistics, axis=-2).reshape(shape), counts

    def _index_distinct_rows(self) -> None:
        rows, spec = self.rows, self.spec
        inputs = [rows.values[:, self._looked_up], rows.trials, rows.exposure, rows.design]
        example, index = distinct(np.column_stack(inputs))
        size = len(example) * spec.level_points * len(spec.hidden)
        if size > MAX_TABLE:
            raise InputError(
                f"The {spec.emissions[self._looked_up[0]].name} emission needs a table of {size:,} "
                f"entries for these rows; the limit is {MAX_TABLE:,}. Round the values and "
                "covariates, pool the entities, or choose the normal, gamma or Poisson emission."
            )
        self._patterns = rows.take(example)
        self.fixed = self.fixed.with_arrays(table_index=self.layout.pack(index, -1))
