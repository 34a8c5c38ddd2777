"""Reverse-mode differentiation of the NumPy formulas that models are written in.

It knows the operators and the functions of `maths.NUMPY`. PyTensor would give the same gradients,
but importing it and rewriting a graph take longer than a whole search for modes.
"""

from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import count

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from rarecast.models.arrays import Floats
from rarecast.models.hmm.maths import Tensor

type _Pullback = Callable[[Floats], Floats]

_ORDER = count()
# For each input of a function: its gradient, from the output y, its gradient g and the inputs.
_RULES: dict[np.ufunc, tuple[Callable[..., Floats], ...]] = {
    np.add: (lambda g, y, a, b: g, lambda g, y, a, b: g),
    np.subtract: (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    np.multiply: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    np.divide: (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    np.power: (lambda g, y, a, b: g * b * a ** (b - 1), lambda g, y, a, b: g * y * np.log(a)),
    np.matmul: (lambda g, y, a, b: g @ b.mT, lambda g, y, a, b: a.mT @ g),
    np.negative: (lambda g, y, a: -g,),
    np.absolute: (lambda g, y, a: g * np.sign(a),),
    np.exp: (lambda g, y, a: g * y,),
    np.log: (lambda g, y, a: g / a,),
    np.log1p: (lambda g, y, a: g / (1 + a),),
    np.sqrt: (lambda g, y, a: g / (2 * y),),
    special.expit: (lambda g, y, a: g * y * (1 - y),),
    special.gammaln: (lambda g, y, a: g * special.digamma(a),),
}


class Traced(NDArrayOperatorsMixin):
    """An array that remembers, for each of its `parents`, how to pass a gradient back to it."""

    def __init__(self, value: Tensor, parents: Iterable[tuple[Tensor, _Pullback]] = ()) -> None:
        self.value = np.asarray(value)
        self.shape, self.ndim = self.value.shape, self.value.ndim
        self.parents = [pair for pair in parents if isinstance(pair[0], Traced)]
        self.order = next(_ORDER)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Tensor, **_: object) -> Tensor:
        values = [value_of(one) for one in inputs]
        y = ufunc(*values)
        if y.dtype == bool:
            return y
        pullbacks = (lambda g, rule=rule: rule(g, y, *values) for rule in _RULES[ufunc])
        return Traced(y, zip(inputs, pullbacks, strict=True))

    def __array_function__(
        self,
        function: Callable[..., Floats],
        _: object,
        args: Sequence[Tensor],
        kwargs: dict[str, int],
    ) -> Tensor:
        if function in (np.stack, np.concatenate):
            parts, axis = [np.asarray(value_of(one)) for one in args[0]], kwargs.get("axis", 0)
            ends = np.cumsum([1 if function is np.stack else part.shape[axis] for part in parts])
            pullbacks = (
                lambda g, i=i: np.split(g, ends, axis)[i].reshape(parts[i].shape)
                for i in range(len(parts))
            )
            return Traced(function(parts, axis=axis), zip(args[0], pullbacks, strict=True))
        y = function(*map(value_of, args), **kwargs)
        if function is np.where:
            chosen, a, b = args
            pair = (a, lambda g: np.where(chosen, g, 0)), (b, lambda g: np.where(chosen, 0, g))
            return Traced(y, pair)
        if function is np.cumsum:
            axis = kwargs["axis"]
            return Traced(y, [(self, lambda g: np.flip(np.flip(g, axis).cumsum(axis), axis))])
        return y if function in (np.zeros_like, np.ones_like, np.max, np.shape) else NotImplemented

    def __getitem__(self, index: Tensor) -> "Traced":
        def scattered(g: Floats) -> Floats:
            if np.may_share_memory(y, self.value):  # a view takes no entry twice
                total = np.zeros(self.shape)
                total[index] = g
                return total
            places = np.arange(self.value.size).reshape(self.shape)[index]
            return np.bincount(places.ravel(), g.ravel(), self.value.size).reshape(self.shape)

        return Traced(y := self.value[index], [(self, scattered)])

    def __len__(self) -> int:
        return len(self.value)

    def reshape(self, shape: Sequence[int]) -> "Traced":
        """As in NumPy."""
        return Traced(self.value.reshape(shape), [(self, lambda g: g.reshape(self.shape))])

    def swapaxes(self, first: int, second: int) -> "Traced":
        """As in NumPy."""
        swapped = self.value.swapaxes(first, second)
        return Traced(swapped, [(self, lambda g: g.swapaxes(first, second))])

    def sum(self, axis: int | tuple[int, ...], keepdims: bool = False) -> "Traced":
        """As in NumPy."""
        kept = self.value.sum(axis, keepdims=True)
        y = kept if keepdims else kept.squeeze(axis)
        return Traced(y, [(self, lambda g: np.broadcast_to(g.reshape(kept.shape), self.shape))])


def value_of(array: Tensor) -> Tensor:
    """The plain array, whether it was traced or not."""
    return array.value if isinstance(array, Traced) else array


def pull_back(outputs: Iterable[tuple[Tensor, Tensor]], inputs: Iterable[Traced]) -> list[Floats]:
    """The gradient of sum(output * weight), over the pairs in `outputs`, for each of `inputs`."""
    totals: dict[int, Floats] = {}
    waiting: list[tuple[int, Traced]] = []

    def add(node: Traced, g: Floats) -> None:
        if g.shape != node.shape:  # undo any broadcasting
            g = g.sum(tuple(range(g.ndim - node.ndim)))
            g = g.sum(tuple(i for i, n in enumerate(node.shape) if n == 1), keepdims=True)
        if node.order not in totals:
            heappush(waiting, (-node.order, node))
        totals[node.order] = totals[node.order] + g if node.order in totals else g

    for output, weight in outputs:
        if isinstance(output, Traced):
            add(output, weight + np.zeros(output.shape))
    while waiting:  # the newest first, so that each node has its whole gradient when its turn comes
        node = heappop(waiting)[1]
        g = totals.pop(node.order) if node.parents else totals[node.order]
        for parent, pullback in node.parents:
            add(parent, pullback(g))
    return [totals.get(node.order, np.zeros(node.shape)) for node in inputs]
