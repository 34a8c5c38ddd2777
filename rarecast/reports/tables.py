"""The report on a table: its risk as a whole, the records that stand out, and why."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from rarecast.decisions.cells.protection.leaks import leaks
from rarecast.decisions.cells.protection.result import Protection
from rarecast.decisions.cells.rare import RareCells, rare_cells
from rarecast.decisions.cells.reasons import reasons, term
from rarecast.decisions.cells.risk import DisclosureRisk, WhatIf
from rarecast.decisions.cells.surprise import log_level_shares
from rarecast.disclosure import risk_in
from rarecast.inference.tables.fit import TableFit
from rarecast.inference.tables.margins.population import Population
from rarecast.models.arrays import Ints
from rarecast.models.errors import InputError
from rarecast.models.tables.data.doubts import key_doubts, weight_doubts
from rarecast.models.tables.data.table import Table
from rarecast.plots.chart import expect
from rarecast.reports.grounds import parameters, sampling_facts, stated
from rarecast.reports.page import render

_LISTED, _PAIRS_LISTED = 15, 8
_LARGE_SHARE_OF_UNIQUES = 0.1


def tables_page(subject: object, result: object, risk: object) -> str:
    """The page on a table's fit, or on a result of one. The results not given are worked out."""
    if isinstance(subject, Protection):
        if result is not None or risk is not None:
            raise InputError("A report on a protection takes no other result. Leave it out.")
        return _memo(subject)
    change = next((one for one in (subject, result, risk) if isinstance(one, WhatIf)), None)
    if change is not None:
        result = None if result is change else result
        subject, risk = (change.before if one is change else one for one in (subject, risk))
        risk = _only(DisclosureRisk, "disclosure_risk", change.before, risk)
    cells = _only(RareCells, "rare_cells", subject, result)
    risk = _only(DisclosureRisk, "disclosure_risk", subject, risk)
    fits = [one.fit for one in (cells, risk) if one is not None]
    fit = subject if isinstance(subject, TableFit) else fits[0]
    if any(one is not fit and not one.to_xarray().equals(fit.to_xarray()) for one in fits):
        raise InputError("A result comes from another fit. Report on each by itself.")
    if cells is None:
        test = dict(fit.settings.get("test", {}))
        if risk is not None:
            missing = "wildcard" if risk.wildcard else "level"
            test |= {"population_size": risk.population_size, "missing": missing}
        cells = rare_cells(fit, **test)
    risk = risk or risk_in(cells.population)
    if risk.population_size != cells.population_size:
        raise InputError(
            f"The result is for a population of {cells.population_size:,.0f}, and the risk for "
            f"one of {risk.population_size:,.0f}. Give both the same population_size."
        )
    return _page(cells, risk, change)


def cautions(population: Population) -> list[str]:
    """Reasons for care that no check of the sampler can show. The terminal gives the same list."""
    fit, table = population.fit, population.fit.table
    found = [*weight_doubts(table, population.size), *key_doubts(table)]
    if fit.family == "dirichlet" and (table.counts == 1).any():
        harm = (
            "Its risk figures depend on its flattening constant, and can be far off."
            if population.is_sampled
            else "Its surprise says little about which levels go together."
        )
        found.append(
            "The Dirichlet model treats all combinations of equal count alike, however common "
            f"their levels. {harm} The default model, Stack, learns from the levels."
        )
    if not population.is_sampled:
        return found
    uniques = fit.predictive_check().to_frame().iloc[0]  # the cells that hold one record
    lower, seen, upper = uniques[["lower", "observed", "upper"]]
    if abs(seen - uniques["mean"]) > _LARGE_SHARE_OF_UNIQUES * seen and not lower <= seen <= upper:
        found.append(
            f"Files simulated from the model have {lower:,} to {upper:,} unique records, and this "
            f"one has {seen:,}. The model does not describe the rare combinations well."
        )
    return found


def _only[T](kind: type[T], maker: str, subject: object, option: object) -> T | None:
    """The result of one kind, whether it came as the subject or as an option."""
    if not isinstance(subject, kind):
        return None if option is None else expect(option, kind, maker)
    if option is not None and option is not subject:
        raise InputError(f"A report shows one {kind.__name__}, and two were given. Keep one.")
    return subject


def _shared(
    population: Population, test: Mapping[str, object], own_cautions: Sequence[str] = ()
) -> dict[str, object]:
    """What the report and the memo both say of the file and its fit."""
    fit, table = population.fit, population.fit.table
    bins = {f"bins of {key.name}": key.edges for key in table.key_list}
    keys: dict[str, object] = {"keys": table.keys, "ordinal": table.ordinal, **bins}
    keys["survey weights"] = table.weights is not None and "yes"
    keys["structural zeros"] = table.structural and f"{len(table.structural)} patterns"
    keys |= {f"missing in {k}": v for k, v in fit.settings.get("missing_codes", {}).items()}
    size = {"population size": f"{population.size:,.15g}"}
    run = {
        "Table": stated(keys) | {"records": f"{table.sample_size:,}"},
        "Model": {"model": fit.family, **fit.facts()},
        "Sampling": sampling_facts(fit),
        "Decision": size | stated(test) | {"random seed": population.random_seed},
    }
    return {
        "fit": fit,
        "table": table,
        "population": population,
        "is_sample": population.is_sampled,
        "incomplete": table.counts[table.lacking.any(axis=1)].sum(),
        "diagnosis": fit.diagnose(),
        "cautions": [*own_cautions, *cautions(population)],
        "run": run,
    }


def _memo(safe: Protection) -> str:
    rule, margins = safe.rule, safe.margins
    importance = {
        f"importance of {key}": weight != 1 and f"{weight:g}"
        for key, weight in zip(safe.by_key.index, rule.importance, strict=True)
    }
    test = {"threshold": rule.threshold, "max risk": rule.max_risk, "harm": rule.harm, "k": rule.k}
    is_pair = margins["with"].notna()
    return render(
        "protect.html",
        safe=safe,
        rule=rule,
        keys=safe.by_key.assign(moved=margins["moved"][~is_pair].to_numpy()),
        pairs=margins[is_pair].rename(columns={"with": "other"}).nlargest(_PAIRS_LISTED, "moved"),
        changed_rows=safe.changes["row"].nunique(),
        **_shared(safe.before.population, test | importance, leaks(safe)),
    )


def _page(cells: RareCells, risk: DisclosureRisk, change: WhatIf | None) -> str:
    fit, table, columns = cells.fit, cells.fit.table, cells.statistics
    is_rare = columns["p_rare"] >= cells.cutoff
    # Among equals, the cell of the rarest levels comes first.
    commonness = log_level_shares(table, table.codes, 0).sum(axis=1)
    rank = columns["match_risk" if cells.population.is_sampled else "surprise"]
    test = {"threshold": cells.threshold, "false discovery rate": f"{cells.fdr:g}"}
    return render(
        "tables.html",
        cells=cells,
        risk=risk,
        change=change,
        rare_cells=int(is_rare.sum()),
        rare_records=int(table.counts[is_rare].sum()),
        leading=_described(cells, np.lexsort([commonness, -rank])[:_LISTED]),
        keys=risk.by_key(),
        parameters=None if fit.method == "exact" else parameters(fit),
        check=fit.predictive_check(),
        **_shared(cells.population, test),
    )


def _described(cells: RareCells, chosen: Ints) -> pd.DataFrame:
    """Some occupied cells: their scores, `reason`, `others` keys, and first `row` if known."""
    table, codes = cells.fit.table, cells.fit.table.codes[chosen]
    frame = pd.DataFrame({name: values[chosen] for name, values in cells.statistics.items()})
    scores = frame["p_rare"].to_numpy(), frame["surprise"].to_numpy()
    frame["reason"] = reasons(cells, codes, np.ones(len(codes), np.int64), *scores)
    frame["others"] = [_others(table, *pair) for pair in zip(codes, frame["reason"], strict=True)]
    if isinstance(table.frame, pd.DataFrame):
        cell_of_row = table.find(table.encode(table.frame))
        frame["row"] = [np.argmax(cell_of_row == cell) + 1 for cell in chosen]
    return frame


def _others(table: Table, cell: Ints, reason: str) -> dict[str, object]:
    """A cell's level of each key that its reason does not name."""
    levels = {key: own[code] for (key, own), code in zip(table.levels.items(), cell, strict=True)}
    shown = {key: "(missing)" if level is None else level for key, level in levels.items()}
    return {k: x for k, x in shown.items() if f" {term(k, levels[k])}," not in f"{reason},"}
