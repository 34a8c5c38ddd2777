"""A penalised spline, whose smoothness is learned."""

from typing import override

import numpy as np

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.maths import Namespace, Parameters, Tensor
from rarecast.models.hmm.priors import Prior
from rarecast.models.hmm.terms.base import FormulaTerm


class Smooth(FormulaTerm):
    """`smooth(x, k)`: cubic B-splines whose weights take k steps of a random walk, 8 by default.

    This is the Bayesian P-spline of Lang and Brezger (2004). It is flat outside the fitted range.
    """

    name = "smooth"

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        count = self.arguments[0] if self.arguments else 8
        if len(self.arguments) > 1 or count not in range(3, 51):
            raise InputError("smooth takes a column and from 3 to 50 steps, as in smooth(age, 8).")
        return {f"{self.column}_knot": [str(step) for step in range(1, int(count) + 1)]}

    @override
    def columns(self, sequences: Sequences) -> Floats:
        from scipy.interpolate import BSpline

        knots = np.arange(-3, self.width + 2) / (self.width - 2)

        def ramps(x: Floats) -> Floats:  # a step moves the weights of all the later splines
            splines = BSpline.design_matrix(x, knots, 3).toarray()
            return np.asarray(1 - splines.cumsum(axis=1)[:, :-1])

        return ramps(self.scaled(sequences).clip(0, 1)) - ramps(np.linspace(0, 1, 101)).mean(axis=0)

    @override
    def priors(self, spread: float) -> dict[str, Prior]:
        return {
            f"{self.column}_steps": Prior("Normal", (0, 1), tuple(self.coords)),
            f"{self.column}_step_sd": Prior("LogNormal", (np.log(spread / self.width**0.5), 1)),
        }

    @override
    def coefficients(self, xp: Namespace, parameters: Parameters) -> Tensor:
        steps, sd = parameters[f"{self.column}_steps"], parameters[f"{self.column}_step_sd"]
        return steps * sd[..., None, :]
