"""`decide`: from a belief, in memory or in partitions, to an action for each row."""

from collections.abc import Iterable
from numbers import Integral
from typing import cast

from rarecast.decisions.actions.costs import CostsLike
from rarecast.decisions.actions.decision import Decisions, decide_rows
from rarecast.decisions.actions.partitioned import PartitionedDecisions
from rarecast.decisions.actions.rows import as_rows
from rarecast.inference.hmm.filtering.partitioned_belief import PartitionedBelief
from rarecast.models.errors import InputError
from rarecast.models.frames import names


def decide(
    belief: object,
    costs: CostsLike | None = None,
    *,
    data: object = None,
    capacity: int | None = None,
    entity: str | Iterable[str] | None = None,
    time: str | None = None,
) -> Decisions:
    """Choose for each row the action of least expected cost.

    Parameters
    ----------
    belief
        The result of `fit.filter`, any DataArray of probabilities with a `state` dimension, or a
        data frame with one column a state. A DataArray is averaged over `chain` and `draw`, and
        its coordinates `entity` and `time` (or `step`) say whose each row is, and when.
    costs
        By default the actions are the states, and the likeliest wins.
    data
        The columns that the costs read, one row for each of the belief's and in the same order.
        By default, the rows that were filtered.
    capacity
        The most interventions in one time step. Those of greatest expected gain are kept.
        Rows with no time all belong to one step.
    entity, time
        For another classifier's probabilities, the columns of `data` that say whose each row is,
        and when. Each distinct time is a step.

    Examples
    --------
    >>> belief = pd.DataFrame({"normal": [0.99, 0.99], "fraud": [0.01, 0.01]})
    >>> costs = rc.Costs({"pass": {"fraud": "amount"}, "flag": {"normal": 5}})
    >>> decide(belief, costs, data=pd.DataFrame({"amount": [20, 900]})).counts
    {'pass': 1, 'flag': 1}
    """
    if capacity is not None and (not isinstance(capacity, Integral) or capacity < 0):
        raise InputError(f"capacity must be a whole number of at least 0, not {capacity!r}.")
    if not isinstance(belief, PartitionedBelief):
        return decide_rows(as_rows(belief, data, names(entity), time), costs, capacity)
    if data is not None or entity is not None or time is not None:
        raise InputError("A belief in partitions has its own rows. Leave out data=.")
    return cast("Decisions", PartitionedDecisions(belief.sequences, belief, costs, capacity))
