"""A new term of the linear predictor is one class, and one line in `TERMS`."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.models.hmm.priors import Prior
from rarecast.models.hmm.terms import TERMS, FormulaTerm


class Rising(FormulaTerm):
    """`rising(x, k)`: a line in k pieces, each of which goes up."""

    name = "rising"

    @property
    def coords(self):
        return {"piece": [str(piece) for piece in range(int(self.arguments[0]))]}

    def columns(self, sequences):
        return (self.width * self.scaled(sequences)[:, None] - np.arange(self.width)).clip(0, 1)

    def priors(self, spread):
        return {"rise": Prior("LogNormal", (np.log(spread / self.width), 1), ("piece",))}


def test_it_is_called_from_a_formula_fitted_saved_and_scored(monkeypatch, tmp_path):
    monkeypatch.setitem(TERMS, Rising.name, Rising)
    rng = np.random.default_rng(0)
    dose, high = rng.random(400), rng.integers(2, size=40).repeat(10)
    y = rng.normal(6 * high + np.interp(dose, [0, 0.5, 1], [0, 0.7, 3]), 0.5)
    data = rc.Sequences.from_frame(pd.DataFrame({"y": y, "dose": dose}), value="y")
    model = rc.HMM(data, states=2, emission="normal", formula="rising(dose, 2)")
    fit = rc.fit(model, draws=400, random_seed=1)
    rise = fit.to_xarray()["rise"]
    assert (abs(rise.mean(["chain", "draw"]) - [0.7, 2.3]) < 4 * rise.std(["chain", "draw"])).all()
    assert model.pymc_model.named_vars_to_dims["rise"] == ("piece",)
    fit.save(tmp_path / "fit.nc")
    assert rc.load(tmp_path / "fit.nc").log_likelihood(data) == pytest.approx(
        fit.log_likelihood(data)
    )
