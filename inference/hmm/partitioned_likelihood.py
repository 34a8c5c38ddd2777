"""The log-likelihood of sequences in partitions: a sum, since entities are independent."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rarecast.inference.hmm.samplers.density import LocalLikelihood
from rarecast.models.arrays import Floats
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.partitioned import Reader
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Parameters
from rarecast.models.hmm.specification import Specification

_BUILDING = threading.Lock()  # PyTensor does not build graphs safely in two threads at once


class PartitionedLikelihood:
    """Each partition is packed once, and stays where it is. A batch costs one round trip."""

    def __init__(self, model: Any) -> None:
        sequences, spec = model.partitioned, model.spec
        pack = partial(_pack, sequences.reader(spec.clock), spec)
        self._parts = sequences.events.map(pack).held()
        # Scaled from the sample, so that how the rows are divided does not sway the sampler.
        rows, sampled = int(sequences.sizes[:, 0].sum()), len(model.sequences.events)
        self.work: int = model.likelihood.work * rows // sampled

    def values(self, batch: Sequence[Parameters]) -> Floats:
        """The log-likelihood under each."""
        return np.asarray(self._parts.map(partial(_values, batch)).fold(sum))

    def gradients(self, batch: Sequence[Parameters]) -> list[tuple[float, Parameters]]:
        """That, with its gradient by parameter name."""
        totals = self._parts.map(partial(_gradients, batch)).fold(_added)
        # Copied, since PyTensor refuses the misaligned arrays that come off the network.
        return [(value, {k: np.array(v) for k, v in slopes.items()}) for value, slopes in totals]


class _Packed:
    """One partition's likelihood, in a form that Dask can weigh, spill and move."""

    def __init__(self, spec: Specification, rows: Observations) -> None:
        self.spec, self.rows = spec, rows
        self.likelihood = LocalLikelihood(Likelihood(spec, rows))
        self.has_graph = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, (self.spec, self.rows)

    def __sizeof__(self) -> int:
        return 2 * sum(int(array.nbytes) for array in self.rows.arrays().values())


def _pack(reader: Reader, spec: Specification, events: pd.DataFrame) -> _Packed | None:
    if not len(events):
        return None
    sequences = reader.read(events)
    with reader.naming(events):
        return _Packed(spec, Observations.of(sequences, spec))


def _values(batch: Sequence[Parameters], part: _Packed | None) -> Any:
    return 0 if part is None else part.likelihood.values(batch)


def _gradients(batch: Sequence[Parameters], part: _Packed | None) -> list[tuple[float, Parameters]]:
    if part is None or not batch:
        return []
    if part.has_graph:
        return part.likelihood.gradients(batch)
    with _BUILDING:
        first, part.has_graph = part.likelihood.gradients(batch[:1]), True
    return first + _gradients(batch[1:], part)


def _added(parts: Sequence[list[tuple[float, Parameters]]]) -> list[tuple[float, Parameters]]:
    totals = []
    for terms in zip(*filter(None, parts), strict=True):
        values, slopes = zip(*terms, strict=True)
        totals.append((sum(values), {name: sum(one[name] for one in slopes) for name in slopes[0]}))
    return totals
