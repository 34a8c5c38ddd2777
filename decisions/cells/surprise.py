"""Surprise: how many bits rarer a cell is under the model than its parts suggest."""

import numpy as np
from scipy.special import logsumexp

from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.population.remainder import Cells
from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.cells import group, total
from rarecast.models.tables.data.table import Table

_JEFFREYS = 0.5
_COMPLETIONS = 256
_CELLS_AT_ONCE = 1024


def log_level_shares(table: Table, codes: Ints, left_out: int | Ints) -> Floats:
    """The log share of each cell's level of each key, without `left_out` of the cell's records."""
    shares = np.empty(codes.shape, order="F")
    for key, levels in enumerate(table.shape):
        at_level = table.margin(key)[codes[:, key]] - left_out + _JEFFREYS
        shares[:, key] = np.log(at_level / (table.sample_size - left_out + _JEFFREYS * levels))
    return shares


def surprise(fit: TableFit, cells: Cells, *, leave_one_out: bool) -> Floats:
    """The surprise of a record in each cell. One that was fitted must be left out."""
    if not len(cells) or fit.table.size == 1:  # with one possible cell, nothing can surprise
        return np.zeros(len(cells))
    independent = log_level_shares(fit.table, cells.codes, int(leave_one_out)).sum(1)
    modelled = fit.log_predictive(cells, leave_one_out=leave_one_out)
    return np.asarray((independent - modelled) / np.log(2))


def on_known_keys(fit: TableFit, codes: Ints) -> tuple[Floats, Floats]:
    """The surprise and the probability of cells with unseen levels, judged by their other keys.

    The keys with unseen levels are summed out, over their commonest combinations in the sample.
    """
    table = fit.table
    independent, modelled = np.empty((2, len(codes)))
    patterns, pattern = group((codes < 0).astype(np.int64))
    for p, unseen in enumerate(patterns.astype(bool)):
        seen, position = group(table.codes[:, unseen])
        fillings = seen[np.argsort(-total(position, table.counts), kind="stable")[:_COMPLETIONS]]
        alike = np.flatnonzero(pattern == p)
        for some in np.array_split(alike, -(-len(alike) // _CELLS_AT_ONCE)):
            completed = codes[some].repeat(len(fillings), axis=0)
            completed[:, unseen] = np.tile(fillings, (len(some), 1))
            logs, possible = np.full(len(completed), -np.inf), ~table.impossible(completed)
            if possible.any():
                cells = Cells.of(table, codes=completed[possible])
                logs[possible] = fit.log_predictive(cells, leave_one_out=False)
            modelled[some] = logsumexp(logs.reshape(len(some), -1), axis=1)
            parts = log_level_shares(table, completed, 0).sum(1)
            independent[some] = logsumexp(parts.reshape(len(some), -1), axis=1)
    return (independent - modelled) / np.log(2), np.exp(modelled)
