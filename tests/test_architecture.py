"""Rules of the layout that import-linter cannot state."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["models", "inference", "decisions", "rarecast"]
# pathlib does not follow the links from rarecast/ to the other layers.
SOURCES = sorted(path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))


def borrowed_names(sources):
    """Each underscore name that a file imports or reaches for, and another file defines."""
    trees = {name: list(ast.walk(ast.parse(text))) for name, text in sources.items()}
    defined = {name: set(map(_defines, nodes)) for name, nodes in trees.items()}
    # A named tuple's public members begin with an underscore.
    anywhere = set().union(*defined.values()) - {"_asdict", "_fields", "_make", "_replace"}
    for name, nodes in trees.items():
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("rarecast"):
                used = [alias.name for alias in node.names]
            elif isinstance(node, ast.Attribute) and node.attr in anywhere - defined[name]:
                used = [node.attr]
            else:
                continue
            yield from (f"{name}: {one}" for one in used if one[0] == "_" and one[-1] != "_")


def _defines(node):
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return name
        case ast.Attribute(ast.Name("self"), name, ast.Store()):
            return name


def test_no_module_uses_the_underscore_name_of_another():
    sources = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in SOURCES}
    assert not sorted(set(borrowed_names(sources)))


@pytest.mark.parametrize("use", ["from rarecast.one import _kept", "fit._kept()", "one._kept = 1"])
def test_a_borrowed_name_is_found(use):
    assert list(borrowed_names({"one": "def _kept(): ...", "other": use})) == ["other: _kept"]


def test_no_import_cycle():
    """Imports inside functions count. Those that only the type checker follows do not."""
    graph = grimp.build_graph("rarecast", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "rarecast.models.errors" in imports["rarecast.inference.sampling"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
