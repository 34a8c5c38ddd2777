"""Scores for rows: those that were fitted, and new ones."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from rarecast.decisions.cells.reasons import new_levels, reasons
from rarecast.decisions.cells.surprise import on_known_keys, surprise
from rarecast.inference.formats import contents_of, from_contents
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError
from rarecast.models.partitions import Origins
from rarecast.models.tables.data.cells import group
from rarecast.models.tables.data.keys import ANY, UNSEEN
from rarecast.models.tables.data.table import Table, beside

if TYPE_CHECKING:
    from rarecast.decisions.cells.rare import RareCells

_RISKS = ["p_rare", "p_unique", "match_risk"]


def fitted_rows(table: Table) -> pd.DataFrame:
    """The rows that a table was counted from."""
    if table.frame is None:
        raise InputError("A loaded fit holds no rows. Pass the frame whose rows you want scored.")
    return table.frame


def portable(result: "RareCells") -> "RareCells":
    """A result that is light enough for a worker: the tested cells, and no model or rows."""
    bare = replace(result, fit=cast("TableFit", from_contents(contents_of(result.fit))))
    vars(bare).update(statistics=result.statistics, census=result.census)
    return bare


def score_rows(
    result: "RareCells", rows: pd.DataFrame, *, origins: Origins, fitted: bool
) -> pd.DataFrame:
    """One partition with its scores. A row's depend on its own keys, never on the other rows."""
    fit, table, ratio = result.fit, result.fit.table, result.population.ratio
    with origins.naming(rows.index):
        rows = rows if fitted else table.relabel(rows)
        row_codes = table.encode(rows)
    if result.missing == "wildcard":
        row_codes[(row_codes == UNSEEN) & rows[list(table.keys)].isna().to_numpy()] = ANY
    codes, cell_of_row = group(row_codes)
    position = table.find(codes)
    occupied, impossible = position >= 0, table.impossible(codes)
    novel = (codes < 0).any(axis=1) & ~impossible
    known = ~novel & ~impossible
    empty, size = known & ~occupied, result.population_size

    risks = _with_companions(np.zeros(len(codes)), result.threshold)
    risks[:, occupied] = [result.statistics[name][position[occupied]] for name in _RISKS]
    if ratio and empty.any() and not result.population.wildcard:
        risks[:, empty] = fit.newcomer(Cells.of(table, size, codes[empty]), result.threshold)

    bits, left_out = np.full(len(codes), np.inf), occupied & fitted
    bits[left_out] = result.statistics["surprise"][position[left_out]]
    others = Cells.of(table, codes=codes[known & ~left_out])
    bits[known & ~left_out] = surprise(fit, others, leave_one_out=False)
    bits[novel], share = on_known_keys(fit, codes[novel])
    risks[:, novel] = _with_companions(ratio * share, result.threshold)
    if result.missing == "wildcard":
        blank = (codes == ANY).any(axis=1) & (codes != UNSEEN).all(axis=1)
        if (matched := blank | (empty & result.population.wildcard)).any():
            risks[:, matched] = _of_patterns(result, table.patterns(codes[matched]))

    is_rare = risks[0] >= result.cutoff
    reason = np.full(len(codes), "impossible: a structural zero", dtype=object)
    reason[known] = reasons(result, codes[known], 1 * left_out[known], risks[0, known], bits[known])
    by_cell = dict(zip(_RISKS, risks, strict=True), surprise=bits, is_rare=is_rare, reason=reason)
    scores = {name: values[cell_of_row] for name, values in by_cell.items()}
    new = novel[cell_of_row]
    scores["reason"][new] = new_levels(table, rows[new], row_codes[new] == UNSEEN)
    if result.exposure.columns:
        patterns = table.patterns(row_codes, result.missing == "wildcard")
        scores |= result.exposure.scores(rows, patterns, scores["match_risk"])
    return beside(rows, scores).astype({"reason": "str"})


def _of_patterns(result: "RareCells", patterns: Ints) -> Floats:
    """The three risks of new records, each of which counts itself if no sampled one matches."""
    blocks = result.population.counts(patterns)
    met = [b._replace(known=b.known + (b.sampled == 0)[:, None]) for b in blocks]
    return np.hstack([[m.p_below(result.threshold), m.p_below(2), m.match_risk()] for m in met])


def _with_companions(mean: Floats, threshold: float) -> Floats:
    """The three risks of a record whose companions in the population are geometric.

    They are so when a level has been met once, since its share is then about Exponential / n.
    """
    rare = 1 - (mean / (1 + mean)) ** (math.ceil(threshold) - 1)
    match = np.divide(np.log1p(mean), mean, out=np.ones_like(mean), where=mean > 0)
    return np.vstack([rare, 1 / (1 + mean), match])
