"""What the README, the manual and the docstrings show is run, or at least parsed.

`.ci/install` follows the README and the tutorials, from a wheel.
"""

import doctest
import re
import shlex
import subprocess
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.cli.arguments import parse
from tests.manual.pages import blocks, follow

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [page.name for page in sorted(ROOT.glob("docs/*.md")) if blocks(page, "python")]
# The examples of these modules fit a stack, or compile a PyTensor graph.
SLOW = ("tables.stack", "graph.distribution")


def commands(page):
    lines = "".join(text for _, text in blocks(page, "sh")).replace("\\\n", " ")
    return re.findall(r"^rarecast (.*)", lines, re.MULTILINE)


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


def marked(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * name.endswith(SLOW)) for name in names]


@pytest.mark.slow
@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_can_be_followed(name, scratch):
    follow(ROOT / "docs" / name)


@pytest.mark.parametrize("name", marked(modules_with_examples()))
def test_the_examples_in_docstrings_hold(name, scratch):
    usual = {"rc": rc, "np": np, "pd": pd}
    failed, attempted = doctest.testmod(import_module(name), extraglobs=usual)
    assert attempted and not failed


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```sh\nfalse\necho went on\n```", subprocess.CalledProcessError),
        ("```python\n1 / 0\n```", ZeroDivisionError),
        ("```sh\necho 2 cases\n```\n```text\n2 flags\n```", AssertionError),
    ],
)
def test_a_page_that_cannot_be_followed_fails(text, error, scratch):
    Path("page.md").write_text(text)
    with pytest.raises(error):
        follow(Path("page.md"))


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.stem)
def test_the_commands_on_a_page_have_real_options(page):
    for command in commands(page):
        assert callable(parse(shlex.split(command, comments=True)))


def test_the_extensions_that_the_manual_shows_are_those_that_are_tested():
    tested = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/extensions/*.py"))
    shown = blocks(ROOT / "docs/architecture.md", "py")
    assert len(shown) == 3 and all(block.strip() in tested for _, block in shown)
