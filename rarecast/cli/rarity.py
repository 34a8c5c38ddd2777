"""`rare`, and `score` with the fit of a table."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import rarecast as rc
from rarecast.cli.arguments import Rare, Score
from rarecast.cli.export import write_summary, write_table
from rarecast.cli.folder import Folder
from rarecast.cli.inputs import by_column, in_role, listed, reading_settings
from rarecast.cli.outcome import Outcome, counted, diagnose, figure
from rarecast.cli.records import Records, Scored
from rarecast.inference.progress import log
from rarecast.models.errors import InputError, choose

if TYPE_CHECKING:
    from rarecast.inference.tables.fit import TableFit

_MODELS = {
    "auto": "Stack",
    "dirichlet": "Dirichlet",
    "loglinear": "LogLinear",
    "network": "Network",
}


def rare(request: Rare, records: Records) -> Outcome:
    """Fit a model to the counts of a file, and test each of its cells and records."""
    suffix = request.format or "csv"
    names = [records.name, f"cells.{suffix}", "fit.nc", "report.html", "summary.json"]
    folder = Folder(request.out, names, [request.file])
    model, prior = _model(request)
    if not 0 <= request.fdr < 1:
        raise InputError(f"--fdr must be a share from 0 to below 1, not {request.fdr:g}.")
    keys, ordinal = listed(request.keys), listed(request.ordinal)
    levels = by_column("--levels", request.levels, "size=small,medium,large")
    bins = by_column("--bin", request.bin, "age=20,40,60")
    for name in (*ordinal, *levels, *bins):
        choose("key", name, keys)
    roles = (
        in_role("labels", *keys)
        | in_role("ranked", *(key for key in ordinal if key not in levels))
        | in_role("numbers", *bins, request.count, request.weight)
    )
    table, reading = records.count(
        roles,
        keys,
        ordinal=ordinal,
        count=request.count,
        weight=request.weight,
        levels=levels,
        bins={name: _edges(name, edges) for name, edges in bins.items()},
    )
    table.population(request.population_size)

    fit = rc.fit(
        getattr(rc, _MODELS[model])(table, **prior),
        draws=request.draws,
        chains=request.chains,
        random_seed=request.seed,
        progressbar=False,
    )
    test = {name: getattr(request, name) for name in ("population_size", "threshold", "fdr")}
    fit.settings.update(reading_settings(reading), test=test)
    diagnostics = diagnose(fit)
    cells, risk = rare_cells(fit), disclosure_risk(fit)
    occupied = cells.to_frame()
    log.info("Writing to %s", folder.path)
    with folder.writing() as staging:
        scored = records.write(cells, staging / names[0])
        summary = {
            "command": "rare",
            "model": model,
            **_summary(fit, cells, scored, folder),
            "cells": len(occupied),
            "rare_cells": occupied["is_rare"].sum(),
            **risk.to_dict(),
            "diagnostics": diagnostics,
        }
        write_table(staging / names[1], occupied)
        write_summary(staging / "summary.json", summary)
        fit.save(staging / "fit.nc")
        rc.report(fit, staging / "report.html", result=cells, risk=risk)
    return _outcome(fit, summary, scored, folder)


def score(request: Score, fit: "TableFit", records: Records) -> Outcome:
    """Test new records against the table that was fitted."""
    for option in ("resume", "cost", "capacity", "truth"):
        if getattr(request, option) is not None:
            raise InputError(f"--{option} is for a fit from detect, not of a table. Leave it out.")
    names = [records.name, "summary.json"]
    folder = Folder(request.out, names, [request.file, request.fit])
    table = fit.table
    binned = [key.name for key in table.key_list if key.edges]
    roles = (
        in_role("labels", *table.keys)
        | in_role("ranked", *table.ordinal)
        | in_role("numbers", *binned)
    )
    records.open(roles, fit.settings, table)
    cells = rare_cells(fit)
    with folder.writing() as staging:
        scored = records.write(cells, staging / names[0])
        summary = {"command": "score", **_summary(fit, cells, scored, folder), "diagnostics": None}
        write_summary(staging / "summary.json", summary)
    return _outcome(fit, summary, scored, folder)


def rare_cells(fit: "TableFit") -> Any:
    """The test of each cell, under the thresholds saved with the fit."""
    log.info("Testing the cells")
    return rc.rare_cells(fit, **fit.settings.get("test", {}))


def disclosure_risk(fit: "TableFit") -> Any:
    """The risk of the whole file, in the population saved with the fit."""
    size = fit.settings.get("test", {}).get("population_size")
    return rc.disclosure_risk(fit, population_size=size)


def _model(request: Rare) -> tuple[str, dict[str, str | float]]:
    """The model's name and options. A flattening prior alone asks for the saturated model."""
    name = choose("model", request.model, _MODELS)
    if request.prior is None:
        return name, {}
    if name == "network":
        raise InputError(
            "A network learns its prior. --prior needs --model dirichlet or loglinear."
        )
    if name == "auto":
        name = "dirichlet"
        log.warning("Since --prior is given, the model is dirichlet.")
    with suppress(ValueError):
        return name, {"prior": float(request.prior)}
    return name, {"prior": request.prior}


def _edges(name: str, edges: list[str]) -> list[float]:
    try:
        return [float(edge) for edge in edges]
    except ValueError:
        raise InputError(f"The bins of {name!r} must be numbers, such as 20,40,60.") from None


def _summary(fit: "TableFit", cells: Any, scored: Scored, folder: Folder) -> dict[str, Any]:
    return {
        "outputs": folder.names,
        "rows": scored.rows,
        "keys": fit.table.keys,
        "method": fit.method,
        "random_seed": fit.random_seed,
        "population_size": cells.population_size,
        "threshold": cells.threshold,
        "fdr": cells.fdr,
        "rare_rows": scored.rare_rows,
    }


def _outcome(fit: "TableFit", summary: dict[str, Any], scored: Scored, folder: Folder) -> Outcome:
    headline = (
        f"Rare: {summary['rare_rows']:,} of {counted(scored.rows, 'row')}, each shared by fewer "
        f"than {summary['threshold']:g} in a population of {summary['population_size']:,.0f}"
    )
    facts = {}
    is_sample = summary["population_size"] > fit.table.sample_size
    if "cells" in summary:
        facts["Cells"] = f"{summary['cells']:,} occupied, {summary['rare_cells']:,} rare"
        facts["Unique in the file"] = f"{summary['sample_uniques']:,}"
    if "cells" in summary and is_sample:
        facts["Unique in the population"] = _interval(summary["population_uniques"])
        facts["Expected matches"] = _interval(summary["expected_matches"])
    caption = "Most at risk" if is_sample else "Most surprising"
    return Outcome(headline, facts, caption, scored.leading, folder, summary["diagnostics"])


def _interval(estimate: dict[str, float]) -> str:
    mean, lower, upper = (figure(estimate[part]) for part in ("mean", "lower", "upper"))
    return f"{mean} (95% interval {lower} to {upper})"
