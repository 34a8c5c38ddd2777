"""Emission families. A new one is a subclass of `Emission`, added to `FAMILIES`."""

import re

from rarecast.models.errors import unknown
from rarecast.models.hmm.emissions import amounts, categorical, counts, measurements
from rarecast.models.hmm.emissions.base import Emission

__all__ = ["FAMILIES", "Emission", "family_named"]

FAMILIES: dict[str, type[Emission]] = {
    family.name: family
    for family in (
        amounts.Exponential,
        amounts.Gamma,
        amounts.LogNormal,
        amounts.HurdleExponential,
        amounts.HurdleGamma,
        amounts.HurdleLogNormal,
        measurements.Normal,
        measurements.StudentT,
        counts.Poisson,
        counts.NegativeBinomial,
        counts.Binomial,
        categorical.Categorical,
    )
}


def family_named(name: str) -> type[Emission]:
    """The family of this name, however it is capitalised or hyphenated."""
    by_letters = {known.replace("_", ""): family for known, family in FAMILIES.items()}
    letters = re.sub(r"[-_ ]", "", str(name).lower())
    if letters not in by_letters:
        raise unknown("emission", name, FAMILIES)
    return by_letters[letters]
