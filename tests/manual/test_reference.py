"""The reference pages say what the code does."""

import re
from importlib import import_module
from pathlib import Path

import pytest

import rarecast as rc
from tests.compatibility.surface import RESULTS, flags

DOCS = Path(__file__).resolve().parents[2] / "docs"

LIMITS = {
    "A text file": "io.sources.MAX_TEXT_BYTES",
    "A sheet": "io.sources.MAX_SHEET_CELLS",
    "The header": "io.sources.HEAD_ROWS",
    "States": "models.hmm.specification.MAX_STATES",
    "Time steps": "models.hmm.data.events.MAX_STEPS",
    "Categories": "models.hmm.emissions.categorical.MAX_CATEGORIES",
    "Levels": "models.hmm.terms.covariates.MAX_COVARIATE_LEVELS",
    "Distinct rows": "models.hmm.kernel.likelihood.MAX_TABLE",
    "A cost": "decisions.actions.expressions.MOST_CHARACTERS MOST_DEPTH",
    "Keys": "models.tables.data.table.MAX_KEYS",
    "Possible cells": "models.tables.data.table.MAX_CELLS",
    "Records": "models.tables.data.table.MAX_RECORDS",
    "Cells that": "models.tables.loglinear.design.MAX_DENSE_CELLS",
    "Terms": "models.tables.loglinear.design.MAX_TERMS MAX_FACTORS",
    "Cells and factors": "models.tables.stack.MAX_STACKED_CELLS MAX_STACKED_FACTORS",
    "Cells times terms": "models.tables.loglinear.coefficients.MAX_LISTED_VALUES",
    "Cells in": "models.tables.network.graph.MAX_DECLARED_CELLS",
    "Draws": "inference.tables.dirichlet.MAX_DRAWN_VALUES",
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
    assert listed == {*rc.__all__, *rc.datasets.__all__, *RESULTS} - {"datasets"}


def test_the_commands_page_has_every_flag_and_no_other():
    flag = r"--[a-z][a-z-]*"
    assert set(re.findall(flag, page("commands"))) == set(re.findall(flag, " ".join(flags())))
