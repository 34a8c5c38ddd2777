"""Signs that a table's keys or weights are not what its user takes them for."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from rarecast.models.tables.data.table import Table

_IDENTIFIER_SHARE = 0.9
_FEWEST_TO_TELL_AN_IDENTIFIER = 10
_NEAR_ONE = 1.1


def key_doubts(table: "Table") -> list[str]:
    """A sentence for each key that is blank in every record, or different in nearly every one."""
    doubts, records = [], table.sample_size
    for k, key in enumerate(table.key_list):
        held = np.flatnonzero(table.margin(k))
        if held.tolist() == [key.missing]:
            doubts.append(
                f"Key {key.name!r} is blank in every record, so it adds nothing to the risk. "
                "Check that it is the right column."
            )
        elif len(held) >= max(_FEWEST_TO_TELL_AN_IDENTIFIER, _IDENTIFIER_SHARE * records):
            doubts.append(
                f"Key {key.name!r} looks like an identifier: it has {len(held):,} values in "
                f"{records:,} records, so it makes them unique. Drop it or bin it."
            )
    return doubts


def weight_doubts(table: "Table", population: float) -> list[str]:
    """A sentence if the population is the sum of weights that were probably scaled to average 1."""
    if table.weights is None or not np.isclose(population, table.weights.sum()):
        return []
    mean, least = population / table.sample_size, (table.weights / table.counts).min()
    # No record stands for less than itself, so a weight below 1 has been scaled.
    if mean > (2 if least < 0.999 else _NEAR_ONE):
        return []
    return [
        f"The weights have a mean of {mean:.3g}, so the {table.sample_size:,} records are taken "
        f"for a population of only {population:,.0f}. If the weights were normalised, give "
        "--population-size (population_size= in Python), and they will be scaled to it."
    ]
