"""The hidden chain: its priors, and the states into which the named ones are expanded."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from rarecast.models.arrays import Ints
from rarecast.models.hmm.maths import Namespace, Parameters, Tensor
from rarecast.models.hmm.priors import Prior

_STAYING = 4.0  # the prior count of staying in a state, against one for each move


def chain_priors(n: int, prevalence: float | None, duration: float | None) -> dict[str, Prior]:
    """The priors of what the pins leave to learn. The common states are all but the last."""

    def flat(size: int, dim: str) -> Prior:
        return Prior("Dirichlet", (np.ones(size),), (dim,))

    def sticky(size: int, dim: str) -> Prior:
        return Prior("Dirichlet", (1 + (_STAYING - 1) * np.eye(size),), (dim, f"next_{dim}"))

    if n == 1:
        return {}
    if prevalence is None and duration is None:
        return {"initial": flat(n, "state"), "transition": sticky(n, "state")}
    priors: dict[str, Prior] = {}
    move = Prior("Beta", (1, _STAYING))
    if prevalence is None:
        priors |= {"initial": flat(n, "state"), "entry": move}
    if duration is None:
        priors["exit"] = move
    if n > 2:
        priors["common_transition"] = sticky(n - 1, "common_state")
        priors["exit_shares"] = flat(n - 1, "common_state")
        if prevalence is not None:
            priors["common_initial"] = flat(n - 1, "common_state")
    return priors


def pinned_chain(
    xp: Namespace, n: int, prevalence: float | None, duration: float | None, learned: Parameters
) -> Parameters:
    """Those of `initial` and `transition` that follow from the pins and from what is `learned`.

    Every common state enters the last with the same probability, so in the long run
    prevalence / (1 - prevalence) = entry / exit, and duration = 1 / exit.
    """
    one, place, share = xp.as_tensor(np.ones(1)), np.eye(n), prevalence or 0.0
    if "transition" in learned:
        return {}
    if n == 1:
        return {"initial": one, "transition": one[None]}
    common, last = place[:-1], place[-1]  # these put the common states and the last among all
    leaving = learned["exit"][..., None] if duration is None else one / duration
    entry = learned["entry"][..., None] if prevalence is None else leaving * share / (1 - share)
    among = learned.get("common_transition", one[None]) @ common
    entering = among * (1 - entry[..., None]) + entry[..., None] * last
    rare = learned.get("exit_shares", one) @ common * leaving + (1 - leaving) * last
    chain = {"transition": xp.as_tensor(common.T) @ entering + rare[..., None, :] * last[:, None]}
    if prevalence is None:
        return chain
    return {
        "initial": learned.get("common_initial", one) @ common * (1 - share) + share * last
    } | chain


@dataclass(frozen=True)
class Memory:
    """Hidden states that are a named state and the `length` before it, as Hamilton's form needs."""

    n_states: int
    length: int

    @cached_property
    def history(self) -> Ints:
        """(hidden, 1 + length): the named state now, a step ago, and so on."""
        return np.array([*product(range(self.n_states), repeat=1 + self.length)])

    @property
    def hidden(self) -> Ints:
        """The named state of each hidden one."""
        return self.history[:, 0]

    def initial(self, initial: Tensor, transition: Tensor) -> Tensor:
        """No row bears on the states before the first, so they are taken as all equally likely."""
        return initial[..., self.hidden] / self.n_states**self.length if self.length else initial

    def transitions(self, matrices: Tensor) -> Tensor:
        """(..., hidden, hidden), from matrices over the named states."""
        if not self.length:
            return matrices
        follows = (self.history[:, None, :-1] == self.history[:, 1:]).all(axis=-1)
        return matrices[..., self.hidden[:, None], self.hidden] * follows.astype(float)


@dataclass(frozen=True)
class Phases:
    """Each named state as a row of phases, so that its stays are negative binomial, not geometric.

    At each step a coin is tossed until it shows "stay". Every other outcome moves one phase on, and
    the state ends when no phase is left. The coin is set so that the mean duration remains
    1 / (1 - transition[k, k]), and the more phases there are, the less the duration varies.
    """

    shapes: tuple[int, ...]

    @cached_property
    def hidden(self) -> Ints:
        """The named state of each phase."""
        return np.repeat(np.arange(len(self.shapes)), self.shapes)

    def initial(self, initial: Tensor, transition: Tensor) -> Tensor:
        """A state's probability is divided among its phases as its time is in the long run."""
        stay, first = self._stay(transition), (self._phase == 0).astype(float)
        shares = (first + (1 - first) * stay) / (1 + (self._shape - 1) * stay)
        return initial[..., self.hidden] * shares

    def transitions(self, matrices: Tensor) -> Tensor:
        """(..., phase, phase), from matrices over the named states."""
        phase, shape, same = self._phase, self._shape[:, None], self.hidden[:, None] == self.hidden
        onward, out = same & (phase >= phase[:, None]), ~same & (phase == 0)
        passed = np.where(onward, phase, shape - 1) - phase[:, None]
        stay = self._stay(matrices)[..., None]
        leave = matrices[..., self.hidden[:, None], self.hidden] * (1 + (shape - 1) * stay)
        return (1 - stay) ** passed * (stay * onward.astype(float) + leave * out.astype(float))

    @property
    def _shape(self) -> Ints:
        return np.array(self.shapes)[self.hidden]

    @property
    def _phase(self) -> Ints:
        return np.concatenate([np.arange(shape) for shape in self.shapes])

    def _stay(self, matrices: Tensor) -> Tensor:
        diagonal = matrices[..., self.hidden, self.hidden]
        return diagonal / (diagonal + self._shape * (1 - diagonal))
