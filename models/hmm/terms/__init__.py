"""The terms of the linear predictor. A new one is a subclass of `FormulaTerm`, added to `TERMS`."""

from rarecast.models.hmm.terms import smooth
from rarecast.models.hmm.terms.base import FormulaTerm

__all__ = ["TERMS", "FormulaTerm"]

TERMS: dict[str, type[FormulaTerm]] = {term.name: term for term in (smooth.Smooth,)}
