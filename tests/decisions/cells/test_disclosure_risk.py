import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rarecast as rc
from tests.tables.samples import KEYS, drawn_fit, exact_fit, orders


def risk_of(rows, keys=KEYS, population_size=1500, **options):
    fit = exact_fit(rc.Table.from_frame(rows, keys, **options), 0.1)
    return rc.disclosure_risk(fit, population_size=population_size)


@pytest.mark.parametrize("fitted", [exact_fit, drawn_fit])
def test_the_measures_against_simulated_populations(fitted):
    table, rng = rc.Table.from_frame(orders(), KEYS), np.random.default_rng(0)
    a = np.append(table.counts + 0.1, 0.1 * (table.size - len(table.counts)))
    sizes = 1 + rng.multinomial(600, rng.dirichlet(a, 8000))[:, :-1][:, table.counts == 1]
    risk = rc.disclosure_risk(fitted(table, 0.1), population_size=900)
    for found, truth in [
        (risk.population_uniques, (sizes == 1).sum(1)),
        (risk.expected_matches, (1 / sizes).sum(1)),
    ]:
        assert found.mean == pytest.approx(truth.mean(), abs=4 * truth.std() / np.sqrt(1000))
        assert np.mean(truth < found.lower) < 0.04 > np.mean(truth > found.upper)
        assert np.mean(truth <= found.lower) > 0.01 < np.mean(truth >= found.upper)
    assert json.loads(json.dumps(risk.to_dict()))["sample_uniques"] == sizes.shape[1]


def test_k_anonymity_and_the_keys_that_drive_the_risk():
    rows, risk = orders(), risk_of(orders())
    company = rows.groupby(KEYS).transform("size")
    assert risk.k_anonymity == {k: (company < k).sum() for k in (2, 3, 5, 10)}
    for key, row in risk.by_key().iterrows():
        left = (rows.drop(columns=key).value_counts() == 1).sum()
        assert row["sample_uniques_without"] == left
        assert row["share_of_risk"] == pytest.approx(1 - left / risk.sample_uniques)


def test_suda_scores_and_frequencies_match_sdcmicro():
    """The right values are those of freqCalc and suda2 in sdcMicro 5.8.1."""
    cells = "UFSE UFSE UFPN UMCE RFCU UMCE UFQN UMTU UFSN UFSN".split()  # noqa: SIM905
    rows = pd.DataFrame(map(list, cells), columns=list("abcd"))
    rows["w"] = [180, 180, 215, 76, 186, 76, 180, 215, 186, 76]
    found = risk_of(rows, list("abcd"), None, weight="w").suda()
    assert found["sample_count"].tolist() == [2, 2, 1, 2, 1, 2, 1, 1, 2, 2]
    assert found["weighted_count"].tolist() == [360, 360, 215, 152, 186, 152, 180, 215, 262, 262]
    assert found["suda_score"].tolist() == [0, 0, 6, 0, 12, 0, 6, 10, 0, 0]


@pytest.mark.parametrize("max_size", [None, 2])
def test_minimal_uniques_against_every_subset(max_size):
    rows = pd.DataFrame(np.random.default_rng(0).geometric(0.5, (80, 5)), columns=list("abcde"))
    expected = [[] for _ in range(80)]
    for size in range(1, (max_size or 5) + 1):
        for subset in itertools.combinations(rows, size):
            for i in np.flatnonzero(~rows.duplicated(list(subset), keep=False)):
                if not any(set(smaller) < set(subset) for smaller in expected[i]):
                    expected[i].append(subset)
    found = risk_of(rows, list(rows)).suda(max_size=max_size)["minimal_uniques"]
    assert list(map(sorted, found)) == list(map(sorted, expected))


def test_too_many_subsets_are_refused_with_the_way_out():
    rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(20, 40))).add_prefix("k")
    with pytest.raises(rc.InputError, match="max_size=3"):
        risk_of(rows, list(rows)).suda()


def test_weights_that_follow_a_key_set_each_cells_sampling_fraction():
    rows = orders().assign(w=lambda rows: np.where(rows["region"] == "N", 2, 9))
    fit = exact_fit(rc.Table.from_frame(rows, KEYS, weight="w"), 0.1)
    cells = rc.rare_cells(fit)
    alone = cells.to_frame().query("sample_count == 1")
    trials = 300 * np.where(alone["region"] == "N", 1, 8)
    exact = stats.betabinom.pmf(0, trials, 1.1, 298.9 + 0.1 * fit.table.size)
    assert cells.population_size == rows["w"].sum()
    np.testing.assert_allclose(alone["p_unique"], exact, rtol=0.01)


@pytest.mark.parametrize("mean", [1, 1.01, 1.4])
def test_weights_that_look_normalised_draw_a_warning(mean):
    rows = orders().assign(w=mean * np.resize([0.5, 1.5], 300))
    with pytest.warns(UserWarning, match=f"mean of {mean}, .* give --population-size"):
        risk_of(rows, KEYS, None, weight="w")


@pytest.mark.filterwarnings("error")
def test_weights_draw_no_warning_once_they_are_scaled_or_plainly_real():
    assert risk_of(orders().assign(w=1), weight="w").population_size == 1500
    assert risk_of(orders().assign(w=1.25), KEYS, None, weight="w").population_size == 375


def test_equal_weights_are_a_population_size():
    plain = risk_of(orders()).to_frame()
    pd.testing.assert_frame_equal(
        risk_of(orders().assign(w=5), KEYS, None, weight="w").to_frame(), plain
    )
    pd.testing.assert_frame_equal(risk_of(orders().assign(w=0.25), weight="w").to_frame(), plain)
    with pytest.raises(rc.InputError, match="weights add up to 75"):
        risk_of(orders().assign(w=0.25), KEYS, None, weight="w")


@pytest.mark.parametrize(
    ("change", "by_hand"),
    [
        ({"drop": "product"}, orders().drop(columns="product")),
        ({"bins": {"size": [3]}}, orders().assign(size=orders()["size"] >= 3)),
        ({"recode": {"region": {"C": "W", "S": "W"}}}, orders().replace(["C", "S"], "W")),
    ],
)
def test_a_what_if_is_a_margin_of_the_fit(change, by_hand, monkeypatch):
    fit = exact_fit(rc.Table.from_frame(orders(), KEYS), 0.1, draws=100)
    risk, expected = (
        rc.disclosure_risk(fit, population_size=900),
        risk_of(by_hand, list(by_hand), 900),
    )
    refitted = risk.what_if(**change, model=lambda table: rc.Dirichlet(table, prior=0.1))
    assert refitted.after.population_uniques.mean == pytest.approx(expected.population_uniques.mean)

    monkeypatch.setattr("rarecast.inference.sampling.fit", lambda *_, **__: pytest.fail("Refit."))
    result = risk.what_if(**change)
    assert result.after.k_anonymity == expected.k_anonymity
    assert result.after.suda()["sample_count"].equals(expected.suda()["sample_count"])
    assert result.before.fit.table.frame.equals(orders())
    # A coarse cell has the prior counts of all the fine cells in it.
    every = pd.DataFrame(itertools.product(*fit.table.levels.values()), columns=KEYS)
    table = result.after.table
    position = table.find(table.encode(table.relabel(every)))
    a = 1 + 0.1 * np.bincount(position[position >= 0])[table.counts == 1]
    exact = stats.betabinom.pmf(0, 600, a, 300 + 0.1 * len(every) - a).sum()
    before, after = result.to_frame().loc["population_uniques"]
    assert before > after == pytest.approx(exact, abs=3 * np.sqrt(exact / 30))


def test_the_records_of_a_what_if_show_the_recoded_keys():
    swap = {"N": "E", "E": "far", "S": "far"}
    after = (
        risk_of(orders()).what_if(bins={"size": [3]}).after.what_if(recode={"region": swap}).after
    )
    expected = orders().replace({"region": swap})
    expected["size"] = np.where(expected["size"] < 3, "< 3", ">= 3")
    cells = rc.rare_cells(after.fit, population_size=1500)
    for rows in (after.suda(), after.suda(orders()), cells.records(), cells.records(orders())):
        assert rows[KEYS].to_numpy().tolist() == expected.to_numpy().tolist()
    assert cells.records(orders())["p_rare"].equals(cells.records()["p_rare"])
    new = cells.records(pd.DataFrame({"region": ["Mars"], "product": "p0", "size": 99})).iloc[0]
    assert (new["size"], new["reason"]) == (">= 3", "new level: region=Mars")


def test_bins_can_be_widened_but_not_moved():
    risk = risk_of(orders(), bins={"size": [2, 3, 5]})
    wider = risk_of(orders(), bins={"size": [3]})
    assert risk.what_if(bins={"size": [3]}).after.k_anonymity == wider.k_anonymity
    for change, message in [
        ({"bins": {"size": [4]}}, "already cut"),
        ({"bins": {"region": [4]}}, "not numeric"),
        ({"drop": KEYS}, "every key"),
        ({}, "at least one key"),
        ({"recode": ["region"]}, "recode must be a dict"),
        ({"drop": "size", "model": "stack"}, "as Stack does"),
    ]:
        with pytest.raises(rc.InputError, match=message):
            risk.what_if(**change)


def test_a_loaded_fit_gives_the_same_what_if(tmp_path):
    risk = risk_of(orders())
    risk.fit.save(tmp_path / "fit.nc")
    loaded = rc.disclosure_risk(rc.load(tmp_path / "fit.nc"), population_size=1500)
    change = loaded.what_if(drop="size")
    pd.testing.assert_frame_equal(change.to_frame(), risk.what_if(drop="size").to_frame())
