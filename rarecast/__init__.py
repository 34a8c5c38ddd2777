"""Bayesian decisions about rare events.

Names load on first use, so that importing rarecast costs nothing and scoring never loads PyMC.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Belief": "inference.hmm.belief",
    "Checkpoint": "inference.hmm.checkpoint",
    "Costs": "decisions.hmm.costs",
    "Dirichlet": "models.tables.dirichlet",
    "HMM": "models.hmm.model",
    "HMMFit": "inference.hmm.fit",
    "HiddenMarkov": "models.hmm.distribution",
    "InputError": "models.errors",
    "LogLinear": "models.tables.loglinear",
    "Network": "models.tables.network",
    "Sequences": "models.hmm.sequences",
    "Stack": "models.tables.stack",
    "Table": "models.tables.table",
    "TableFit": "inference.tables.fit",
    "compare_models": "inference.model_comparison",
    "compare_samplers": "decisions.sampler_comparison",
    "decide": "decisions.hmm.decision",
    "disclosure_risk": "decisions.tables.risk",
    "evaluate": "decisions.hmm.evaluation",
    "fit": "inference.sampling",
    "load": "inference.loading",
    "prior_sensitivity": "decisions.sensitivity",
    "rare_cells": "decisions.tables.cells",
    "read": "reading",
    "report": "reports",
    "state_probabilities": "inference.hmm.own_model",
}
_SUBMODULES = ("datasets", "plots")

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"rarecast.{_HOMES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"rarecast.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("rarecast")
    raise AttributeError(f"module 'rarecast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
