"""Deciding partition by partition, under one capacity for all of them.

A capacity takes two passes. In the first, each partition lists its own best candidates, and the
lists are merged and cut again, which `within_capacity` allows. In the second, each partition is
told which of its rows were admitted. That is done for the mean belief and for each posterior draw,
since `agreement` asks what every draw would have decided.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, count
from operator import attrgetter
from pathlib import Path
from typing import override

import numpy as np
import pandas as pd

from rarecast.decisions.actions.choice import within_capacity
from rarecast.decisions.actions.costs import CostsLike
from rarecast.decisions.actions.decision import Decisions, decide_rows
from rarecast.decisions.actions.rows import from_belief
from rarecast.inference.hmm.filtering.belief import Belief
from rarecast.inference.hmm.filtering.partitioned_belief import PartitionedBelief, PartitionedResult
from rarecast.models.arrays import Bools, Floats
from rarecast.models.display import Card
from rarecast.models.partitions import Partitions, present


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedDecisions(PartitionedResult):
    """What `decide` makes of a belief in partitions, with these `costs` and this `capacity`."""

    _belief: PartitionedBelief
    costs: CostsLike | None
    capacity: int | None

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many rows take each action."""
        return added(present(self.each(attrgetter("counts"))))

    @override
    def each[R](
        self, work: Callable[..., R], checkpoints: Sequence[Path] | None = None
    ) -> Partitions[R | None]:
        decided = partial(_decided, work, self.costs, self.capacity)
        return self._belief.each(decided, checkpoints, self._admitted)

    @cached_property
    def _admitted(self) -> list[pd.DataFrame | None]:
        """For each partition, the `row` of each intervention admitted under each `draw`."""
        numbers = range(len(self.sequences.slots))
        best = None
        if self.capacity is not None and len(numbers) > 1:
            lists = self._belief.each(partial(_shortlist, self.costs, self.capacity), None, numbers)
            best = lists.fold(partial(_merged, self.capacity))
        if best is None:
            return [None for _ in numbers]
        places = best.groupby("part").indices
        return [best[["draw", "row"]].take(places.get(number, [])) for number in numbers]

    @override
    def card(self) -> Card:
        facts = {} if self.capacity is None else {"capacity": f"{self.capacity:,} a time step"}
        parts = len(self.sequences.slots)
        return Card(f"Decisions on {parts:,} partitions, yet to be computed", facts)


def added(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    """The partitions' counts of each action, added up."""
    return dict(pd.DataFrame(counts).sum().items())


class _Admitting(Decisions):
    """Decisions whose capacity was shared out beforehand."""

    def __init__(self, free: Decisions, admitted: pd.DataFrame) -> None:
        self._admitted, self._draw = admitted, count()
        super().__init__(free.rows, free.costs, free.matrix, len(admitted))

    @override
    def admit(self, wanted: Bools, priority: Floats) -> Bools:
        # Asked first of the mean belief, and then of each draw in turn.
        rows = self._admitted["row"][self._admitted["draw"] == next(self._draw)]
        admitted = np.zeros(len(wanted), bool)
        admitted[rows] = True
        return admitted & wanted


def _decided[R](
    work: Callable[[Decisions], R],
    costs: CostsLike | None,
    capacity: int | None,
    belief: Belief,
    admitted: pd.DataFrame | None,
) -> R:
    if admitted is None:
        return work(decide_rows(from_belief(belief), costs, capacity))
    return work(_Admitting(decide_rows(from_belief(belief), costs), admitted))


def _shortlist(costs: CostsLike | None, capacity: int, belief: Belief, part: int) -> pd.DataFrame:
    """A partition's best candidates under each draw, the mean belief being draw 0."""
    free, lists = decide_rows(from_belief(belief), costs), []
    step, entity = free.rows.period, free.rows.entity
    for draw, probabilities in enumerate(chain([free.rows.probabilities], belief.per_draw())):
        risk = free.matrix.expected(probabilities)
        rows = np.flatnonzero(free.choose(risk) != free.default_index)
        gain = risk[free.default_index, rows] - risk[:, rows].min(axis=0)
        kept = within_capacity(gain, step[rows], entity[rows], capacity)
        lists.append(pd.DataFrame({"draw": draw, "row": rows[kept], "gain": gain[kept]}))
    listed = pd.concat(lists, ignore_index=True)
    names = belief.sequences.entities.take(entity[listed["row"]]).reset_index(drop=True)
    labels = {f"name {place}": names[name] for place, name in enumerate(names)}
    return listed.assign(part=part, step=step[listed["row"]], **labels)


def _merged(capacity: int, lists: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    present = [listed for listed in lists if listed is not None]
    if len(present) < 2:
        return present[0] if present else None
    listed = pd.concat(present, ignore_index=True)
    turn, entity = (
        listed.groupby(by, sort=True, observed=True).ngroup().to_numpy()
        for by in (["draw", "step"], list(listed.filter(like="name ")))
    )
    return listed[within_capacity(listed["gain"].to_numpy(), turn, entity, capacity)]
