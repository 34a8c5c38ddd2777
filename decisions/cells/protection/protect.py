"""From a file and its risk to the file that can be released."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from rarecast.decisions.actions.choice import least_cost
from rarecast.decisions.cells.exposure import Exposure
from rarecast.decisions.cells.protection.coarsening import coarsen, detail_lost, under
from rarecast.decisions.cells.protection.result import Protection, list_changes, margins_moved
from rarecast.decisions.cells.protection.rule import Rule, anonymity_masks
from rarecast.decisions.cells.protection.search import Actions, search
from rarecast.decisions.cells.risk import DisclosureRisk
from rarecast.decisions.cells.totals import Totals
from rarecast.inference.tables.margins.population import Population
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.tables.data.cells import group
from rarecast.models.tables.data.keys import ANY, Key
from rarecast.models.tables.data.matching import blanked, narrow, recode
from rarecast.models.tables.data.recoding import recoded, recoding_to
from rarecast.models.tables.data.table import Table

CURVE_RISKS = (1.0, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05)
_DRAWS_TO_CHOOSE = 40
_ROWS_FOR_THE_CURVE = 10_000


def protect(
    before: DisclosureRisk,
    rows: pd.DataFrame,
    rule: Rule,
    forms: list[list[Key]],
    exposure: Exposure,
) -> Protection:
    """Recode the keys, blank some of their values, and measure what risk is left.

    The changes are chosen on draws of their own. Judged on those same draws, the file would look
    safer than it is, since each record takes the blanks that its draws happen to favour.
    """
    original, population = before.table, before.population
    chooser = replace(population, stream=1, most_draws=_DRAWS_TO_CHOOSE)
    counted, cell = _cells_of(original, rows)
    records = (original.counts / np.bincount(cell))[cell]
    household = exposure.households(rows.iloc[counted])
    at_first = original.patterns(original.codes, population.wildcard)

    keys = coarsen(forms, rule, chooser)
    recoding, local = recoding_to(keys, original), under(keys, original, rule)
    table, reporter = recoded(original, keys), population
    is_recoded = any(new is not old for new, old in zip(keys, original.key_list, strict=True))
    if is_recoded:
        chooser, reporter = chooser.recoded(recoding), population.recoded(recoding)
    distinct, pattern_of = group(recode(at_first, recoding))
    patterns = distinct[pattern_of[cell]]

    # The curve needs a deeper search than the rule does, so in a large file it rests on some rows.
    traced = population.generator().permutation(len(cell))[:_ROWS_FOR_THE_CURVE]
    enough = np.full(len(distinct), local.enough(int(np.bincount(household).max())))
    enough[pattern_of[cell[traced]]] = min(enough[0], CURVE_RISKS[-1])
    exact = None if is_recoded or population.wildcard else _p_rare(population, rule.threshold)
    judge = partial(chooser.risk, threshold=rule.threshold)
    tried = search(distinct, local.importance, judge, enough, exact)
    actions = tried.efficient().take((slice(None), pattern_of[cell]))
    masks = actions.mask[local.steps(actions, household), np.arange(len(cell))]
    if rule.k is not None:
        masks |= anonymity_masks(local, blanked(patterns, masks), records, chooser)
    released = blanked(patterns, _whole_households(patterns, masks, household))

    weights = None if original.weights is None else (original.weights / original.counts)[cell]
    blank, left = _risk_left(table, released, records, weights, reporter, rule)
    is_blank = (released == ANY) & (patterns != ANY)
    blanks = {key: counted[own] for key, own in zip(table.keys, is_blank.T, strict=True)}
    edits = _edits(table, rows.reset_index(drop=True), blanks)
    lost = [detail_lost(original, k, key) for k, key in enumerate(keys)]
    summary = {"levels_before": original.shape, "levels": table.shape, "detail_lost": lost}
    by_key = pd.DataFrame(summary, pd.Index(table.keys, name="key")).assign(blanks=is_blank.sum(0))
    return Protection(
        before=before,
        after=before.changed(blank, reporter, left),
        rule=rule,
        _totals=(Totals.of(population, at_first, original.counts, rule.threshold), left),
        by_key=by_key,
        margins=margins_moved(table.keys, patterns, released, records),
        curve=_curve(actions, patterns, records, np.sort(traced), reporter, rule),
        exposure=tuple(
            _exposed(exposure, rows.iloc[counted], *side)
            for side in [(at_first[cell], population), (released, reporter)]
        ),
        rows=rows,
        edits=edits,
        changes=list_changes(edits, blanks),
    )


def _cells_of(table: Table, rows: pd.DataFrame) -> tuple[Ints, Ints]:
    """The rows that stand for any records, and their cells. They must be the rows of the fit."""
    cell = table.find(table.encode(table.relabel(rows)))
    found = np.bincount(cell[cell >= 0], minlength=len(table.counts))
    # Under `count=`, a row stands for several records or for none.
    fitted = len(table.frame) if isinstance(table.frame, pd.DataFrame) else None
    is_grouped = len(rows) != table.sample_size and fitted in (None, len(rows)) and found.all()
    if not is_grouped and ((cell < 0).any() or (found != table.counts).any()):
        raise InputError(
            f"These {len(rows):,} rows are not the {table.sample_size:,} records that were "
            "fitted. Pass the frame that the table was built from, or fit these rows."
        )
    return np.flatnonzero(cell >= 0), cell[cell >= 0]


def _p_rare(population: Population, threshold: float) -> Floats:
    """The risk of each occupied cell, as `rare_cells` gives it."""
    fit = population.fit
    cells, rng = Cells.of(fit.table, population.size), fit.generator(population.random_seed)
    return fit.remainder(cells, threshold, rng).p_rare


def _whole_households(patterns: Ints, masks: Ints, household: Ints) -> Ints:
    """A key that households share, such as the region, is blanked in all members or in none."""
    if household.max() + 1 == len(household):
        return masks
    varies = pd.DataFrame(patterns).mask(patterns == ANY).groupby(household).nunique().max() > 1
    shared = np.zeros(household.max() + 1, np.int64)
    np.bitwise_or.at(shared, household, masks & (1 << np.flatnonzero(~varies)).sum())
    return masks | shared[household]


def _risk_left(
    table: Table,
    released: Ints,
    records: Floats,
    weights: Floats | None,
    population: Population,
    rule: Rule,
) -> tuple[Table, Totals]:
    """The table of the released patterns, which has their blanks as missing keys, and its risk."""
    keys = [
        replace(key, levels=(*key.levels, None)) if None not in key.levels and ANY in own else key
        for key, own in zip(table.key_list, released.T, strict=True)
    ]
    distinct, position = group(released)
    counts = np.bincount(position, records).round().astype(np.int64)
    codes = np.where(distinct == ANY, [key.missing for key in keys], distinct)
    added = None if weights is None else np.bincount(position, records * weights)
    blank = Table(tuple(keys), codes, counts, added).merged()
    totals = Totals.of(population, distinct, counts, rule.threshold)
    return blank, totals._replace(p_unique=np.bincount(blank.find(codes), totals.p_unique))


def _curve(
    actions: Actions,
    patterns: Ints,
    records: Floats,
    rows: Ints,
    population: Population,
    rule: Rule,
) -> pd.DataFrame:
    """The blanks that each of some largest risks would take, and the records left at risk."""
    actions, scale = actions.take((slice(None), rows)), len(records) / len(rows)
    costs = (replace(rule, max_risk=p, harm=None).expected_costs(actions) for p in CURVE_RISKS)
    masks = np.take_along_axis(actions.mask, np.array([least_cost(cost) for cost in costs]), 0)
    files = np.vstack([blanked(narrow(patterns[rows]), own) for own in masks])
    risk = population.risk(files, rule.threshold)[0].reshape(masks.shape)
    blanks = np.rint(scale * np.bitwise_count(masks).sum(axis=1))
    points = {"blanks": blanks.astype(np.int64), "at_risk": scale * risk @ records[rows]}
    return pd.DataFrame(points, pd.Index(CURVE_RISKS, name="max_risk"))


def _exposed(
    exposure: Exposure, rows: pd.DataFrame, patterns: Ints, population: Population
) -> dict[str, object]:
    if not exposure.columns:
        return {}
    distinct, position = group(patterns)
    match_risk = np.concatenate([block.match_risk() for block in population.counts(distinct)])
    return exposure.summary(rows, exposure.scores(rows, patterns, match_risk[position]))


def _edits(table: Table, rows: pd.DataFrame, blanks: Mapping[str, Ints]) -> dict[str, pd.Series]:
    """For each key, its new values by row: all of them if it is binned or recoded, else blanks."""
    edits = {}
    for key in table.key_list:
        new = pd.Series(np.full(len(blanks[key.name]), None), blanks[key.name])
        if key.edges or key.finer:
            new = key.labels(key.encode(key.relabel(rows).to_frame(key.name)))
            new = new.astype(object).mask(new.isna() | new.index.isin(blanks[key.name]), None)
        if len(new):
            edits[key.name] = new
    return edits
