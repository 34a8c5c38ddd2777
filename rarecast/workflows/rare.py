"""`rare`, and `score` with the fit of a table."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rarecast as rc
from rarecast.inference.progress import log
from rarecast.models.errors import InputError, choose
from rarecast.scale.cluster import cluster
from rarecast.workflows.export import write_summary, write_table
from rarecast.workflows.folder import Folder
from rarecast.workflows.inputs import in_role
from rarecast.workflows.options import Files
from rarecast.workflows.outcome import Outcome, counted, diagnose, figure
from rarecast.workflows.rare_options import RareOptions
from rarecast.workflows.records import Records, Scored

if TYPE_CHECKING:
    from rarecast.inference.tables.fit import TableFit

_MODELS = {
    "auto": "Stack",
    "dirichlet": "Dirichlet",
    "loglinear": "LogLinear",
    "network": "Network",
}


def rare(files: Files, options: RareOptions) -> Outcome:
    """Fit a model to the counts of a file, and test each of its cells and records."""
    with cluster(files.scheduler):
        return _rare(files, options)


def _rare(files: Files, options: RareOptions) -> Outcome:
    model, prior = _model(options)
    if not 0 <= options.fdr < 1:
        raise InputError(f"--fdr must be a share from 0 to below 1, not {options.fdr:g}.")
    keys, ordinal = list(options.keys), list(options.ordinal or ())
    levels, bins = options.levels or {}, options.bin or {}
    for name in (*ordinal, *levels, *bins):
        choose("key", name, keys)
    roles = (
        in_role("labels", *keys)
        | in_role("ranked", *(key for key in ordinal if key not in levels))
        | in_role("numbers", *bins, options.count, options.weight)
    )
    records = Records(files, roles, {})
    names = [
        records.name,
        f"cells.{files.format or 'csv'}",
        "fit.nc",
        "report.html",
        "summary.json",
    ]
    folder = Folder(files.out, names, [files.file])
    table = records.count(
        keys,
        ordinal=ordinal,
        count=options.count,
        weight=options.weight,
        levels=levels,
        bins={name: _edges(name, edges) for name, edges in bins.items()},
    )
    table.population(options.population_size)

    fit = rc.fit(
        getattr(rc, _MODELS[model])(table, **prior),
        draws=options.draws,
        chains=options.chains,
        random_seed=options.random_seed,
        progressbar=False,
    )
    test = {name: getattr(options, name) for name in ("population_size", "threshold", "fdr")}
    fit.settings.update(records.reader.settings(), test=test)
    diagnostics = diagnose(fit)
    log.info("Testing the cells")
    cells = rc.rare_cells(fit, **test)
    risk = rc.disclosure_risk(fit, population_size=options.population_size)
    occupied = cells.to_frame()
    log.info("Writing to %s", folder.path)
    with folder.writing() as staging:
        scored = records.write(cells, staging, fitted=True)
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


def score_records(fit: "TableFit", path: Path, files: Files) -> Outcome:
    """Test new records against the table whose fit was saved at `path`."""
    table = fit.table
    binned = [key.name for key in table.key_list if key.edges]
    roles = (
        in_role("labels", *table.keys)
        | in_role("ranked", *table.ordinal)
        | in_role("numbers", *binned)
    )
    records = Records(files, roles, fit.settings)
    folder = Folder(files.out, [records.name, "summary.json"], [files.file, path])
    cells = rc.rare_cells(fit, **fit.settings.get("test", {}))
    with cluster(files.scheduler), folder.writing() as staging:
        scored = records.write(cells, staging, fitted=False)
        summary = {"command": "score", **_summary(fit, cells, scored, folder), "diagnostics": None}
        write_summary(staging / "summary.json", summary)
    return _outcome(fit, summary, scored, folder)


def _model(options: RareOptions) -> tuple[str, dict[str, str | float]]:
    """The model's name and options. A flattening prior alone asks for the saturated model."""
    name = choose("model", options.model, _MODELS)
    if options.prior is None:
        return name, {}
    if name == "network":
        raise InputError(
            "A network learns its prior. --prior needs --model dirichlet or loglinear."
        )
    if name == "auto":
        name = "dirichlet"
        log.warning("Since --prior is given, the model is dirichlet.")
    with suppress(ValueError):
        return name, {"prior": float(options.prior)}
    return name, {"prior": options.prior}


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
