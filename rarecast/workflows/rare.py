"""`rare`, and `score` with the fit of a table."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import rarecast as rc
from rarecast.decisions.cells.rare import RareCells
from rarecast.decisions.cells.totals import Estimate
from rarecast.inference.progress import log
from rarecast.inference.tables.fit import TableFit
from rarecast.models.arrays import Json
from rarecast.models.display import counted, figure
from rarecast.models.errors import InputError, choose
from rarecast.models.tables.data.table import Table
from rarecast.scale.cluster import cluster
from rarecast.workflows.export import write_summary, write_table
from rarecast.workflows.folder import Folder
from rarecast.workflows.options import Files
from rarecast.workflows.outcome import Outcome, diagnose
from rarecast.workflows.rare_options import RareOptions
from rarecast.workflows.records import Records, Scored

_MODELS = {
    "auto": "Stack",
    "dirichlet": "Dirichlet",
    "loglinear": "LogLinear",
    "network": "Network",
}
_MEANINGS = {
    "level": "is taken as a value of its own. To let it match any value, give --missing wildcard",
    "wildcard": "matches any value. To take it as a value of its own, give --missing level",
}


def rare(files: Files, options: RareOptions) -> Outcome:
    """Fit a model to the counts of a file, and test each of its cells and records."""
    from rarecast.disclosure import risk_in
    from rarecast.reports.tables import cautions

    with cluster(files.scheduler):
        records = Records.to_fit(files, options)
        names = [records.name, f"cells.{files.format or 'csv'}", "fit.nc", "report.html"]
        folder = Folder(files.out, [*names, "summary.json"], [files.file])
        table = records.count(options)
        missing = meaning_of_missing(table, options, "level")
        model, fit = fitted(table, options)
        test = {name: getattr(options, name) for name in ("population_size", "threshold", "fdr")}
        test |= {} if missing == "level" else {"missing": missing}
        fit.settings.update(records.settings(), test=test)
        diagnostics = diagnose(fit)

        log.info("Testing the cells")
        cells = rc.rare_cells(fit, household=options.household, sensitive=options.sensitive, **test)
        occupied = cells.to_frame()
        log.info("Writing to %s", folder.path)
        with folder.writing() as staging, ThreadPoolExecutor(1) as spare_core:
            # Writing keeps one core busy in Python, and the risk needs little but NumPy.
            assessed = spare_core.submit(risk_in, cells.population)
            scored = records.write(cells, staging, fitted=True)
            write_table(staging / names[1], occupied)
            fit.save(staging / "fit.nc")
            risk = assessed.result()
            summary = {
                "command": "rare",
                "model": model,
                **_summary(cells, scored, folder),
                "cells": len(occupied),
                "rare_cells": occupied["is_rare"].sum(),
                **risk.to_dict(),
                **cells.exposed,
                "diagnostics": diagnostics,
            }
            write_summary(staging / "summary.json", summary)
            rc.report(fit, staging / "report.html", result=cells, risk=risk)

    facts = {
        "Cells": f"{len(occupied):,} occupied, {summary['rare_cells']:,} rare",
        "Unique in the file": f"{risk.sample_uniques:,}",
    }
    if cells.population.is_sampled:
        facts["Unique in the population"] = interval(risk.population_uniques)
        facts["Expected matches"] = interval(risk.expected_matches)
    facts |= exposure_facts(cells.exposed)
    outcome, care = _outcome(cells, scored, folder), cautions(cells.population)
    return replace(outcome, facts=facts, diagnostics=diagnostics, cautions=care)


def score_records(fit: TableFit, path: Path, files: Files) -> Outcome:
    """Test new records against the table whose fit was saved at `path`."""
    records = Records.to_score(files, fit)
    folder = Folder(files.out, [records.name, "summary.json"], [files.file, path])
    cells = rc.rare_cells(fit, **fit.settings.get("test", {}))
    with cluster(files.scheduler), folder.writing() as staging:
        scored = records.write(cells, staging, fitted=False)
        summary = {"command": "score", **_summary(cells, scored, folder), "diagnostics": None}
        write_summary(staging / "summary.json", summary)
    return _outcome(cells, scored, folder)


def meaning_of_missing(table: Table, options: RareOptions, default: str) -> str:
    """What a missing key means. Where it matters and the user did not say, they are told."""
    lacking = ", ".join(map(repr, compress(table.keys, table.lacking.any(axis=0))))
    if options.missing is None and lacking:
        log.warning("Some records lack %s. A missing key %s.", lacking, _MEANINGS[default])
    return choose("meaning of --missing", options.missing or default, _MEANINGS)


def fitted(table: Table, options: RareOptions) -> tuple[str, TableFit]:
    """The name of the model that the options ask for, and its fit."""
    if not 0 <= options.fdr < 1:
        raise InputError(f"--fdr must be a share from 0 to below 1, not {options.fdr:g}.")
    table.population(options.population_size)
    name, prior = choose("model", options.model, _MODELS), dict[str, str | float]()
    if options.prior is not None:
        if name == "network":
            raise InputError("A network learns its prior. Give --model dirichlet or loglinear.")
        if name == "auto":
            name = "dirichlet"
            log.warning("Since --prior is given, the model is dirichlet.")
        prior["prior"] = options.prior
        with suppress(ValueError):
            prior["prior"] = float(options.prior)
    model = getattr(rc, _MODELS[name])(table, **prior)
    sampling = {one: getattr(options, one) for one in ("draws", "chains", "random_seed")}
    return name, rc.fit(model, progressbar=False, **sampling)


def interval(estimate: Estimate) -> str:
    """An estimate as the terminal shows it."""
    mean, lower, upper = map(figure, estimate)
    return mean if lower == upper else f"{mean} (95% interval {lower} to {upper})"


def exposure_facts(exposed: Json) -> dict[str, str]:
    """What the terminal says of households and sensitive columns."""
    facts = {
        f"Keys reveal {name}": f"in {counted(found['records_revealed'], 'record')} "
        f"(l-diversity {found['l_diversity']})"
        for name, found in exposed.get("sensitive", {}).items()
    }
    if found := exposed.get("households"):
        identified = figure(found["expected_identified"])
        facts["Households identified"] = f"{identified} of {found['count']:,}"
    return facts


def _summary(cells: RareCells, scored: Scored, folder: Folder) -> dict[str, object]:
    may_be_missing = any(None in levels for levels in cells.fit.table.levels.values())
    return {
        "outputs": folder.names,
        "rows": scored.rows,
        "keys": cells.fit.table.keys,
        "method": cells.fit.method,
        "random_seed": cells.fit.random_seed,
        "population_size": cells.population_size,
        "threshold": cells.threshold,
        "fdr": cells.fdr,
        "rare_rows": scored.rare_rows,
        **({"missing": cells.missing} if may_be_missing else {}),
    }


def _outcome(cells: RareCells, scored: Scored, folder: Folder) -> Outcome:
    headline = (
        f"Rare: {scored.rare_rows:,} of {counted(scored.rows, 'row')}, each shared by fewer "
        f"than {cells.threshold:g} in a population of {cells.population_size:,.0f}"
    )
    caption = "Most at risk" if cells.population.is_sampled else "Most surprising"
    return Outcome(headline, {}, caption, scored.leading, folder)
