"""The public surface, one promise a line: names, signatures and flags.

Lines are only ever added to surface.txt. `python -m tests.compatibility.surface` adds every new
name and flag, and those members of classes that are named after it, such as `HMMFit.forecast`. A
member that is not pinned is for rarecast's own use.
"""

import ast
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path

import typer

import rarecast as rc
from rarecast.cli.arguments import app

PINNED = Path(__file__).with_name("surface.txt")

# Users meet these as results, and never import them.
RESULTS = {
    "Decisions": "decisions.actions.decision",
    "Diagnosis": "inference.diagnostics.diagnosis",
    "DisclosureRisk": "decisions.cells.risk",
    "Effects": "inference.tables.effects",
    "Forecast": "inference.hmm.forecast",
    "Protection": "decisions.cells.protection.result",
    "Update": "workflows.watch.api",
    "Evaluation": "decisions.actions.evaluation",
    "ModelComparison": "inference.diagnostics.model_comparison",
    "PredictiveCheck": "inference.tables.predictive",
    "PriorSensitivity": "comparisons.priors",
    "RareCells": "decisions.cells.rare",
    "Residuals": "inference.hmm.residuals",
    "SamplerComparison": "comparisons.samplers",
    "WhatIf": "decisions.cells.risk",
}
BUILT_BY_USERS = {"Costs", "Dirichlet", "HMM", "LogLinear", "Network", "Stack", "TrackingHMM"}


def surface():
    named = {name: getattr(rc, name) for name in rc.__all__}
    named |= {n: getattr(import_module(f"rarecast.{home}"), n) for n, home in RESULTS.items()}
    lines = [line for name in sorted(named) for line in _described(name, named[name])]
    return [*lines, *flags()]


def _described(name, thing):
    if inspect.ismodule(thing):
        for member in sorted(thing.__all__):
            yield from _described(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        own = [base for base in thing.__mro__ if base.__module__.startswith("rarecast")]
        yield name + (_signature(thing.__init__) if name in BUILT_BY_USERS else "")
        members = {member for base in own for member in _members(base)}
        for member in sorted(m for m in members if not m.startswith(("_", "rv_"))):
            found = getattr(thing, member, None)
            is_method = inspect.isfunction(found) or inspect.ismethod(found)
            yield f"{name}.{member}{_signature(found) if is_method else ''}"
    else:
        yield name + _signature(thing)


def _members(kind):
    """What a class defines, declares, or sets on its instances."""
    assigned = (
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(kind)))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
        if isinstance(node.ctx, ast.Store)
    )
    return {*vars(kind), *inspect.get_annotations(kind), *assigned}


def _signature(function):
    """Without annotations, which may be refined."""
    parameters = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(kept))


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            is_option = parameter.opts[0].startswith("-")
            words = ["rarecast", name, "/".join(parameter.opts) if is_option else parameter.metavar]
            if parameter.required:
                words.append("(required)")
            elif parameter.default not in (None, False):
                words.append(f"= {parameter.default}")
            yield " ".join(words)


def subject(line):
    """The name or flag that a line is about."""
    return re.split(r" ?\(| = ", line)[0]


def keeps(pinned, now):
    """Whether `now` takes every call that `pinned` took: it may only add optional keywords."""
    if pinned == now or pinned.startswith("rarecast ") or "(" not in pinned or "(" not in now:
        return pinned == now
    (fixed, named), (fixed_now, named_now) = _parameters(pinned), _parameters(now)
    added = named_now - named
    return fixed == fixed_now and named <= named_now and all(default for _, default in added)


def _parameters(line):
    given = ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args
    defaults = (default and ast.unparse(default) for default in given.kw_defaults)
    named = set(zip((one.arg for one in given.kwonlyargs), defaults, strict=True))
    given.kwonlyargs, given.kw_defaults = [], []
    return ast.unparse(given), named


def unpinned(members=()):
    """The lines that surface.txt lacks, but for members of classes that were not asked for."""
    pinned = PINNED.read_text("utf-8").splitlines()
    wanted = {*map(subject, pinned), *members}
    return [
        line
        for line in surface()
        if line not in pinned and (subject(line) in wanted or not re.match(r"[A-Z]\w*\.", line))
    ]


if __name__ == "__main__":
    with PINNED.open("a", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in unpinned(sys.argv[1:]))
