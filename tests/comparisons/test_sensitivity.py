import numpy as np
import pandas as pd
import pytest
from scipy.stats import betabinom

import rarecast as rc

COUNTS = np.array([9, 4, 2, 1])
DECISION = {"population_size": 176, "threshold": 20, "fdr": 0.45, "progressbar": False}


@pytest.fixture(scope="module")
def fit():
    table = rc.Table.from_frame(
        pd.DataFrame({"kind": np.repeat(list("abcd"), COUNTS)}), keys="kind"
    )
    return rc.fit(rc.Dirichlet(table, prior="lidstone"), random_seed=1, progressbar=False)


def p_rare(alpha):
    return betabinom.cdf(19 - COUNTS, 160, COUNTS + alpha, 16 - COUNTS + 3 * alpha)


def test_shifts_match_the_closed_form(fit):
    result = rc.prior_sensitivity(fit, {"flatter": 5.0}, **DECISION)
    table = result.to_frame()
    assert table.index.tolist() == ["as fitted", "same priors, another seed", "flatter"]
    assert table["largest_shift"].tolist() == pytest.approx([0, 0, max(p_rare(1) - p_rare(5))])
    assert table["decisions_changed"].tolist() == [0, 0, 0.25]
    assert result.fragile.tolist() == [False, False, False, True]
    assert "1 of 4 decisions" in repr(result)


def test_the_default_is_the_other_flattening_constants(fit):
    result = rc.prior_sensitivity(fit, progressbar=False)
    assert list(result.fits)[2:] == ["trybula", "tiny"]
    assert "surprise" in repr(result)


def test_bad_input_is_refused(fit):
    with pytest.raises(rc.InputError, match="result of fit"):
        rc.prior_sensitivity(fit.model)
    with pytest.raises(rc.InputError, match="as a list"):
        rc.prior_sensitivity(fit, 0.5)
    with pytest.raises(rc.InputError, match="Did you mean 'threshold'"):
        rc.prior_sensitivity(fit, treshold=3)
