"""The report on a table: its risk as a whole, the records that stand out, and why."""

import numpy as np
import pandas as pd

from rarecast.decisions.tables.cells import RareCells
from rarecast.decisions.tables.reasons import reasons
from rarecast.decisions.tables.risk import DisclosureRisk
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.predictive import PredictiveCheck
from rarecast.models.arrays import Ints
from rarecast.reports.grounds import parameters, sampling_facts, stated
from rarecast.reports.page import number, render

_LISTED = 15
_LARGE_MISFIT = 0.1


def tables_page(cells: RareCells, risk: DisclosureRisk) -> str:
    """The page for one fit, in one population."""
    fit, columns = cells.fit, cells._columns
    table = fit.table
    is_sample = cells.population_size > table.sample_size
    is_rare = columns["p_rare"] >= cells._cutoff
    # Surprise breaks ties in risk, and ranks alone where the file is the population.
    ranks = (columns["surprise"], columns["match_risk"]) if is_sample else (columns["surprise"],)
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
        leading=_described(cells, np.lexsort([-rank for rank in ranks])[:_LISTED]),
        keys=risk.by_key(),
        diagnosis=fit.diagnose(),
        cautions=_cautions(fit, check, is_sample=is_sample),
        parameters=None if is_closed_form else parameters(fit),
        is_closed_form=is_closed_form,
        check=check,
        run=_run(cells),
    )


def _described(cells: RareCells, chosen: Ints) -> pd.DataFrame:
    """Some occupied cells: their scores, `levels`, `reason`, and first `row` if rows are held."""
    table = cells.fit.table
    frame = pd.DataFrame({name: values[chosen] for name, values in cells._columns.items()})
    codes, levels = table.codes[chosen], list(table.levels.values())
    frame["levels"] = [
        [
            "(missing)" if own[code] is None else own[code]
            for own, code in zip(levels, cell, strict=True)
        ]
        for cell in codes
    ]
    frame["reason"] = reasons(
        table,
        codes,
        left_out=np.ones(len(codes), np.int64),
        rare=frame["p_rare"].to_numpy() >= min(cells._cutoff, 0.5),
        surprise=frame["surprise"].to_numpy(),
        threshold=cells.threshold,
        population=cells.population_size,
    )
    if table.frame is not None:
        cell_of_row = table._find(table._encode(table.frame))
        frame["row"] = [np.argmax(cell_of_row == cell) + 1 for cell in chosen]
    return frame


def _cautions(fit: TableFit, check: PredictiveCheck, *, is_sample: bool) -> list[str]:
    cautions = []
    if fit._family == "dirichlet" and (fit.table.counts == 1).any():
        cautions.append(
            "The Dirichlet model treats all combinations of equal count alike, however common "
            "their levels. "
            + (
                "Its risk figures hang on its flattening constant, and can be far off. "
                if is_sample
                else "Its surprise says little about which levels go together. "
            )
            + "The default model, Stack, learns from the levels."
        )
    uniques = check.to_frame().iloc[0]
    is_outside = not uniques["lower"] <= uniques["observed"] <= uniques["upper"]
    gap = abs(uniques["observed"] - uniques["mean"])
    if is_sample and is_outside and gap > _LARGE_MISFIT * uniques["observed"]:
        cautions.append(
            f"Files simulated from the model have {number(uniques['lower'])} to "
            f"{number(uniques['upper'])} unique records, and this one has "
            f"{number(uniques['observed'])}. The model does not describe the rare cells well."
        )
    return cautions


def _run(cells: RareCells) -> dict[str, dict[str, object]]:
    fit = cells.fit
    table = fit.table
    bins = {f"bins of {key.name}": key.edges for key in table._keys}
    keys = {"keys": table.keys, "ordinal": table.ordinal, **bins}
    extras = {
        "survey weights": table.weights is not None and "yes",
        "structural zeros": table._structural and f"{len(table._structural)} patterns",
    }
    return {
        "Table": stated(keys | extras) | {"records": f"{table.sample_size:,}"},
        "Model": {"model": fit._family, **fit._facts()},
        "Sampling": sampling_facts(fit),
        "Test": {
            "population size": f"{cells.population_size:,.15g}",
            "threshold": f"{cells.threshold:g}",
            "false discovery rate": f"{cells.fdr:g}",
            "random seed": cells.random_seed,
        },
    }
