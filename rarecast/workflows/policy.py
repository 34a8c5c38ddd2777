"""How a workflow turns beliefs into actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarecast.decisions.actions.costs import Costs
from rarecast.decisions.actions.decide import decide
from rarecast.decisions.actions.decision import Decisions
from rarecast.decisions.actions.evaluation import evaluate
from rarecast.models.arrays import Json
from rarecast.models.frames import names
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.workflows.options import PolicyOptions


@dataclass(frozen=True)
class Policy:
    """The costs and the capacity, and the column of true states that judges the actions."""

    costs: Costs | None
    capacity: int | None
    truth: str | None
    keep: tuple[str, ...] = ()  # columns that are copied to the decisions

    @classmethod
    def of(cls, options: PolicyOptions, saved: Json | None = None) -> "Policy":
        """The policy that the options give, completed from a fit's `saved` settings."""
        saved = saved or {}
        costs = options.costs or saved.get("costs")
        if costs and not isinstance(costs, Costs):
            costs = Costs(costs) if isinstance(costs, Mapping) else Costs.parse(costs)
        capacity = saved.get("capacity") if options.capacity is None else options.capacity
        return cls(costs or None, capacity, options.truth, names(options.keep or saved.get("keep")))

    @property
    def cost_columns(self) -> tuple[str, ...]:
        """The columns that the costs read."""
        return self.costs.columns if self.costs else ()

    def settings(self) -> Json:
        """What a fit saves of it."""
        kept = {"keep": list(self.keep)} if self.keep else {}
        return {"costs": self.costs and self.costs.to_dict(), "capacity": self.capacity, **kept}

    def with_kept(self, table: pd.DataFrame, sequences: Sequences) -> pd.DataFrame:
        """The table of decisions, with the kept columns after the value columns.

        A merged row takes the last value among its events.
        """
        columns = sequences.columns
        own = [*columns.entity, *names(columns.time), *columns.value]
        kept = sequences.events[[name for name in dict.fromkeys(self.keep) if name not in own]]
        if kept.columns.empty:
            return table
        if columns.reshapes:
            last = kept.convert_dtypes().groupby(sequences.event_row).last()
            kept = last.reindex(range(len(table)))
        kept = kept.rename(columns={name: f"{name}_input" for name in kept if name in table})
        return pd.concat([table.iloc[:, : len(own)], kept, table.iloc[:, len(own) :]], axis=1)

    def rehearse(self, sequences: Sequences, states: Sequence[str]) -> Decisions:
        """Decide on even odds, to find a bad cost or truth before a fit and not after it."""
        frame = sequences.frame
        even = pd.DataFrame(1 / len(states), frame.index, list(states))
        decisions = decide(even, self.costs, data=frame)
        if self.truth is not None:
            merged = sequences.columns.aggregate and frame[self.truth].dtype.kind in "if"
            flags = merged and len(states) == 2  # merging has summed or averaged ones and zeros
            evaluate(decisions, truth=np.sign(frame[self.truth]) if flags else self.truth)
        return decisions
