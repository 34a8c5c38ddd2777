import numpy as np
import pandas as pd
import pytest

import rarecast as rc

COUNTS = np.array([120, 50, 20, 10])


def table_fit(prior, counts=COUNTS):
    table = rc.Table.from_frame(
        pd.DataFrame({"kind": np.repeat(list("abcd"), counts)}), keys="kind"
    )
    return rc.fit(rc.Dirichlet(table, prior=prior), draws=500, random_seed=1, progressbar=False)


def test_records_left_out_match_the_closed_form():
    priors = {"flat": 200.0, "light": 1.0, "heavier": 8.0}
    # As a user's own draws, which go through importance sampling.
    exact = {name: table_fit(prior) for name, prior in priors.items()}
    fits = {name: rc.TableFit.from_idata(fit.idata, fit.table) for name, fit in exact.items()}
    result = rc.compare_models(fits, progressbar=False)
    table = result.to_frame()
    scores = {
        name: np.repeat(np.log((COUNTS - 1 + alpha) / (199 + 4 * alpha)), COUNTS)
        for name, alpha in priors.items()
    }
    for name, fit in fits.items():
        total = fit.log_likelihood_draws()["log_likelihood"]["records"].sum("record")
        error = float(total.std()) / np.sqrt(total.size)
        assert table.loc[name, "elpd"] == pytest.approx(scores[name].sum(), abs=5 * error)
    gap = scores["flat"] - scores["light"]
    assert table.loc["flat", "dse"] == pytest.approx(np.sqrt(200) * gap.std(), rel=0.02)
    assert table["verdict"].to_dict() == {
        "light": "best",
        "heavier": "cannot tell",
        "flat": "worse",
    }
    assert (result.best, result.unit) == ("light", "record")
    assert result.to_xarray()["pointwise"].sum("record").values == pytest.approx(table["elpd"])
    assert "leaving out one record" in repr(result)


def test_a_dirichlet_gets_no_credit_for_having_seen_a_sample_unique():
    counts = np.array([30, 1, 1, 1])
    fits = {alpha: table_fit(alpha, counts) for alpha in (1e-6, 1.0)}
    table = rc.compare_models(fits, progressbar=False).to_frame()
    for alpha in fits:
        expected = counts @ np.log((counts - 1 + alpha) / (32 + 4 * alpha))
        assert table.loc[str(alpha), "elpd"] == pytest.approx(expected)


def test_fits_to_different_data_are_refused():
    with pytest.raises(rc.InputError, match="different data"):
        rc.compare_models({"a": table_fit(1.0), "b": table_fit(1.0, [119, 51, 20, 10])})
    with pytest.raises(rc.InputError, match="at least two"):
        rc.compare_models({"a": table_fit(1.0)})
