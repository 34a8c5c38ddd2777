"""What the README, the manual and the docstrings show is run, or at least parsed."""

import doctest
import re
import shlex
import textwrap
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.cli.arguments import parse

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    """Each fenced block, after enough blank lines that a traceback gives the page's own line."""
    text = page.read_text("utf-8")
    fences = re.finditer(rf"^( *)```(?:{languages})\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, f.start(2)) + textwrap.dedent(f[2]) for f in fences]


def commands(page):
    lines = "".join(blocks(page, "sh|bash|console")).replace("\\\n", " ").splitlines()
    found = (re.match(r"(?:\$ )?(?:\S*/)?rarecast (.*)", line) for line in lines)
    return [command[1] for command in found if command]


def modules_with_examples():
    for folder in ["rarecast", "models", "inference", "decisions"]:
        for path in sorted((ROOT / folder).rglob("*.py")):
            if ">>> " in path.read_text("utf-8"):
                parts = path.relative_to(ROOT).with_suffix("").parts
                name = ".".join(parts if folder == "rarecast" else ("rarecast", *parts))
                yield name.removesuffix(".__init__")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working folder, and no screen."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_the_python_on_a_page_runs(page, scratch):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.stem)
def test_the_commands_on_a_page_have_real_options(page):
    for command in commands(page):
        assert parse(shlex.split(command, comments=True)) is not None


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_in_docstrings_hold(name, scratch):
    usual = {"rc": rc, "np": np, "pd": pd}
    failed, attempted = doctest.testmod(import_module(name), extraglobs=usual)
    assert attempted and not failed


def test_the_extensions_that_the_manual_shows_are_those_that_are_tested():
    tested = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/extensions/*.py"))
    shown = blocks(ROOT / "docs/architecture.md", "py")
    assert len(shown) == 3 and all(block.strip() in tested for block in shown)
