"""What the kernel is given."""

from typing import NamedTuple

from rarecast.models.hmm.kernel.lanes.formula import Formula
from rarecast.models.hmm.maths import Tensor

ARRAYS = {
    "start": (3, "double"),
    "transition": (3, "double"),
    "natural": (3, "double"),
    "statistics": (3, "double"),
    "table": (3, "double"),
    "table_index": (2, "i64"),
    "transition_index": (2, "i64"),
    "known": (3, "double"),
    "bounds": (1, "i64"),
    "entity": (2, "i64"),
    "length": (2, "double"),
}
"""The number of axes and the kind of each array in `KernelInputs`."""
DIFFERENTIABLE = 5
"""So many of them, from the first, have a gradient."""
_OPTIONAL = {"table_index": "looks_up", "transition_index": "moves_vary", "known": "has_verdicts"}


class Form(NamedTuple):
    """What a kernel is compiled for. Sizes that are not here may change from call to call."""

    hidden: tuple[int, ...]  # for each state, in rising order, the named state that it is part of
    width: int
    in_pieces: bool = False
    has_levels: bool = False
    n_statistics: int = 0
    looks_up: bool = False
    moves_vary: bool = False
    has_verdicts: bool = False
    in_windows: bool = False  # each entity is summed over a few of the levels: see `Recursions`
    formula: Formula = None  # the log-density, where it is not the sum that `KernelInputs` gives

    @property
    def n_states(self) -> int:
        """How many states the kernel runs over."""
        return len(self.hidden)


class KernelInputs(NamedTuple):
    """A hidden Markov model and its data, as NumPy arrays or as PyTensor variables.

    With G entity levels, K states and S packed steps of W lanes, the log-density of a slot is
    `sum(natural[g, k] * statistics[:, s, w]) + table[table_index[s, w], g, k]`. An array that
    `form` does not need has length zero.
    """

    start: Tensor  # (1 or entities, G, K): log probability of level and first state
    transition: Tensor  # (matrices, K, K), rows "from"
    natural: Tensor  # (G, K, J)
    statistics: Tensor  # (J, S, W)
    table: Tensor  # (patterns, G, K), or such columns as `form.formula` reads
    table_index: Tensor  # (S, W), -1 where there is nothing to look up
    transition_index: Tensor  # (S, W): the matrix that leads into each slot
    known: Tensor  # (3, S, W): a verdict's first state or -1, the end of its states, its delay
    bounds: Tensor  # these three are those of `Layout`
    entity: Tensor
    length: Tensor
    form: Form

    @property
    def arrays(self) -> dict[str, Tensor]:
        """The fields but `form`, by name."""
        return {name: getattr(self, name) for name in ARRAYS}

    def with_arrays(self, **arrays: Tensor) -> "KernelInputs":
        """These inputs with some arrays replaced, and the form told of any optional one."""
        used: dict[str, Tensor] = {flag: True for name, flag in _OPTIONAL.items() if name in arrays}
        return self._replace(**arrays, form=self.form._replace(**used))
