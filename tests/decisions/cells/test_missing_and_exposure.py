"""Missing keys as wildcards, households, and sensitive values."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from tests.tables.samples import KEYS, exact_fit, fit_from, orders

# With the `fk` of freqCalc and the `score` of suda2, both from sdcMicro 5.8 at their defaults.
GAPS = pd.DataFrame(
    {
        "a": [1, 1, 1, 2, 2, 2, None, 1, 2, 3],
        "b": [1, 1, 2, 1, 2, None, 1, 3, 3, None],
        "c": [1, 2, 1, 1, None, 2, 2, 2, 1, 1],
        "d": [1, 1, 1, 2, 2, 2, 1, None, 2, 1],
        "fk": [1, 2, 1, 1, 2, 2, 2, 1, 1, 1],
        "score": [2, 2, 6, 4, 4, 4, 0, 4, 6, 6],
    }
)


@pytest.fixture(scope="module")
def gaps():
    return exact_fit(rc.Table.from_frame(GAPS, list("abcd")))


def test_wildcard_counts_and_suda_are_those_of_sdcmicro(gaps):
    risk = rc.disclosure_risk(gaps, missing="wildcard")
    assert risk.suda()["sample_count"].tolist() == GAPS["fk"].tolist()
    assert risk.sample_uniques == risk.population_uniques.mean == 6
    for each in (risk, rc.disclosure_risk(gaps)):
        assert each.suda()["suda_score"].tolist() == GAPS["score"].tolist()
    records = rc.rare_cells(gaps, missing="wildcard", threshold=2).records()
    np.testing.assert_allclose(records["match_risk"], 1 / GAPS["fk"])
    assert not records["reason"].str.contains("missing").any()
    assert rc.disclosure_risk(gaps).sample_uniques == 10


def test_a_missing_key_is_a_wildcard_even_as_the_commonest_level():
    rows = pd.DataFrame({"a": [None] * 4 + ["x", "x", "y"], "b": list("pppqpqr")})
    fit = exact_fit(rc.Table.from_frame(rows, ["a", "b"]))
    counts = rc.disclosure_risk(fit, missing="wildcard").suda()["sample_count"]
    assert counts.tolist() == [4, 4, 4, 2, 4, 2, 1]
    safe = rc.protect(fit, threshold=2)
    assert safe.changes[["row", "key"]].to_numpy().tolist() == [[7, "b"]]
    assert safe.after.k_anonymity[2] == 0


def test_a_new_row_may_lack_a_key_that_no_fitted_row_lacked():
    rows = orders()
    cells = rc.rare_cells(exact_fit(rc.Table.from_frame(rows, KEYS)), missing="wildcard")
    (record,) = cells.records(rows[:1].assign(size=None)).itertuples()
    alike = (rows[["region", "product"]] == rows.loc[0, ["region", "product"]]).all(axis=1)
    assert (record.match_risk, record.reason) == (pytest.approx(1 / alike.sum()), "")


def test_wildcards_find_the_uniques_of_a_population_that_has_no_gaps():
    """Under independence the model is right, so the truth is a draw from its posterior."""
    rng = np.random.default_rng(0)
    chances = 0.72 ** np.arange(14) / (0.72 ** np.arange(14)).sum()
    everyone = rng.choice(14, (6000, 3), p=chances)
    gaps = rng.random((1500, 3)) < 0.15
    alike = ((everyone[:1500, None] == everyone) | gaps[:, None]).all(axis=2).sum(axis=1)
    rows = pd.DataFrame(everyone[:1500], columns=KEYS).mask(gaps)
    table = rc.Table.from_frame(rows, KEYS, levels={key: range(14) for key in KEYS})
    each = np.append(0.85 * chances, 0.15)
    fit = fit_from(np.einsum("i,j,k", each, each, each)[None], table)
    found = rc.disclosure_risk(fit, population_size=6000, missing="wildcard").population_uniques
    assert found.lower <= (alike == 1).sum() <= found.upper
    assert rc.disclosure_risk(fit, population_size=6000).population_uniques.lower > found.upper
    cells = rc.rare_cells(fit, population_size=6000, missing="wildcard").to_frame()
    assert cells["p_unique"].sum() == pytest.approx(found.mean)
    assert (
        cells["population_median"].between(cells["population_q05"], cells["population_q95"]).all()
    )


def test_a_household_is_identified_if_any_member_is():
    rows = orders().assign(home=[*(np.arange(298) // 3), None, None])
    fit = exact_fit(rc.Table.from_frame(rows, KEYS))
    cells = rc.rare_cells(fit, population_size=3000, household="home")
    records = cells.records()
    spared = (1 - records["match_risk"]).groupby(rows["home"]).transform("prod")
    np.testing.assert_allclose(
        records["household_risk"], (1 - spared).fillna(records["match_risk"])
    )
    assert cells.exposed["households"]["count"] == 102


def test_in_a_whole_population_the_keys_reveal_a_plain_share():
    rows = orders().assign(illness=np.random.default_rng(1).choice(["a", "b", "c", None], 300))
    records = rc.rare_cells(
        exact_fit(rc.Table.from_frame(rows, KEYS)), sensitive="illness"
    ).records()
    alike = rows.groupby(KEYS)["illness"]
    same = rows.groupby([*KEYS, "illness"])["illness"].transform("count")
    assert records["l_diversity_illness"].tolist() == alike.transform("nunique").tolist()
    np.testing.assert_allclose(records["p_reveal_illness"], same / alike.transform("count"))


def test_a_sample_unique_reveals_only_what_its_keys_predict():
    rows = orders().assign(coin=np.random.default_rng(1).integers(2, size=300))
    rows["tied"] = rows["region"].isin(["N", "C"])
    fit = exact_fit(rc.Table.from_frame(rows, KEYS))
    records = rc.rare_cells(fit, population_size=10**6, sensitive=["coin", "tied"]).records()
    alone = records[~rows.duplicated(KEYS, keep=False)]
    assert (alone[["l_diversity_coin", "l_diversity_tied"]] == 1).all(axis=None)
    assert alone["p_reveal_coin"].mean() == pytest.approx(0.5, abs=0.1)
    assert alone["p_reveal_tied"].min() > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "any"}, "'level', 'wildcard'"),
        ({"household": "a"}, "is a key"),
        ({"sensitive": "scor"}, "Did you mean 'score'"),
    ],
)
def test_bad_options_are_refused(gaps, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.rare_cells(gaps, **options)
