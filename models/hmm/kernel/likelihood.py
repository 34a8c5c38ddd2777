"""Observations packed once for the kernel, so that each new set of parameters costs one pass."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.events import spans
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.emissions.base import ExponentialFamily
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.inputs import KernelInputs
from rarecast.models.hmm.kernel.layout import Layout
from rarecast.models.hmm.maths import NUMPY, Namespace, Parameters, Tensor
from rarecast.models.hmm.specification import Specification

MAX_TABLE = 200_000_000
"""Entries in the table of an emission that is not fused: distinct rows x levels x states."""


class Likelihood:
    """A model's rows in the kernel's layout.

    An emission in exponential-family form is fused into the kernel. Any other is computed once
    for each distinct row, and looked up.

    Parameters
    ----------
    first
        The step at which each entity's chain begins, if that is before its first row.
    """

    def __init__(self, spec: Specification, rows: Observations, first: Ints | None = None) -> None:
        self.spec, self.rows = spec, rows
        earliest, last = spans(rows.entity_index, rows.step, int(rows.entity_index.max()) + 1)
        self.first = earliest if first is None else first
        self.lengths = last - self.first + 1
        self.elapsed = rows.step - self.first[rows.entity_index]
        self.layout = Layout.of(rows.entity_index, self.elapsed, self.lengths)

        has_offset = bool(spec.covariates)
        self._fused = {
            position: emission
            for position, emission in enumerate(spec.emissions)
            if isinstance(emission, ExponentialFamily) and emission.fuses(has_offset)
        }
        self._looked_up = [c for c in range(len(spec.emissions)) if c not in self._fused]
        self._fixed = self.layout.bare_inputs(len(spec.states))
        if self._looked_up:
            self._index_distinct_rows()
        self.moves, self._move_index = np.zeros((1, 0)), np.zeros(len(rows), np.int64)
        if spec.transition_covariates:
            example, index = _distinct(rows.moves)
            self.moves, self._move_index = rows.moves[example], index
            self._fixed = self._fixed.with_arrays(
                transition_index=self.layout.pack_backwards(index)
            )
        if (rows.known >= 0).any():
            delay = rows.known_step - rows.step
            known = [self.layout.pack(part.astype(float), -1) for part in (rows.known, delay)]
            self._fixed = self._fixed.with_arrays(known=np.stack(known))

    @property
    def work(self) -> int:
        """Slots times levels times states: what one pass costs."""
        slots = int(self.layout.bounds[-1]) * max(self.layout.width, 8)
        return slots * self.spec.level_points * len(self.spec.states)

    @cached_property
    def steps(self) -> tuple[Ints, Ints]:
        """Every step of every entity, end to end, for plain loops to run over.

        The first array says which row of `moves` leads into each step, and is -1 where an entity
        begins. The second gives the step of each row.
        """
        begins = self.lengths.cumsum() - self.lengths
        row_step = begins[self.rows.entity_index] + self.elapsed
        order = np.argsort(row_step)
        matrix = np.repeat(self._move_index[order], np.diff(row_step[order], prepend=-1))
        matrix[begins] = -1
        return matrix, row_step

    def chain(self, xp: Namespace, parameters: Parameters) -> KernelInputs:
        """The kernel's arguments under these parameters."""
        spec = self.spec
        start = xp.log(parameters["initial"]) + spec.level_grid[1][:, None]
        counts: list[int] = []
        chain = self._fixed._replace(
            start=start[None],
            transition=spec.transitions(xp, parameters, self.moves),
        )
        if self._looked_up:
            parts = (self._patterns.log_density(xp, spec, parameters, c) for c in self._looked_up)
            chain = chain._replace(table=sum(parts))
        if self._fused:
            varies = bool(spec.covariates)
            statistics, counts = self._statistics(xp, parameters) if varies else self._constant
            natural = []
            for (position, emission), count in zip(self._fused.items(), counts, strict=True):
                eta = spec.linked_means(xp, parameters, position)
                own = emission.natural(xp, eta, spec.own(parameters, position))[:count]
                natural += [xp.zeros_like(eta) + coefficient for coefficient in own]
            chain = chain._replace(natural=xp.stack(natural, axis=-1), statistics=statistics)
        form = chain.form._replace(n_statistics=sum(counts), has_levels=spec.level_points > 1)
        return chain._replace(form=form)

    def arrays(self, parameters: Parameters) -> KernelInputs:
        """`chain`, in NumPy and ready for the kernel."""
        with np.errstate(all="ignore"):  # a zero probability has a log, and a wild proposal a NaN
            return self.chain(NUMPY, parameters)

    def log_likelihood(self, parameters: Parameters) -> Floats:
        """Each entity's log-likelihood."""
        return calls.log_likelihood(self.arrays(parameters))

    @cached_property
    def _slots(self) -> Observations:
        """The rows with one entry for each slot, missing where a slot is empty."""
        empty = {"values": np.nan, "exposure": 1.0}
        packed = {
            name: self.layout.pack(array, empty.get(name, 0)).reshape(
                self.layout.size, *array.shape[1:]
            )
            for name, array in self.rows.arrays().items()
            if name in ("values", "trials", "exposure", "design")
        }
        return replace(self.rows, **packed)

    @cached_property
    def _constant(self) -> tuple[Tensor, list[int]]:
        statistics = self._statistics(NUMPY, {})
        self.__dict__.pop("_slots", None)  # nothing needs them again
        return statistics

    def _statistics(self, xp: Namespace, parameters: Parameters) -> tuple[Tensor, list[int]]:
        """(statistics, steps, lanes), and how many belong to each fused emission."""
        slots, statistics, counts = self._slots, [], []
        for position, emission in self._fused.items():
            x, present = slots.filled(self.spec, position)
            offset = slots.offset(xp, self.spec, parameters, position)
            own = emission.statistics(xp, x, slots.trials, offset)
            statistics += [statistic * present.astype(float) for statistic in own]
            counts.append(len(own))
        return xp.stack(statistics).reshape((len(statistics), -1, self.layout.width)), counts

    def _index_distinct_rows(self) -> None:
        rows, spec = self.rows, self.spec
        inputs = [rows.values[:, self._looked_up], rows.trials, rows.exposure, rows.design]
        example, index = _distinct(np.column_stack(inputs))
        size = len(example) * spec.level_points * len(spec.states)
        if size > MAX_TABLE:
            raise InputError(
                f"The {spec.emissions[self._looked_up[0]].name} emission needs a table of {size:,} "
                f"entries for these rows; the limit is {MAX_TABLE:,}. Round the values and "
                "covariates, pool the entities, or choose the normal, gamma or Poisson emission."
            )
        self._patterns = rows.take(example)
        self._fixed = self._fixed.with_arrays(table_index=self.layout.pack(index, -1))


def _distinct(matrix: Floats) -> tuple[Ints, Ints]:
    """One example of each distinct row, and each row's position among them."""
    frame = pd.DataFrame(matrix)
    index = frame.groupby(list(frame.columns), dropna=False).ngroup().to_numpy(np.int64)
    example = np.zeros(index.max() + 1, np.int64)
    example[index] = np.arange(len(index))
    return example, index
