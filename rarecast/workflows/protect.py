"""`protect`: a file in, and the same file out with only its keys changed."""

import json
from pathlib import Path

import pandas as pd

import rarecast as rc
from rarecast.decisions.cells.protection.coarsening import Hierarchies, alternatives
from rarecast.decisions.cells.protection.leaks import leaks
from rarecast.decisions.cells.protection.rule import Rule
from rarecast.inference.progress import log
from rarecast.io.copies import copy_suffix, write_copy
from rarecast.io.files import read_file
from rarecast.io.options import Options
from rarecast.models.arrays import Json
from rarecast.models.display import counted
from rarecast.models.errors import InputError
from rarecast.reports.tables import cautions
from rarecast.workflows.export import write_summary, write_table
from rarecast.workflows.folder import Folder
from rarecast.workflows.options import Files
from rarecast.workflows.outcome import Outcome, diagnose
from rarecast.workflows.rare import exposure_facts, fitted, interval, meaning_of_missing
from rarecast.workflows.rare_options import ProtectOptions
from rarecast.workflows.records import Records


def protect(files: Files, options: ProtectOptions) -> Outcome:
    """Fit a model to a file, protect its keys, and write the file to release with its memo."""
    if files.scheduler is not None or files.file.is_dir():
        raise InputError("protect reads one file into memory. Give one file, and no --scheduler.")
    names = [f"protected{copy_suffix(files.file)}", f"changes.{files.format or 'csv'}"]
    inputs = [files.file, Path(options.recode or files.file)]
    folder = Folder(files.out, [*names, "report.html", "summary.json"], inputs)
    records, recode = Records.to_fit(files, options, whole=True), _hierarchies(options.recode)
    table = records.count(options)
    missing = meaning_of_missing(table, options, "wildcard")
    rule = {n: getattr(options, n) for n in ("max_risk", "harm", "k", "threshold", "importance")}
    # What is wrong with the options is refused before the fit is waited for.
    Rule.of(table, table.population(options.population_size), **rule)
    alternatives(table, recode)
    model, fit = fitted(table, options)
    fit.settings.update(records.settings())
    diagnostics = diagnose(fit)

    log.info("Choosing what to change")
    more = {name: getattr(options, name) for name in ("population_size", "household", "sensitive")}
    safe = rc.protect(fit, recode=recode, missing=missing, **rule, **more)
    summary: Json = {
        "command": "protect",
        "model": model,
        "outputs": folder.names,
        "rows": len(safe.rows),
        "keys": table.keys,
        "method": fit.method,
        "random_seed": fit.random_seed,
        "population_size": safe.before.population_size,
        "missing": missing,
        **safe.to_dict(fdr=options.fdr),
        "diagnostics": diagnostics,
    }
    log.info("Writing to %s", folder.path)
    with folder.writing() as staging:
        texts = {name: new.map(str, na_action="ignore") for name, new in safe.edits.items()}
        write_copy(files.file, staging / names[0], records.reading, texts)
        write_table(staging / names[1], safe.changes)
        write_summary(staging / "summary.json", summary)
        rc.report(safe, staging / "report.html")

    rows = f"{safe.changes['row'].nunique():,} of {counted(len(safe.rows), 'row')}"
    headline = f"Blanked {counted(safe.blanks, 'value')}, in {rows}"
    risk = f"Shared by fewer than {options.threshold}"
    facts = {
        f"{risk}, before": interval(safe.at_risk[0]),
        f"{risk}, after": interval(safe.at_risk[1]),
        "Unique in the population, before": interval(safe.before.population_uniques),
        "Unique in the population, after": interval(safe.after.population_uniques),
        **exposure_facts(summary["after"]),
    }
    by_key = safe.by_key.reset_index()[["key", "levels_before", "levels", "blanks"]]
    care = [*leaks(safe), *cautions(safe.before.population)]
    return Outcome(headline, facts, "Changes by key", by_key, folder, diagnostics, care)


def _hierarchies(name: str | None) -> Hierarchies | None:
    """What `--recode` names: JSON as `rarecast.protect` takes it, or a table of groups."""
    if name is None or name == "bands":
        return None if name is None else {}
    path = Path(name)
    if path.suffix.lower() == ".json":
        try:
            found: Hierarchies = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"--recode {name!r} cannot be read as JSON: {error}.") from error
        return found
    lines = read_file(path, {}, Options(totals="keep")).frame.replace("", None)
    if lines.shape[1] < 3:
        raise InputError(
            f"--recode {name!r} needs three columns or more: the key, its level, and the level's "
            "group. Further columns hold ever coarser groups."
        )
    return {str(key): _groupings(own) for key, own in lines.groupby(lines.columns[0])}


def _groupings(lines: pd.DataFrame) -> list[dict[object, object]]:
    groups = lines.set_index(lines.columns[1]).iloc[:, 1:].dropna(axis=1, how="all")
    return [dict(column.dropna().items()) for _, column in groups.items()]
