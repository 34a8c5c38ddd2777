"""Bringing each entity's rows together, by way of scratch files.

Each piece is sorted by its entities' slots and written once. A partition is then one run of rows
from every such file. Memory holds a piece or a partition, and a lost worker loses nothing.
"""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarecast.inference.formats.atomic import replacing
from rarecast.inference.formats.parts import check_visible
from rarecast.io.distinct import trimmed
from rarecast.io.labels import spell
from rarecast.models.arrays import Ints
from rarecast.models.hmm.data.slots import ORIGIN, SLOT, SLOTS, name_hashes, slot_ranges
from rarecast.models.partitions import Partitions
from rarecast.scale.pieces import Stored

PARTITION_ROWS = 1_000_000
_THINNING = 64  # entities are counted in one slot out of so many


def regrouped(
    pieces: Partitions[Stored],
    entity: Sequence[str],
    scratch: Path,
    most_entities: int,
    fewest_partitions: int,
) -> tuple[Partitions[Stored], list[range]]:
    """Partitions, each a table in the order of the input with its origins, and their slots."""
    paths = [scratch / f"{number}.arrow" for number in range(len(pieces))]
    rows, some_entities = pieces.map(partial(_spill, entity), paths).fold(_census)
    entities = len(some_entities) * _THINNING
    wanted = max(rows / PARTITION_ROWS, entities / most_entities, fewest_partitions, 1)
    # A power of two, so that tomorrow's partitions are likely to be today's, or to nest in them.
    slots = slot_ranges(2 ** math.ceil(math.log2(wanted)) if entity else 1)
    return pieces.of(slots).map(partial(_collect, paths)), slots


type _Census = tuple[int, NDArray[np.uint64]]


def _spill(entity: Sequence[str], piece: Stored, path: Path) -> _Census:
    check_visible(path.parent)
    table, origins = piece
    hashes = name_hashes((_spelt(table[name]) for name in entity), len(table))
    slots = (hashes % SLOTS).astype(np.uint16)
    table = table.append_column(SLOT, [slots]).append_column(ORIGIN, [origins.to_numpy()])
    with replacing(path) as partial_file, pa.ipc.new_file(partial_file, table.schema) as file:
        file.write_table(table.take(np.argsort(slots, kind="stable")).combine_chunks())
    return len(table), pd.unique(hashes[slots % _THINNING == 0])


def _spelt(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    coded = pc.dictionary_encode(column.combine_chunks(), null_encoding="encode")
    return coded.indices.to_numpy(), trimmed(spell(coded.dictionary))


def _census(parts: Sequence[_Census]) -> _Census:
    rows, entities = zip(*parts, strict=True)
    return sum(rows), pd.unique(np.concatenate(entities))


def _collect(paths: Sequence[Path], slots: range) -> Stored:
    runs = []
    for path in paths:
        with pa.memory_map(str(path)) as file:
            table = pa.ipc.open_file(file).read_all()
            ends = np.array([slots.start, slots.stop - 1], np.uint16)
            slot = table[SLOT].to_numpy()
            start, stop = slot.searchsorted(ends[0]), slot.searchsorted(ends[1], "right")
            run = table[start:stop].drop_columns(SLOT)
            runs.append(run.sort_by(ORIGIN))  # which copies it, so that the file can be let go
    table = pa.concat_tables(runs)
    return table.drop_columns(ORIGIN), pd.Index(table[ORIGIN].to_numpy())
