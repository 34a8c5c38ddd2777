"""The forward and backward recursions, for one block of entities at one entity level.

They work in scaled probabilities. Each step's emissions are divided by the largest, and the first
step is taken in logs, so a state's probability is lost only when it falls below 1e-307. That does
no harm while every transition has probability `SAFE` or more, since each state is then refilled
with far more than it lost. Where a transition is smaller, or zero, the forward pass also carries a
bound on what the lost mass could have grown to. If that matters, the same recursions run in logs.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import inf

from rarecast.models.hmm.kernel.inputs import ARRAYS, Form
from rarecast.models.hmm.kernel.lanes.formula import IN_LANES, Formula, evaluate, leaves, linear
from rarecast.models.hmm.kernel.lanes.functions import LOG_TWO, exp, frexp, larger, log
from rarecast.models.hmm.kernel.lanes.tracing import Code, Number, Value, where

SAFE = 1e-100
_TINY = 1e-307  # the most that a state loses in a step, and the unit of the bound
_NO_DENSITY = -1e300  # stands in for -inf where it would be subtracted from itself
_MOST_UNROLLED, _CHUNK = 8, 32  # states, and steps


class Recursions:
    """Writes the steps of a pass into `code`.

    The joint probability of each state and the rows so far is exp(`total`) times `belief`, whose
    sum is `mass`. `filtered` keeps the belief of every step. Both are in logs if `in_logs`.
    Where a lane is a piece of a series, `future` is the log of how each state at its end suits the
    later pieces. For a form `in_windows`, one more array follows the inputs. It has a row for each
    block: every lane's lowest level, and then how many levels to sum over from there.
    """

    def __init__(self, code: Code, form: Form, in_logs: bool) -> None:
        self.code, self.form, self.in_logs = code, form, in_logs
        self.given = given = {name: code.argument(*array) for name, array in ARRAYS.items()}
        n = form.n_states
        (longest := code.local(kind="i64", width=1))[()] = 0
        for block in code.range(given["entity"].shape[0]):
            longest[()] = larger(longest[()], given["bounds"][block + 1] - given["bounds"][block])
        self.most_steps = longest[()]
        self._unrolled = n <= _MOST_UNROLLED and not in_logs
        self.formula = form.formula or linear(form.n_statistics, form.looks_up)
        found = leaves(self.formula)
        tabled = [leaf for leaf in found if leaf[0] == "table"]
        self.n_columns = max(
            (first + stride * (n - 1) + 1 for _, first, stride in tabled), default=0
        )
        self.n_natural = 1 + max((j for kind, j, *_ in found if kind == "natural"), default=-1)
        if form.in_windows:
            self._windows, self._natural = code.argument(2, "i64"), code.local(n, self.n_natural)
        self._looked_up = code.local(self.n_columns)
        self.start, self.belief, self.smoothed, self.future = (code.local(n) for _ in range(4))
        self._emitted, self._predicted, self._ratio = (code.local(n) for _ in range(3))
        self.lost, self._carried = code.local(n), code.local(n)
        self.total, self.mass, self._tops = code.local(), code.local(), code.local(_CHUNK)
        self.filtered = code.local(self.most_steps, n)
        self.flow = code.local(n * n)  # by edge, as are the moves
        self._moves = code.local(n * n, width=code.width if form.moves_vary else 1)
        self._edges = code.local(n * n, 2, kind="i64", width=1)
        self.unsafe, self._n_edges = self._find_edges()
        if not form.moves_vary:
            for edge, i, j in self.edges():
                self._moves[edge] = self._held(given["transition"][0, i, j])

    def states(self, first: int = 0) -> Iterable[Number]:
        """A loop over the states. A few are written out, which keeps them in registers."""
        return self.each(self.form.n_states, first)

    def each(self, stop: int, first: int = 0) -> Iterable[Number]:
        """A loop that is written out if that over the states is."""
        return range(first, stop) if self._unrolled else self.code.range(stop, first)

    def edges(self) -> Iterator[tuple[Number, Number, Number]]:
        """A loop over each move's number, origin and target. Many states skip impossible moves."""
        if self._unrolled:
            pairs = product(range(self.form.n_states), repeat=2)
            return ((edge, i, j) for edge, (i, j) in enumerate(pairs))
        return ((e, self._edges[e, 0], self._edges[e, 1]) for e in self.code.range(self._n_edges))

    def probability(self, held: Value) -> Value:
        """A belief as a plain probability."""
        return exp(held) if self.in_logs else held

    def log_probability(self, held: Value) -> Value:
        """A belief in logs."""
        return held if self.in_logs else log(held)

    def enter(self, block: Value) -> None:
        """Turn to a block of entities."""
        self.block, self.first = block, self.given["bounds"][block]
        self.n_steps = self.given["bounds"][block + 1] - self.first
        self.length = self.given["length"].lanes[block]

    def entities(self, first_piece: bool = False) -> Iterator[tuple[Value, Value]]:
        """A loop over each lane of the block that is in use, and its entity."""
        for lane in self.code.range(1 if first_piece and self.form.in_pieces else self.code.width):
            with self.code.when((entity := self.given["entity"][self.block, lane]) >= 0):
                yield lane, entity

    def levels(self) -> Iterable[Number]:
        """A loop over the block's levels."""
        if self.form.in_windows:
            return self.code.range(self._windows[self.block, self.code.width])
        return self.code.range(self.given["start"].shape[1]) if self.form.has_levels else [0]

    def begin(self, level: Number) -> None:
        """Stand before the block's first step, at one level."""
        self.level, start = level, self.given["start"]
        self.total[()], self.mass[()] = 0.0, 1.0
        for k in self.states():
            self.start[k] = start[0, level, k]
        with self.code.when(start.length > 1):
            for lane, entity in self.entities():
                for k in self.states():
                    self.start.numbers[k, lane] = start[entity, level, k]
        for lane in self.code.range(self.code.width) if self.form.in_windows else ():
            for k in self.states():
                self.start.numbers[k, lane] = start[0, self._level_of(lane), k]
                for j in range(self.n_natural):
                    own = self.given["natural"][self._level_of(lane), k, j]
                    self._natural.numbers[k, j, lane] = own

    def advance(self, start: Number, stop: Value, now: Number = inf) -> Iterator[Value]:
        """A loop that takes in these steps, with the verdicts that have come by `now`.

        The emissions of a few steps are worked out first. In a loop of their own they do not wait
        for the belief, so the processor overlaps them.
        """
        for first in self.code.range(stop, start, _CHUNK):
            end = where(first + _CHUNK < stop, first + _CHUNK, stop)
            for t in self.code.range(end, first):
                self._emit(t, now)
                if not self.in_logs:
                    self._tops[t - first] = self._exponentiate()
                for k in self.states():
                    self.filtered[t, k] = self._emitted[k]
            for t in self.code.range(end, first):
                self._update(t, self._tops[t - first])
                yield t

    def bound_losses(self, t: Value) -> None:
        """After step t, update `lost`. It moves as the belief does, and gains a unit each step."""
        for k in self.states():
            self._carried[k] = -0.0
        with self.code.when(t > 0):
            for edge, i, j in self.edges():
                self._carried[j] += self.lost[i] * self._moves[edge]
        for k in self.states():
            self.lost[k] = (self._carried[k] * self._emitted[k] + 1.0) * self._scale

    def log_likelihood(self) -> Value:
        """Of the steps so far; -inf if no path allows them, or if it is not a number."""
        return where(self.belief_sum() > 0.5, self.total[()] + log(self.mass[()]), -inf)

    def belief_sum(self) -> Value:
        """It is `mass`, until a lane's entity has ended."""
        return self._sum(lambda k: self.probability(self.belief[k]))

    def look_up(self, slot: Value) -> None:
        """Fetch the table's entries for a step, and ask the cache for later statistics."""
        for leaf in leaves(self.formula):
            if leaf[0] == "statistic":
                self.given["statistics"].lanes.prefetch((leaf[1], slot))
        for lane in self.code.range(self.code.width) if self.n_columns else ():
            pattern = self.given["table_index"][slot, lane]
            for column in self.each(self.n_columns):
                entry = self.given["table"][larger(0, pattern), self._level_of(lane), column]
                self._looked_up.numbers[column, lane] = where(pattern >= 0, entry, 0.0)

    def values(self, formulas: Iterable[Formula], k: Number, slot: Value) -> list[Value]:
        """Formulas over the leaves of the log-density, in state k, after `look_up`."""
        known, code = {}, self.code
        for leaf in leaves(self.formula):
            if leaf[0] == "natural" and self.form.in_windows:
                known[leaf] = self._natural[k, leaf[1]]
            elif leaf[0] == "natural":
                known[leaf] = self.given["natural"][self.level, k, leaf[1]]
            elif leaf[0] == "statistic":
                known[leaf] = self.given["statistics"].lanes[leaf[1], slot]
            else:
                known[leaf] = self._looked_up[leaf[1] + leaf[2] * k]
        operations = IN_LANES | {"number": lambda x: code.cast(x, "double", 1)}
        return [evaluate(formula, known, operations) for formula in formulas]

    def step_back(self, t: Value) -> None:
        """Turn `smoothed` at step t into that at t - 1, and add the move's gradient to `flow`.

        P(i at t - 1 | all) = filtered(i) sum_j transition(i, j) smoothed(j) / predicted(j).
        """
        belief, predicted, ratio = self.belief, self._predicted, self._ratio
        for k in self.states():
            belief[k] = self.filtered[t - 1, k]
        self._predict(t, _TINY)
        for k in self.states():
            ratio[k] = self.smoothed[k] / (1.0 if self.in_logs else predicted[k])
            self.smoothed[k] = -0.0  # adding to this costs nothing, where adding to 0.0 does
        for edge, i, j in self.edges():
            move = self._moves[edge]
            if self.in_logs:
                pair = ratio[j] * exp(belief[i] + move - larger(_NO_DENSITY, predicted[j]))
                self.flow[edge] += where(move > -inf, pair * exp(0.0 - move), 0.0)
                self.smoothed[i] += pair
            else:
                self.flow[edge] += belief[i] * ratio[j]
                self.smoothed[i] += move * ratio[j]
        if not self.in_logs:
            for k in self.states():
                self.smoothed[k] *= belief[k]

    def _level_of(self, lane: Value) -> Number:
        return self._windows[self.block, lane] + self.level if self.form.in_windows else self.level

    def _held(self, probability: Value) -> Value:
        return log(probability) if self.in_logs else probability

    def _find_edges(self) -> tuple[Value, Value]:
        """List the moves that any matrix allows. Return whether one is unsafe, and their number."""
        code, transition = self.code, self.given["transition"]
        least, most, count = (
            code.local(width=1),
            code.local(width=1),
            code.local(kind="i64", width=1),
        )
        least[()], count[()] = 1.0, 0
        for i in code.range(self.form.n_states):
            for j in code.range(self.form.n_states):
                most[()] = 0.0
                for matrix in code.range(transition.shape[0]):
                    move = transition[matrix, i, j]
                    least[()], most[()] = where(move < least[()], move, least[()]), most[()] + move
                self._edges[count[()], 0], self._edges[count[()], 1] = i, j
                count[()] += where(most[()].differs(0.0), 1, 0)
        return least[()] < SAFE, count[()]

    def _emit(self, t: Value, now: Number) -> None:
        """Fill `emitted` with each state's log-density."""
        known, slot = self.given["known"].lanes, self.first + t
        self.look_up(slot)
        for k in self.states():
            (density,) = self.values([self.formula], k, slot)
            if self.form.has_verdicts:
                told = (known[0, slot] >= 0.0) & (known[2, slot] + t <= now)
                density = where(
                    told & ((known[0, slot] > k) | (known[1, slot] <= k)), -inf, density
                )
            self._emitted[k] = density
        with self.code.when(t.equals(0)):
            for k in self.states():
                self._emitted[k] += self.start[k]

    def _exponentiate(self) -> Value:
        """Take `emitted` out of logs, as ratios to the largest. Return the log of that."""
        emitted, highest = self._emitted, self.code.local()
        highest[()] = _NO_DENSITY
        for k in self.states():
            highest[()] = larger(highest[()], emitted[k])
        top, first = highest[()], emitted[0]
        # The likeliest state's emission is 1, so state 0 borrows its turn: K - 1 exponentials.
        emitted[0] = where(first.equals(top), 1.0, 0.0)
        for k in self.states(1):
            is_top = emitted[k].equals(top)
            ratio = exp(where(is_top, first, emitted[k]) - top)
            emitted[0], emitted[k] = where(is_top, ratio, emitted[0]), where(is_top, 1.0, ratio)
        return top

    def _update(self, t: Value, top: Value) -> None:
        """Multiply the predicted probabilities by the emissions, which wait in `filtered`."""
        belief, emitted, predicted = self.belief, self._emitted, self._predicted
        for k in self.states():
            predicted[k] = 0.0 if self.in_logs else 1.0
        with self.code.when(t > 0):
            self._predict(t)
        for k in self.states():
            own = self.filtered[t, k]
            belief[k] = own + predicted[k] if self.in_logs else own * predicted[k]
            emitted[k] = belief[k] if self.in_logs else own
        if self.in_logs:
            top = self._exponentiate()
            mass = self._sum(emitted.__getitem__)
        else:  # dividing by a power of two is exact, and quicker than dividing by the sum
            mass, twos, self._scale = frexp(self._sum(belief.__getitem__))
            top += twos * LOG_TWO
        for k in self.states():
            scaled = belief[k] - top if self.in_logs else belief[k] * self._scale
            belief[k] = self.filtered[t, k] = scaled
        self.mass[()] = where(self.length > t, mass, self.mass[()])
        self.total[()] += where(self.length > t, top, 0.0)

    def _sum(self, term: Callable[[Number], Value]) -> Value:
        """Over the states. It is never quite zero."""
        total = self.code.local()
        total[()] = _TINY
        for k in self.states():
            total[()] += term(k)
        return total[()]

    def _predict(self, t: Value, least: float = -0.0) -> None:
        """Fill `predicted` with the probabilities at step t, from the `belief` before it."""
        belief, moves, predicted, top = self.belief, self._moves, self._predicted, self._carried
        if self.form.moves_vary:
            for lane in self.code.range(self.code.width):
                matrix = self.given["transition_index"][self.first + t, lane]
                for edge, i, j in self.edges():
                    moves.numbers[edge, lane] = self._held(self.given["transition"][matrix, i, j])
        for k in self.states():
            predicted[k] = 0.0 if self.in_logs else least
        if not self.in_logs:
            for edge, i, j in self.edges():
                predicted[j] += belief[i] * moves[edge]
            return
        for k in self.states():
            top[k] = _NO_DENSITY
        for edge, i, j in self.edges():
            top[j] = larger(top[j], belief[i] + moves[edge])
        for edge, i, j in self.edges():
            predicted[j] += exp(belief[i] + moves[edge] - top[j])
        for k in self.states():
            predicted[k] = top[k] + log(predicted[k])
