"""Data in partitions, worked on one at a time in this process or side by side on Dask.

Everything that runs past memory or past one machine is a function of one partition, given to
`Partitions.map`. Such a function may be run again after a worker is lost, so it must be repeatable.
"""

import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched
from typing import cast, override
from uuid import uuid4

import pandas as pd

from rarecast.models.errors import InputError

_FAN_IN = 8
_ROW_BITS = 40


def is_dask(frame: object) -> bool:
    """Whether this is a Dask DataFrame. Dask is not imported to find out."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(frame, module.DataFrame)


def on_a_worker() -> bool:
    """Whether this thread is running a task of a Dask cluster, which has given it one core."""
    module = sys.modules.get("distributed.worker")
    return module is not None and hasattr(module.thread_state, "key")


class Partitions[T]:
    """Values that are computed only when asked for, one at a time, and are then not kept.

    Data in memory is the case of one partition.
    """

    is_local = True  # whether the work is done in this process

    def __init__(self, tasks: Iterable[object]) -> None:
        self.tasks = list(tasks)

    @classmethod
    def of[V](cls, values: Iterable[V]) -> "Partitions[V]":
        """Values that are at hand, such as the names of files."""
        return Partitions(values)

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, some: slice) -> "Partitions[T]":
        return type(self)(self.tasks[some])

    def __iter__(self) -> Iterator[T]:
        return (cast("T", _result(task, {})) for task in self.tasks)

    def map[R](self, work: Callable[..., R], *others: Iterable[object]) -> "Partitions[R]":
        """`work` of each partition, and of the matching item of each of the `others`."""
        beside = (other if isinstance(other, Partitions) else self.of(other) for other in others)
        return self._calls(work, zip(self.tasks, *(one.tasks for one in beside), strict=True))

    def fold(self, merge: Callable[[Sequence[T]], T]) -> T:
        """One value from all, by merging a few neighbours at a time, in order."""
        so_far: list[T] = []
        for some in batched(self, _FAN_IN // 2):
            so_far = [merge([*so_far, *some])]
        return so_far[0]

    def held(self) -> "Partitions[T]":
        """The same values, computed now and kept where they were made."""
        return Partitions(self)

    def _calls[R](
        self, work: Callable[..., R], rows: Iterable[Sequence[object]]
    ) -> "Partitions[R]":
        return Partitions(_Call(work, row) for row in rows)


def present[T](parts: Iterable[T | None]) -> list[T]:
    """The results of the partitions that had rows, of which there must be one."""
    if found := [part for part in parts if part is not None]:
        return found
    raise InputError("There are no rows. Give at least one.")


@dataclass(frozen=True, eq=False)
class _Call:
    work: Callable[..., object]
    arguments: Sequence[object]


def _result(task: object, done: dict[_Call, object]) -> object:
    if not isinstance(task, _Call):
        return task
    if task not in done:
        done[task] = task.work(*(_result(argument, done) for argument in task.arguments))
    return done[task]


class OnDask[T](Partitions[T]):
    """Partitions as Dask tasks. Nothing is scattered, so Dask can remake whatever is lost."""

    is_local = False

    @classmethod
    @override
    def of[V](cls, values: Iterable[V]) -> Partitions[V]:
        from dask import delayed

        return OnDask(delayed(pickle.loads, pure=False)(_pickled(value)) for value in values)

    def __iter__(self) -> Iterator[T]:
        import dask

        return iter(list(dask.compute(*self.tasks)))

    @override
    def fold(self, merge: Callable[[Sequence[T]], T]) -> T:
        merged = self._calls(merge, ([list(some)] for some in batched(self.tasks, _FAN_IN)))
        return next(iter(merged)) if len(merged) == 1 else merged.fold(merge)

    @override
    def held(self) -> Partitions[T]:
        import dask

        return OnDask(dask.persist(*self.tasks))

    def _calls[R](self, work: Callable[..., R], rows: Iterable[Sequence[object]]) -> Partitions[R]:
        from dask import delayed

        # A node of its own reaches each worker once, and not once a task.
        shared, run = delayed(bytes, pure=False)(_pickled(work)), delayed(_run_pickled, pure=False)
        name = getattr(getattr(work, "func", work), "__name__", "work").strip("_")
        return OnDask(run(shared, *row, dask_key_name=f"{name}-{uuid4().hex}") for row in rows)


def _pickled(value: object) -> bytes:
    """Bytes, which Dask does not search for tasks, and whose arrays do not arrive misaligned."""
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


def _run_pickled(work: bytes, *arguments: object) -> object:
    return pickle.loads(work)(*arguments)


@dataclass(frozen=True)
class Origins:
    """Where rows came from. A partition's index holds each row's source and its place there.

    Rows that were read all at once have no `sources`, and are named by their number alone.
    """

    sources: tuple[str, ...] = ()

    @staticmethod
    def index(source: int, start: int, count: int) -> pd.Index:
        """The origins of `count` rows of one source. They sort in the order of the input."""
        first = (source << _ROW_BITS) + start
        return pd.RangeIndex(first, first + count)

    def name(self, origin: int) -> str:
        """Such as "17 of 'monday.parquet'", counting from 1."""
        source, row = divmod(int(origin), 1 << _ROW_BITS)
        return f"{row + 1} of {self.sources[source]}" if self.sources else str(row + 1)

    @contextmanager
    def naming(self, index: pd.Index) -> Iterator[None]:
        """Reword an error about rows of a partition, so that it names them as the user has them."""

        def renamed(found: re.Match[str]) -> str:
            row = int(found[2]) - 1
            return f"{found[1]} {self.name(index[row])}" if 0 <= row < len(index) else found[0]

        try:
            yield
        except InputError as error:
            message = re.sub(r"(?<!')\b([Rr]ow) (\d+)\b(?! of |')", renamed, str(error))
            raise InputError(message) from None


def dask_origins(frame: pd.DataFrame) -> Origins:
    """The sources of a Dask DataFrame's rows, which are its partitions."""
    return Origins(tuple(f"partition {number}" for number in range(frame.npartitions)))


def dask_partitions(frame: pd.DataFrame) -> Partitions[pd.DataFrame]:
    """A Dask DataFrame's partitions, indexed by origin."""
    return OnDask(frame.to_delayed()).map(_with_origins, range(frame.npartitions))


def _with_origins(rows: pd.DataFrame, source: int) -> pd.DataFrame:
    return rows.set_axis(Origins.index(source, 0, len(rows)))
