"""The report on a table: its risk as a whole, the records that stand out, and why."""

import numpy as np
import pandas as pd

from rarecast.decisions.cells.rare import RareCells
from rarecast.decisions.cells.reasons import reasons
from rarecast.decisions.cells.risk import DisclosureRisk
from rarecast.decisions.cells.surprise import log_level_shares
from rarecast.models.arrays import Ints
from rarecast.models.tables.data.table import Table
from rarecast.reports import cautions
from rarecast.reports.grounds import parameters, sampling_facts, stated
from rarecast.reports.page import render

_LISTED = 15


def tables_page(cells: RareCells, risk: DisclosureRisk) -> str:
    """The page for one fit, in one population."""
    fit, columns = cells.fit, cells.statistics
    table = fit.table
    is_sample = cells.population_size > table.sample_size
    is_rare = columns["p_rare"] >= cells.cutoff
    # Among equals, the cell of the rarest levels comes first.
    commonness = log_level_shares(table, table.codes, 0).sum(axis=1)
    order = np.lexsort([commonness, -columns["match_risk" if is_sample else "surprise"]])
    check = fit.predictive_check()
    is_closed_form = fit.method == "exact"
    return render(
        "tables.html",
        fit=fit,
        table=table,
        cells=cells,
        risk=risk,
        is_sample=is_sample,
        rare_cells=int(is_rare.sum()),
        rare_records=int(table.counts[is_rare].sum()),
        leading=_described(cells, order[:_LISTED]),
        keys=risk.by_key(),
        diagnosis=fit.diagnose(),
        cautions=cautions.of_table(fit, check, is_sample=is_sample),
        parameters=None if is_closed_form else parameters(fit),
        is_closed_form=is_closed_form,
        check=check,
        run=_run(cells),
    )


def _described(cells: RareCells, chosen: Ints) -> pd.DataFrame:
    """Some occupied cells: their scores, `reason`, `others` keys, and first `row` if known."""
    table = cells.fit.table
    frame = pd.DataFrame({name: values[chosen] for name, values in cells.statistics.items()})
    codes = table.codes[chosen]
    frame["reason"] = reasons(
        table,
        codes,
        left_out=np.ones(len(codes), np.int64),
        rare=frame["p_rare"].to_numpy() >= min(cells.cutoff, 0.5),
        surprise=frame["surprise"].to_numpy(),
        threshold=cells.threshold,
        population=cells.population_size,
    )
    frame["others"] = [_others(table, *pair) for pair in zip(codes, frame["reason"], strict=True)]
    if isinstance(table.frame, pd.DataFrame):
        cell_of_row = table.find(table.encode(table.frame))
        frame["row"] = [np.argmax(cell_of_row == cell) + 1 for cell in chosen]
    return frame


def _others(table: Table, cell: Ints, reason: str) -> dict[str, object]:
    """A cell's level of each key that its reason does not name."""
    levels = {key: own[code] for (key, own), code in zip(table.levels.items(), cell, strict=True)}
    shown = {key: "(missing)" if level is None else level for key, level in levels.items()}
    return {key: level for key, level in shown.items() if f" {key}={level}," not in f"{reason},"}


def _run(cells: RareCells) -> dict[str, dict[str, object]]:
    fit = cells.fit
    table = fit.table
    bins = {f"bins of {key.name}": key.edges for key in table.key_list}
    keys = {"keys": table.keys, "ordinal": table.ordinal, **bins}
    extras = {
        "survey weights": table.weights is not None and "yes",
        "structural zeros": table.structural and f"{len(table.structural)} patterns",
    }
    return {
        "Table": stated(keys | extras) | {"records": f"{table.sample_size:,}"},
        "Model": {"model": fit.family, **fit.facts()},
        "Sampling": sampling_facts(fit),
        "Test": {
            "population size": f"{cells.population_size:,.15g}",
            "threshold": f"{cells.threshold:g}",
            "false discovery rate": f"{cells.fdr:g}",
            "random seed": cells.random_seed,
        },
    }
