"""The probability of each state on each row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, override

import pandas as pd
import xarray as xr

from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.models.arrays import Floats
from rarecast.models.display import Card, Displayed
from rarecast.models.hmm.data.sequences import Sequences

if TYPE_CHECKING:
    from rarecast.inference.hmm.monitor import MonitorFit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Belief(Displayed):
    """State probabilities, computed under each posterior draw and then averaged.

    Attributes
    ----------
    probabilities
        (row, state), the rows those of `sequences.frame`.
    sequences
        The rows that were scored.
    fit
        The fit that scored them; None for a user's own PyMC model.
    usual_level
        For each row, the mean of the entity's value in the first state, as far as its rows so far
        tell. It is per trial or unit of exposure, and leaves out zeros under a hurdle.
    extras
        A model's own columns, by name. The tracking model gives `expected`, `expected_low`,
        `expected_high` and `log_odds`.
    checkpoint
        What `filter` needs to go on from here. A smoothed belief has none.
    """

    probabilities: xr.DataArray
    sequences: Sequences
    fit: "MonitorFit | None" = None
    usual_level: Floats | None = None
    extras: Mapping[str, Floats] = field(default_factory=dict)
    checkpoint: BaseCheckpoint | None = None
    each_draw: Callable[[], Iterator[Floats]]
    filter_again: Callable[[Sequences, float | None], "Belief"] | None = None

    def per_draw(self) -> Iterator[Floats]:
        """The (row, state) probabilities under each draw in turn, computed afresh."""
        return self.each_draw()

    def to_frame(self) -> pd.DataFrame:
        """The entity, time and value columns, then `p_<state>`, `usual_level` and `extras`."""
        columns = self.sequences.columns
        own = [name for name in (*columns.entity, columns.time, *columns.value) if name is not None]
        added = {f"p_{p['state'].item()}": p.to_numpy() for p in self.probabilities.T}
        return pd.concat([self.sequences.frame[own], pd.DataFrame(added | self._by_row())], axis=1)

    def to_xarray(self) -> xr.Dataset:
        """`probabilities`, `usual_level` and `extras`."""
        others = {name: ("row", values) for name, values in self._by_row().items()}
        return xr.Dataset({"probabilities": self.probabilities, **others})

    def _by_row(self) -> dict[str, Floats]:
        level = {} if self.usual_level is None else {"usual_level": self.usual_level}
        return {**level, **self.extras}

    def refilter(
        self, sequences: Sequences | None = None, prevalence: float | None = None
    ) -> "Belief":
        """Filter the same rows again, with other verdicts or another prevalence."""
        if self.filter_again is None:
            raise TypeError("Only a belief from fit.filter can be filtered again.")
        return self.filter_again(self.sequences if sequences is None else sequences, prevalence)

    @override
    def card(self) -> Card:
        shares = self.probabilities.mean("row")
        facts = {f"mean p_{share['state'].item()}": f"{share.item():.4g}" for share in shares}
        return Card(f"Belief about {len(self.sequences):,} rows", facts, self.to_frame())


def labelled(probabilities: Floats, sequences: Sequences, states: Sequence[object]) -> xr.DataArray:
    """(row, state), with each row's entity and step as coordinates."""
    rows = {"entity": ("row", sequences.entity_index), "step": ("row", sequences.step)}
    # The constructor would copy the coordinates.
    return xr.DataArray(probabilities, {"state": list(states)}, ("row", "state")).assign_coords(
        rows
    )
