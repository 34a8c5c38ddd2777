"""Fits of format 2 score as they did when they were saved. The files never change.

`python -m tests.compatibility.v2.hmm.test_hmm_fits` made them.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarecast as rc

HERE = Path(__file__).parent
MODELS = {
    "hamilton": {"ar": 2, "ar_form": "mean", "switching": ["ar", "z"], "order_by": "sd"},
    "formulas": {
        "formula": "bs(z, df=3) * shop + smooth(day, 3) + cyclic(day, 7) + log(z)",
        "transition_formula": "cc(z, df=3) + cr(day, df=3) + poly(z, 2)",
        "duration_shape": 2,
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_an_hmm_scores_as_it_did(name):
    fit, rows = rc.load(HERE / f"{name}.nc"), pd.read_csv(HERE / "rows.csv")
    found = fit.filter(fit.sequences(rows)).probabilities[:, 1]
    np.testing.assert_allclose(found, rows[name], atol=1e-8)


def test_a_plain_fit_keeps_its_draws():
    assert rc.load(HERE / "pymc.nc").to_xarray()["mu"].sel(place="b").values.tolist() == [[1, 3]]


if __name__ == "__main__":
    from rarecast.inference.plain import PyMCFit

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"day": range(40), "shop": rng.choice([*"ab"], 40)})
    rows = rows.assign(y=rng.normal(size=40).round(3), z=rng.uniform(1, 2, 40).round(3))
    data = rc.Sequences.from_frame(rows, time="day", value="y")
    for name, options in MODELS.items():
        model = rc.HMM(data, emission="normal", **options)
        fit = rc.fit(model, method="metropolis", draws=3, tune=0, chains=1, random_seed=1)
        fit.save(HERE / f"{name}.nc")
        rows[name] = fit.filter(data).probabilities[:, 1]
    rows.to_csv(HERE / "rows.csv", index=False, float_format="%.10g")
    mu = xr.Dataset({"mu": (("chain", "draw", "place"), [[[0, 1], [2, 3]]])}, {"place": [*"ab"]})
    PyMCFit(idata=xr.DataTree.from_dict({"posterior": mu}), method="nuts").save(HERE / "pymc.nc")
