"""Global recoding: the coarser keys that save more blanks than their lost detail is worth."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from numbers import Real

import numpy as np

from rarecast.decisions.cells.protection.rule import Rule, shortfall
from rarecast.decisions.cells.protection.search import search
from rarecast.inference.tables.margins.population import Population
from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data.keys import Key, Level, as_level, per_key
from rarecast.models.tables.data.matching import Matcher, recode
from rarecast.models.tables.data.recoding import binned, grouped, recoding_to
from rarecast.models.tables.data.table import Table

type Grouping = Mapping[object, object]
# For a key, one grouping or ever coarser ones, or the edges of bins.
type Hierarchies = Mapping[str, Grouping | Sequence[Grouping] | Sequence[float]]

_CELLS_JUDGED = 1000
_MOST_BANDS = 50


def alternatives(table: Table, hierarchies: Hierarchies | None) -> list[list[Key]]:
    """For each key, itself and then its coarser forms: those given, or bands if it is ordinal."""
    if hierarchies is None:
        return [[key] for key in table.key_list]
    given = {
        choose("key", name, table.keys): h for name, h in per_key("recode", hierarchies).items()
    }
    return [
        [key, *(_stated(key, given[key.name]) if key.name in given else _bands(key))]
        for key in table.key_list
    ]


def detail_lost(table: Table, k: int, key: Key) -> float:
    """How much of key `k` a coarser form of it hides, from 0 for nothing to 1 for a blank.

    It is the spread that is left within groups, as a share of the whole spread: the standard
    deviation of the rank for an ordinal key, and else the chance that two records differ.
    """
    if key is table.key_list[k] or key.finer is None:
        return 0.0
    records = table.margin(k) * np.array([x is not None for x in table.key_list[k].levels]) + 1e-12
    rank = records.cumsum() - records / 2

    def spread(groups: Ints) -> float:
        size = np.bincount(groups, records)[groups]
        if not key.ordinal:
            return float(records @ (1 - records / size))
        return math.sqrt(records @ (rank - np.bincount(groups, records * rank)[groups] / size) ** 2)

    return min(spread(key.finer[1]) / max(spread(0 * key.finer[1]), 1e-9), 1.0)


def under(keys: Sequence[Key], table: Table, rule: Rule) -> Rule:
    """The rule for the recoded table, where a blank can only lose the detail that is left."""
    lost = np.array([detail_lost(table, k, key) for k, key in enumerate(keys)])
    return replace(rule, importance=rule.importance * (1 - lost).clip(1e-3))


def coarsen(forms: list[list[Key]], rule: Rule, population: Population) -> list[Key]:
    """One form of each key, changed one key at a time while the total expected cost falls.

    The cost of the blanks is judged on a sample of the cells, the same for every recoding.
    """
    table = population.fit.table
    patterns = table.patterns(table.codes, population.wildcard)
    judged = population.generator().permutation(len(patterns))[:_CELLS_JUDGED]

    @cache
    def cost(choice: tuple[int, ...]) -> float:
        """The mean cost of a record, under these forms of the keys."""
        keys = [own[i] for own, i in zip(forms, choice, strict=True)]
        recoding, local = recoding_to(keys, table), under(keys, table, rule)
        coarse = recode(patterns, recoding)
        judge = partial(population.recoded(recoding).risk, threshold=rule.threshold)
        actions = search(coarse[judged], local.importance, judge, local.enough()).efficient()
        each = local.expected_costs(actions).min(axis=0)
        if rule.k is not None:
            judge = partial(shortfall, Matcher.of(coarse, table.counts[:, None]), rule.k)
            each = np.maximum(each, search(coarse[judged], local.importance, judge, 0).cheapest(0))
        lost = (rule.importance - local.importance).sum()
        return float(lost + np.average(each, weights=table.counts[judged]))

    best, before = (0,) * len(forms), None
    while best != before and any(len(own) > 1 for own in forms):
        before = best
        for k in np.argsort(np.negative(table.shape), kind="stable"):
            best = min(
                [best, *((*best[:k], i, *best[k + 1 :]) for i in range(len(forms[k])))], key=cost
            )
    return [own[i] for own, i in zip(forms, best, strict=True)]


def _stated(key: Key, hierarchy: object) -> Iterator[Key]:
    """The forms that a user gave. A grouping may name the key's levels or the groups before it."""
    steps = list(hierarchy) if isinstance(hierarchy, list | tuple) else [hierarchy]
    if steps and len(edges := [float(x) for x in steps if isinstance(x, Real)]) == len(steps):
        yield binned(key, edges)
        return
    now: dict[Level, Level] = {level: level for level in key.levels if level is not None}
    for step in steps:
        if not isinstance(step, Mapping):
            raise InputError(f"Recode {key.name!r} by a dict from levels to groups, not {step!r}.")
        group_of = {str(as_level(old)): as_level(new) for old, new in _pairs(step)}
        if not group_of.keys() & set(map(str, [*now, *now.values()])):
            raise InputError(
                f"The recoding of {key.name!r} names none of its levels, such as {key.levels[0]!r}."
            )
        now = {x: group_of.get(str(x), group_of.get(str(was), was)) for x, was in now.items()}
        yield grouped(key, {old: old if new is None else new for old, new in now.items()})


def _pairs(grouping: Grouping) -> Iterable[tuple[object, object]]:
    """Each level with its group, from {level: group} or from {group: [levels]}."""
    for name, given in grouping.items():
        yield from ((x, name) for x in given) if isinstance(given, list) else [(name, given)]


def _bands(key: Key) -> Iterator[Key]:
    """Bands of a round width for numbers, and else of 2, 4 or 8 neighbouring levels."""
    levels = [level for level in key.levels if level is not None]
    values = [float(level) for level in levels if isinstance(level, int | float)]
    if not key.ordinal or len(levels) < 4:
        return
    if len(values) < len(levels) or not np.isfinite(values).all():
        for size in (size for size in (2, 4, 8) if 2 * size <= len(levels)):
            runs = [run for run in batched(levels, size) if len(run) > 1]
            yield grouped(key, {x: f"{run[0]} to {run[-1]}" for run in runs for x in run})
        return
    low, high = min(values), max(values)
    unit = 10.0 ** math.floor(math.log10(high - low))
    for width in np.outer([0.01, 0.1, 1], [1, 2, 5]).ravel() * unit:
        edges = np.arange(math.floor(low / width), math.floor(high / width) + 2) * width
        if 3 < len(edges) <= min(_MOST_BANDS, len(levels) // 2 + 1) + 1:
            yield binned(key, [float(f"{edge:.12g}") for edge in edges])
