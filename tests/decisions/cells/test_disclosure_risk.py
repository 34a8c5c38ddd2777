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


def test_suda_scores_and_frequencies_match_sdcmicro(shared):
    rows = pd.read_csv(shared / "reference" / "sdc_ten_records.csv")
    found = risk_of(rows, list(rows)[:4], None, weight="w").suda()
    assert found["sample_count"].tolist() == rows["fk"].tolist()
    assert found["weighted_count"].tolist() == rows["Fk"].tolist()
    assert found["suda_score"].tolist() == rows["suda_score"].tolist()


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


def test_weights_set_each_cells_sampling_fraction():
    rows = pd.DataFrame({"a": list("wxyyzz"), "w": [2, 50, 1, 1, 10, 20]})
    fit = exact_fit(rc.Table.from_frame(rows, "a", weight="w"), 1.0)
    cells = rc.rare_cells(fit)
    found = cells.to_frame().set_index("a")
    assert cells.population_size == 84
    assert found["p_unique"]["w"] == pytest.approx(stats.betabinom.pmf(0, 6 * 1, 2, 8))
    assert found["p_unique"]["x"] == pytest.approx(stats.betabinom.pmf(0, 6 * 49, 2, 8))
    assert found["population_mean"]["y"] == 2
    simulated = rc.disclosure_risk(fit).to_xarray()["population_uniques"]
    assert simulated.mean() == pytest.approx(found["p_unique"].sum(), abs=4 * 0.5 / np.sqrt(2000))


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
def test_a_what_if_is_the_risk_of_the_changed_file(change, by_hand):
    result, expected = risk_of(orders()).what_if(**change), risk_of(by_hand, list(by_hand))
    assert result.after.k_anonymity == expected.k_anonymity
    assert result.after.suda()["sample_count"].equals(expected.suda()["sample_count"])
    assert result.before.fit.table.frame.equals(orders())
    before, after = result.to_frame().loc["population_uniques"]
    assert before > after == pytest.approx(expected.population_uniques.mean)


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
    with pytest.raises(rc.InputError, match="model=Stack"):
        loaded.what_if(drop="size")
    change = loaded.what_if(drop="size", model=lambda table: rc.Dirichlet(table, prior=0.1))
    pd.testing.assert_frame_equal(change.to_frame(), risk.what_if(drop="size").to_frame())
