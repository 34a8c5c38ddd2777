"""Which keys of a record could be blanked: a beam search that adds one blank at a time."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.tables.data.keys import ANY
from rarecast.models.tables.data.matching import blanked, narrow

# Given patterns, the risk of a record with each, and how many people are expected to match it.
type Judge = Callable[[Ints], tuple[Floats, Floats]]

_TRIES_A_STEP = 200_000
_NARROWEST, _WIDEST = 2, 20


class Actions(NamedTuple):
    """Ways to blank some patterns. All four arrays have one shape.

    Attributes
    ----------
    pattern
        The position of the pattern.
    mask
        The keys to blank, one bit a key.
    loss
        The sum of their importances.
    risk
        The risk that is left.
    """

    pattern: Ints
    mask: Ints
    loss: Floats
    risk: Floats

    def take(self, which: Ints | Bools | tuple[slice, Ints]) -> Self:
        """Some of them."""
        return type(self)(self.pattern[which], self.mask[which], self.loss[which], self.risk[which])

    def efficient(self) -> Self:
        """Those that no cheaper one beats, shape (steps, patterns), with the risk falling by step.

        A pattern that has fewer steps than others repeats its last.
        """
        ordered = self.take(np.lexsort((self.risk, self.loss, self.pattern)))
        lowest = pd.Series(ordered.risk).groupby(ordered.pattern).cummin().to_numpy()
        is_first = np.diff(ordered.pattern, prepend=-1) > 0
        kept = ordered.take(is_first | (np.diff(lowest, prepend=0) < 0))
        steps = np.bincount(kept.pattern)
        step = np.arange(steps.max())[:, None].clip(max=steps - 1)
        return kept.take(steps.cumsum() - steps + step)

    def cheapest(self, limit: float) -> Floats:
        """For each pattern, the least loss at which the risk is within the limit."""
        least = np.full(self.pattern.max() + 1, np.inf)
        np.minimum.at(least, self.pattern[self.risk <= limit], self.loss[self.risk <= limit])
        return least


def search(
    patterns: Ints,
    importance: Floats,
    judge: Judge,
    enough: Floats | float,
    exact: Floats | None = None,
) -> Actions:
    """Try ever more blanks in each pattern, until its risk is low `enough` as cheaply as can be.

    Only the most promising sets of blanks are extended: those that gain the most look-alikes for
    their loss. With few keys or few records the beam is so wide that every set is tried.
    `exact` is the risk with no blank, if that is known better than `judge` knows it.
    """
    patterns, keys = narrow(patterns), np.arange(patterns.shape[1])
    width = np.clip(_TRIES_A_STEP // patterns.size, _NARROWEST, _WIDEST)
    # Where no blank has gained a look-alike yet, the rarest level goes first.
    rarity = -np.log([np.bincount(key - ANY)[key - ANY] / len(key) for key in patterns.T]).T
    owner, mask = np.arange(len(patterns)), np.zeros(len(patterns), np.int64)
    loss, hint, cheapest = np.zeros(len(owner)), np.zeros(len(owner)), np.full(len(owner), np.inf)
    tried, at_first = list[Actions](), np.empty(0)
    while len(owner):
        now = blanked(patterns[owner], mask)
        risk, people = judge(now)
        risk = risk if tried or exact is None else exact
        tried.append(Actions(owner, mask, loss, risk))
        is_safe = risk <= np.broadcast_to(enough, len(patterns))[owner]
        np.minimum.at(cheapest, owner[is_safe], loss[is_safe])

        company = np.log((people - 1).clip(0) + 0.05)
        at_first = at_first if len(at_first) else company
        promise = (company - at_first[owner] + 0.01 * hint) / loss.clip(importance.min())
        unsafe = np.flatnonzero(~is_safe)
        unsafe = unsafe[np.lexsort((-promise[unsafe], owner[unsafe]))]
        rank = np.arange(len(unsafe)) - np.searchsorted(owner[unsafe], owner[unsafe])
        beam = unsafe[rank < width]

        could_pay = loss[beam, None] + importance <= cheapest[owner[beam], None] * (1 + 1e-12)
        parent, key = np.nonzero(could_pay & (now[beam] != ANY))
        owner, mask = owner[beam[parent]], mask[beam[parent]] | 1 << key
        hint = hint[beam[parent]] + rarity[owner, key]
        is_new = ~pd.DataFrame({"owner": owner, "mask": mask}).duplicated().to_numpy()
        owner, mask, hint = owner[is_new], mask[is_new], hint[is_new]
        loss = sum((importance[k] * (mask >> k & 1) for k in keys), np.zeros(len(mask)))
    return Actions(*map(np.concatenate, zip(*tried, strict=True)))
