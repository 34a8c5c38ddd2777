"""The profit of an operator, as Hollmén, Skubacz and Taniguchi reckon it in their section 3."""

import numpy as np

from rarecast.decisions.actions.evaluation.truth import Truth
from rarecast.decisions.actions.rows import Rows
from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError


class Profit:
    """Profit, scaled so that flagging nobody earns 0 and flagging exactly the fraud earns 1.

    A fraudulent row loses its revenue, until a flag cuts off the rest of that spell of fraud, the
    flagged row included. A false alarm costs `inquiry_cost`, and multiplies the entity's honest
    revenue from that row on by `discount`.
    """

    def __init__(
        self, rows: Rows, truth: Truth, revenue: Floats, *, inquiry_cost: float, discount: float
    ) -> None:
        if not 0 <= discount <= 1:
            raise InputError(f"discount must lie between 0 and 1, as 0.999 does, not {discount!r}.")
        if not 0 <= inquiry_cost < np.inf:
            raise InputError(f"inquiry_cost must be 0 or more, not {inquiry_cost!r}.")
        self.inquiry_cost, self.discount = inquiry_cost, discount
        order = np.lexsort((rows.step, rows.entity))
        self.order = order[truth.known[order]]
        self.revenue, self.fraud = np.nan_to_num(revenue[self.order]), truth.event[self.order]
        self.new_entity = np.diff(rows.entity[self.order], prepend=-1) != 0
        self.new_spell = self.new_entity | np.diff(self.fraud, prepend=False)

    def __call__(self, flagged: Bools) -> float:
        """The profit of flagging these rows. It is NaN if no revenue was at stake."""
        revenue, fraud, flagged = self.revenue, self.fraud, flagged[self.order]
        false_alarm = flagged & ~fraud
        prevented = revenue[fraud & (_running_count(flagged, self.new_spell) > 0)].sum()
        annoyance = 1 - self.discount ** _running_count(false_alarm, self.new_entity)
        harm = self.inquiry_cost * false_alarm.sum() + (revenue * annoyance)[~fraud].sum()
        at_stake = revenue[fraud].sum()
        return float((prevented - harm) / at_stake) if at_stake else np.nan


def _running_count(marked: Bools, starts: Bools) -> Ints:
    """How many rows are marked since the latest start, up to and including each row."""
    count = np.cumsum(marked)
    return np.asarray(count - np.maximum.accumulate(np.where(starts, count - marked, 0)))
