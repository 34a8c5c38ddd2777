"""The stack: a log-linear model and several networks, weighted by how well each predicts."""

from contextlib import suppress
from functools import cached_property
from typing import NoReturn, override

from rarecast.models.errors import InputError
from rarecast.models.tables.data.table import Table
from rarecast.models.tables.loglinear.model import LogLinear
from rarecast.models.tables.model import Prior, RateModel, log_normal_prior
from rarecast.models.tables.network.model import Network

# The log-linear member is left out past these, which keeps a sweep to some milliseconds.
MAX_STACKED_CELLS = 20_000_000
MAX_STACKED_FACTORS = 50_000
_NETWORKS = 6


class Stack(RateModel):
    """A mixture of the two-way `LogLinear` and of `Network` under several orders of the keys.

    Each is fitted to a random half of the records and scored on the other half. The weights that
    score best are applied to fits of the whole table. Where the table is too large for the
    log-linear model, the networks stand alone, and the fit says so.

    Parameters
    ----------
    table
        The counts.
    prior
        "learned", or another mean and sd for the log of every strength of shrinkage.
    clumps
        Whether rows may come in clumps that share a cell.

    Examples
    --------
    >>> import rarecast as rc
    >>> table = rc.Table.from_frame(rc.datasets.adult()[:500], ["sex", "race", "marital"])
    >>> fit = rc.fit(rc.Stack(table), random_seed=1, progressbar=False)
    >>> round(sum(fit.weights.values()), 6)
    1.0
    """

    def __init__(self, table: Table, *, prior: Prior = "learned", clumps: bool = True) -> None:
        super().__init__(table, prior, clumps)
        log_normal_prior(prior)

    @override
    def declare(self) -> NoReturn:
        raise _NoSingleModel(
            "A Stack is a mixture of posteriors and has no pymc_model. "
            "Take that of LogLinear(table) or Network(table)."
        )

    @cached_property
    def members(self) -> dict[str, LogLinear | Network]:
        """The models that are weighed, by name."""
        members: dict[str, LogLinear | Network] = {}
        with suppress(InputError):
            if self.table.size <= MAX_STACKED_CELLS:
                model = LogLinear(self.table, prior=self.prior, clumps=self.clumps)
                members |= {"loglinear": model} if model.design.size <= MAX_STACKED_FACTORS else {}
        varying = sum(size > 1 for size in self.table.shape)
        for variant in range(_NETWORKS if varying > 2 else 1):
            network = Network(self.table, prior=self.prior, clumps=self.clumps)
            network.variant = variant
            members[f"network_{variant + 1}"] = network
        return members

    @property
    def note(self) -> str:
        """Why the log-linear model is not a member, if it is not."""
        if "loglinear" in self.members:
            return ""
        return "The table is too large for the log-linear model, so the stack uses Network alone."

    @override
    def facts(self) -> dict[str, object]:
        note = {"note": self.note} if self.note else {}
        return {"members": ", ".join(self.members), **note, **super().facts()}


class _NoSingleModel(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` answers."""
