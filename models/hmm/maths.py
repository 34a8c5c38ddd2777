"""Links, and the array functions that let one formula serve NumPy and PyTensor alike.

A function that takes `xp` works on arrays when given `NUMPY`, which is how a saved fit scores
without PyMC, and builds a graph when given `pytensor.tensor`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol  # noqa: TID251 (PyTensor's variables have no types)

import numpy as np
from scipy import special

type Namespace = ModuleType | SimpleNamespace
type Random = np.random.Generator | _SymbolicGenerator
type Tensor = Any  # a NumPy array or a PyTensor variable
type Parameters = dict[str, Tensor]

_SHARED_NAMES = "concatenate cumsum exp log log1p ones_like sqrt stack where zeros_like"


class _SymbolicGenerator(Protocol):
    def __getattr__(self, family: str) -> Callable[..., Tensor]: ...


def _softmax(x: Tensor, axis: int) -> Tensor:
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in _SHARED_NAMES.split()},
    as_tensor=lambda x: x if hasattr(x, "shape") else np.asarray(x),
    gammaln=special.gammaln,
    sigmoid=special.expit,
    special=SimpleNamespace(softmax=_softmax),
)


@dataclass(frozen=True)
class Link:
    """Maps a mean onto the real line, where levels and covariates add to it."""

    name: str
    apply: Callable[[Namespace, Tensor], Tensor]
    invert: Callable[[Namespace, Tensor], Tensor]
    log_slope: Callable[[Namespace, Tensor], Tensor]  # log of the derivative of `invert`

    def __reduce__(self) -> str:
        return self.name.upper()


IDENTITY = Link("identity", lambda xp, x: x, lambda xp, x: x, lambda xp, x: 0.0 * x)
LOG = Link("log", lambda xp, x: xp.log(x), lambda xp, x: xp.exp(x), lambda xp, x: x)
LOGIT = Link(
    "logit",
    lambda xp, x: xp.log(x) - xp.log1p(-x),
    lambda xp, x: xp.sigmoid(x),
    lambda xp, x: xp.log(xp.sigmoid(x)) + xp.log(xp.sigmoid(-x)),
)
