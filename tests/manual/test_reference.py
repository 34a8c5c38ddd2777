"""The reference pages say what the code does."""

import re
from importlib import import_module
from pathlib import Path

import pytest

import rarecast as rc
from rarecast.cli.arguments import COMMANDS
from tests.compatibility.surface import RESULTS, flags

DOCS = Path(__file__).resolve().parents[2] / "docs"

LIMITS = {
    "A text file": "io.sources.MAX_TEXT_BYTES",
    "A sheet": "io.formats.workbooks.MAX_SHEET_CELLS",
    "The header": "io.layout.HEAD_ROWS",
    "States": "models.hmm.specification.MAX_STATES",
    "Hidden states": "models.hmm.options.MAX_HIDDEN_STATES",
    "Time steps": "models.hmm.data.events.MAX_STEPS",
    "Categories": "models.hmm.emissions.categorical.MAX_CATEGORIES",
    "Levels": "models.hmm.terms.covariates.MAX_COVARIATE_LEVELS",
    "Distinct rows": "models.hmm.kernel.likelihood.MAX_TABLE",
    "A cost": "decisions.actions.expressions.MOST_CHARACTERS MOST_DEPTH",
    "Keys": "models.tables.data.table.MAX_KEYS",
    "Possible cells": "models.tables.data.table.MAX_CELLS",
    "Records": "models.tables.data.tally.MAX_RECORDS",
    "Cells of": "models.tables.loglinear.design.MAX_DENSE_CELLS",
    "Terms": "models.tables.loglinear.design.MAX_TERMS MAX_FACTORS MAX_SWEEP_VALUES",
    "Cells and factors": "models.tables.stack.MAX_STACKED_CELLS MAX_STACKED_FACTORS",
    "Cells times terms": "models.tables.loglinear.coefficients.MAX_LISTED_VALUES",
    "Cells in": "models.tables.network.graph.MAX_DECLARED_CELLS",
    "Cells with": "models.tables.model.MAX_LABELLED_CELLS",
    "Draws": "inference.tables.dirichlet.MAX_DRAWN_VALUES",
    "Listed cells": "decisions.cells.queries.MAX_LISTED MOST_SIMULATED",
    "Sets of keys": "decisions.cells.subsets.MAX_SUBSETS",
}


def page(name):
    return (DOCS / f"{name}.md").read_text("utf-8")


@pytest.mark.parametrize("row", LIMITS)
def test_a_stated_limit_is_the_one_in_force(row):
    (stated,) = re.findall(rf"^\| {row}[^|]*\| ([^|]*)", page("limits"), re.MULTILINE)
    figures = [float(text) for text in re.findall(r"\d+(?:e\+\d+)?", stated.replace(",", ""))]
    home, _, names = LIMITS[row].rpartition(".")
    in_force = [float(getattr(import_module(f"rarecast.{home}"), name)) for name in names.split()]
    assert figures[: len(in_force)] == in_force


def test_the_api_page_has_every_public_name():
    listed = {path.rpartition(".")[2] for path in re.findall(r"::: (\S+)", page("api"))}
    assert listed >= {*rc.__all__, *rc.datasets.__all__, *RESULTS} - {"datasets"}


def test_the_commands_page_shows_the_help_of_every_command():
    assert sorted(re.findall(r"<!-- help: (\w+) -->", page("commands"))) == sorted(COMMANDS)


def test_every_flag_that_the_manual_names_exists():
    flag = r"--[a-z][a-z-]*"
    named = re.findall(flag, " ".join(path.read_text("utf-8") for path in DOCS.rglob("*.md")))
    assert set(named) - {"--help"} <= set(re.findall(flag, " ".join(flags())))


def test_the_readme_quotes_the_figures_that_the_benchmarks_wrote():
    rows = re.findall(r"^\| \[.*?\(docs/(\w+)\.md#.*?\|(.*)", page("../README"), re.MULTILINE)
    assert rows
    for name, quoted in rows:
        tables = "".join(re.findall(r"<!-- table:.*?<!-- end -->", page(name), re.DOTALL))
        number = r"\d[\d,]*(?:\.\d+)?"
        assert set(re.findall(number, quoted)) <= set(re.findall(number, tables))
