"""Format 1: the part of the description that every kind of fit has."""

from typing import TypedDict

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.fit import Fit
from rarecast.models.arrays import Json


class Fields(TypedDict):
    """The arguments of `Fit` that the description holds."""

    method: str
    random_seed: int | None
    settings: Json
    data_checks: tuple[Check, ...]


def describe(fit: Fit, model: Json) -> Json:
    """The description of a fit, with its own kind's part under "model"."""
    return {
        "method": fit.method,
        "random_seed": fit.random_seed,
        "settings": fit.settings,
        "data_checks": [
            {"name": c.name, "status": c.status, "finding": c.finding, "advice": c.advice}
            for c in fit.data_checks
        ],
        "model": model,
    }


def fields(description: Json) -> Fields:
    """The inverse of `describe`, but for the model."""
    return Fields(
        method=description["method"],
        random_seed=description["random_seed"],
        settings=description["settings"],
        data_checks=tuple(
            Check(c["name"], c["status"], c["finding"], c["advice"])
            for c in description["data_checks"]
        ),
    )
