import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rarecast as rc
from rarecast.decisions.cells.protection.leaks import leaks
from tests.tables.samples import KEYS, exact_fit, orders

SUBSETS = np.array(list(itertools.product([False, True], repeat=3)))


@pytest.fixture(scope="module")
def rows():
    return orders().assign(note=range(300), home=np.arange(300) // 3)


@pytest.fixture(scope="module")
def fit(rows):
    return exact_fit(rc.Table.from_frame(rows, KEYS, ordinal="size"), 0.1, draws=100)


def matching(rows, blank, keys=KEYS):
    """The original rows that agree with each row on the keys that it has left."""
    values = rows[keys].to_numpy()
    return ((values[:, None] == values) | np.asarray(blank)[..., None, :]).all(axis=2).sum(axis=1)


def p_rare(rows, blank, population, threshold=3):
    """Under Dirichlet(0.1), the rest of a margin is beta-binomial."""
    shape = rows[KEYS].nunique().to_numpy()
    f = matching(rows, blank)
    a = f + 0.1 * np.where(blank, shape, 1).prod(axis=-1)
    b = (300 + 0.1 * shape.prod() - a).clip(1e-9)
    return sum(
        stats.betabinom.pmf(n, population - 300, a, b) * (f + n < threshold)
        for n in range(threshold)
    )


def test_only_keys_change_and_every_change_is_listed(fit, rows):
    shuffled = rows.sample(frac=1, random_state=0)
    safe = rc.protect(fit, shuffled, population_size=600)
    released = safe.to_frame()
    blank = released.isna()
    pd.testing.assert_frame_equal(released, shuffled.mask(blank), check_dtype=False)
    assert released["size"].dtype.kind == "i"
    assert safe.blanks == blank[KEYS].sum().sum() == blank.sum().sum() > 0
    listed = {(row + 1, KEYS[key]) for row, key in np.argwhere(blank[KEYS])}
    assert set(zip(safe.changes["row"], safe.changes["key"], strict=True)) == listed
    assert json.loads(json.dumps(safe.to_dict()))["before"]["records"] == 300
    assert safe.to_xarray()["blanks"].sum() == safe.blanks
    assert str(safe.blanks) in repr(safe)


@pytest.mark.parametrize("importance", [(1, 1, 1), (1, 2.5, 4)])
def test_in_a_whole_population_each_record_takes_its_cheapest_safe_blanks(fit, rows, importance):
    safe = rc.protect(fit, rows, threshold=5, importance=dict(zip(KEYS, importance, strict=True)))
    blank = safe.to_frame()[KEYS].isna().to_numpy()
    costs = [np.where(matching(rows, s) >= 5, s @ importance, np.inf) for s in SUBSETS]
    np.testing.assert_array_equal(blank @ importance, np.min(costs, axis=0))
    assert matching(rows, blank).min() >= 5
    assert safe.at_risk[1] == (0, 0, 0)
    assert safe.at_risk[0].mean == (matching(rows, SUBSETS[0]) < 5).sum()


def test_under_a_harm_the_expected_cost_is_the_least_of_all_subsets(fit, rows):
    blank = rc.protect(fit, rows, population_size=600, harm=6).to_frame()[KEYS].isna().to_numpy()
    least = np.min([s.sum() + 6 * p_rare(rows, s, 600) for s in SUBSETS], axis=0)
    regret = blank.sum(axis=1) + 6 * p_rare(rows, blank, 600) - least
    # A risk from 40 draws has a standard error of at most 0.08, and a choice compares two.
    assert regret.max() < 6 * 2 * 0.08
    assert regret.sum() < 0.03 * least.sum()


def test_the_largest_risk_holds_and_the_risk_left_is_not_flattered(fit, rows):
    safe = rc.protect(fit, rows, population_size=600, max_risk=0.3)
    blank = safe.to_frame()[KEYS].isna().to_numpy()
    risk = p_rare(rows, blank, 600)
    assert risk.max() < 0.3 + 2 * 0.08
    assert (blank.any(axis=1) == (p_rare(rows, SUBSETS[0], 600) > 0.3)).all()
    for found, exact in [
        (safe.at_risk[1], risk),
        (safe.after.population_uniques, p_rare(rows, blank, 600, 2)),
    ]:
        assert found.mean == pytest.approx(exact.sum(), abs=4 * np.sqrt(exact.sum() / 48))
    assert safe.curve.loc[0.3].tolist() == pytest.approx([safe.blanks, safe.at_risk[1].mean])
    assert safe.curve["blanks"].is_monotonic_increasing


@pytest.mark.parametrize("options", [{}, {"population_size": 3000, "max_risk": 1}])
@pytest.mark.parametrize("k", [2, 5])
def test_k_anonymity_holds_where_a_blank_matches_anything(fit, rows, k, options):
    safe = rc.protect(fit, rows, k=k, **options)
    blank, values = safe.to_frame()[KEYS].isna().to_numpy(), rows[KEYS].to_numpy()
    alike = ((values[:, None] == values) | blank[:, None] | blank).all(axis=2).sum(axis=1)
    assert alike.min() >= k
    assert safe.after.k_anonymity == {n: (alike < n).sum() for n in (2, 3, 5, 10)}
    assert not blank[matching(rows, SUBSETS[0]) >= k].any()
    assert safe.blanks < safe.before.k_anonymity[k]


def test_many_keys_are_searched_without_trying_every_subset():
    rows = pd.DataFrame(np.random.default_rng(0).geometric(0.8, (60, 24))).add_prefix("k")
    safe = rc.protect(exact_fit(rc.Table.from_frame(rows, list(rows))), rows)
    blank = safe.to_frame().isna().to_numpy()
    assert matching(rows, blank, list(rows)).min() >= 3
    # A record can always hide behind any two others, by blanking where either differs.
    differs = (rows.to_numpy()[:, None] != rows.to_numpy()) @ (1 << np.arange(24))
    pairs = (itertools.combinations(np.delete(own, i), 2) for i, own in enumerate(differs))
    least = sum(min(int(a | b).bit_count() for a, b in own) for own in pairs)
    assert least <= safe.blanks <= 1.15 * least


def test_a_household_shares_its_risk_and_the_blanks_of_its_shared_keys(rows):
    rows = rows.assign(region=rows.groupby("home")["region"].transform("first"))
    fit = exact_fit(rc.Table.from_frame(rows, KEYS), 0.1, draws=100)
    safe = rc.protect(fit, rows, population_size=600, max_risk=0.3, household="home")
    blank = safe.to_frame()[KEYS].isna()
    assert blank["region"].any()
    assert (blank["region"].groupby(rows["home"]).nunique() == 1).all()
    spared = pd.Series(1 - p_rare(rows, blank, 600)).groupby(rows["home"]).prod()
    assert 1 - spared.min() < 0.3 + 2 * 0.08
    before, after = (safe.to_dict()[side]["households"] for side in ("before", "after"))
    assert before["expected_identified"] > after["expected_identified"]


def test_a_recoding_is_taken_only_if_it_saves_more_than_it_loses():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(20, 80, 400), "town": rng.choice(list("ABCD"), 400)})
    fit = exact_fit(rc.Table.from_frame(rows, ["age", "town"], ordinal="age"))
    plain = rc.protect(fit, rows)
    safe = rc.protect(fit, rows, recode={"town": {"north": ["A", "B", "Z"], "south": ["C", "D"]}})
    released = safe.to_frame()
    assert (plain.by_key["detail_lost"] == 0).all()
    assert safe.blanks + 400 * safe.by_key["detail_lost"].sum() < plain.blanks / 2
    assert released["town"].dropna().isin(list("ABCD")).all()
    edges = released["age"].str.extract(r"\[(\d+), (\d+)\)").astype(float)
    assert (rows["age"].between(edges[0], edges[1], "left") | released["age"].isna()).all()
    assert released.dropna().value_counts().min() >= 3
    assert safe.changes.loc[0, "change"].startswith("recoded")

    dear = rc.protect(fit, rows, recode={"town": {"A": "AB", "B": "AB"}}, importance={"age": 1000})
    assert dear.by_key["levels"]["age"] == 60


def test_a_binned_key_is_released_as_its_bins(rows):
    fit = exact_fit(rc.Table.from_frame(rows, KEYS, bins={"size": [3]}))
    sizes = rc.protect(fit, rows).to_frame()["size"].dropna()
    assert sizes.tolist() == np.where(rows["size"][sizes.index] < 3, "< 3", ">= 3").tolist()


def test_rows_that_stand_for_several_records_are_treated_as_those_records(fit, rows):
    grouped = rows.value_counts(KEYS).reset_index()
    grouped.loc[len(grouped)] = ["C", "p0", 6, 0]
    table = rc.Table.from_frame(grouped, KEYS, count="count")
    released = rc.protect(exact_fit(table), grouped).to_frame()
    assert released[KEYS].isna().sum(axis=1) @ grouped["count"] == rc.protect(fit, rows).blanks


def test_margins_move_by_their_total_variation(fit, rows):
    safe = rc.protect(fit, rows, threshold=8)
    for key, other, moved in safe.margins.itertuples(index=False):
        names = [key] if pd.isna(other) else [key, other]
        was = rows.value_counts(names, normalize=True)
        now = rows[safe.to_frame()[names].notna().all(axis=1)].value_counts(names, normalize=True)
        assert moved == pytest.approx(was.sub(now, fill_value=0).abs().sum() / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_risk": 0.1, "harm": 5}, "not both"),
        ({"max_risk": 20}, "such as 0.2"),
        ({"harm": float("nan")}, "positive"),
        ({"k": 301}, "300 records"),
        ({"threshold": 301}, "lower the threshold"),
        ({"importance": {"regoin": 2}}, "Did you mean 'region'"),
        ({"importance": {"region": 0}}, "positive"),
        ({"recode": {"region": {"Mars": "far"}}}, "none of its levels"),
        ({"recode": {"region": "north"}}, "dict from levels to groups"),
        ({"frame": orders(200)}, "not the 300 records"),
        ({"frame": orders(seed=1)}, "not the 300 records"),
    ],
)
def test_bad_options_are_refused(fit, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.protect(fit, **options)


def test_a_column_that_gives_a_blanked_key_away_is_named(fit, rows, tmp_path):
    assert not leaks(rc.protect(fit, rows, population_size=600))
    safe = rc.protect(fit, rows.assign(code=rows["size"] * 10), population_size=600)
    (caution,) = leaks(safe)
    assert "'code' is not a key, and it gives away 'size'" in caution
    rc.report(safe, tmp_path / "memo.html")
    assert "Drop the column before release" in (tmp_path / "memo.html").read_text("utf-8")
