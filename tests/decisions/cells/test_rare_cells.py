import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import rarecast as rc
from rarecast.decisions.cells.rare import rejection_cutoff
from tests.tables.samples import (
    KEYS,
    dense_counts,
    drawn_fit,
    exact_fit,
    fit_from,
    orders,
    stacked_fit,
)

SCORES = ["p_rare", "p_unique", "match_risk", "surprise", "is_rare", "reason"]


@pytest.fixture(scope="module")
def table():
    return rc.Table.from_frame(orders(), KEYS)


@pytest.fixture(scope="module", params=[exact_fit, drawn_fit])
def fit(request, table):
    return request.param(table, 0.1)


def test_the_columns(fit):
    cells = rc.rare_cells(fit, population_size=600)
    spread = [f"population_{name}" for name in ("mean", "sd", "mode", "q05", "median", "q95")]
    risks = ["p_rare", "p_low_rate", "p_unique", "match_risk", "surprise", "is_rare"]
    assert list(cells.to_frame()) == [*KEYS, "sample_count", *spread, "skewness", *risks]
    assert list(cells.to_xarray()) == list(cells.to_frame())
    merged = orders().merge(cells.to_frame(), how="left")
    pd.testing.assert_frame_equal(cells.records().iloc[:, :-1], merged[KEYS + SCORES[:-1]])


def test_a_users_column_is_kept_when_it_has_a_results_name():
    table = rc.Table.from_frame(orders().rename(columns={"size": "reason"}), ["region", "reason"])
    records = rc.rare_cells(exact_fit(table)).records()
    assert records["reason_input"].equals(orders()["size"])
    assert list(records)[-6:] == SCORES


@pytest.mark.parametrize("seed", range(20))
def test_the_rejection_set_is_the_largest_that_keeps_the_rate(seed):
    rng = np.random.default_rng(seed)
    p, fdr = rng.choice(rng.beta(3, 0.5, 8), 30), rng.uniform(0, 0.2)
    allowed = [p >= cut for cut in p if (1 - p[p >= cut]).mean() <= fdr]
    assert (p >= rejection_cutoff(p, fdr)).sum() == max(map(np.sum, allowed), default=0)


def test_with_no_population_size_the_counts_are_known(fit):
    cells = rc.rare_cells(fit, threshold=20).to_frame()
    f = cells["sample_count"]
    assert (f >= 20).mean() < 0.05  # few enough for the false discovery rate to swallow
    assert cells["is_rare"].equals(f < 20)
    assert (cells["population_sd"] == 0).all()
    for name in ("mean", "mode", "q05", "median", "q95"):
        assert (cells[f"population_{name}"] == f).all()
    np.testing.assert_allclose(cells["match_risk"], 1 / f)


def test_surprise_leaves_the_row_out(table):
    rows, found = orders(), rc.rare_cells(exact_fit(table, 0.1)).records()["surprise"]
    for i in range(0, 300, 30):
        same = rows.drop(i) == rows.loc[i]
        independent = ((same.sum() + 0.5) / (299 + 0.5 * rows.nunique())).prod()
        modelled = (same.all(axis=1).sum() + 0.1) / (299 + 0.1 * table.size)
        assert found[i] == pytest.approx(np.log2(independent / modelled))


def test_in_a_sample_a_reason_is_rare_in_the_population(table):
    rows, fit = orders(), exact_fit(table, 0.1, draws=100)
    records = rc.rare_cells(fit, population_size=900, threshold=12).records()
    chances = []
    for i in np.flatnonzero(records["is_rare"]):
        named = [key for key in KEYS if f" {key}=" in records["reason"][i]]
        f = (rows[named] == rows.loc[i, named]).all(axis=1).sum()
        a = f + 0.1 * rows.drop(columns=named).nunique().prod()
        if len(named) < 3:
            chances.append(stats.betabinom.cdf(11 - f, 600, a, 300 + 0.1 * table.size - a))
    assert len(chances) >= 5
    assert min(chances) > 2 / 3


def test_in_a_whole_population_a_reason_is_a_smallest_set_that_isolates_the_row(table):
    rows = orders()
    records = rc.rare_cells(exact_fit(table), threshold=3).records()
    rare = records["reason"].str.startswith("rare: ")
    assert rare.sum() > 20
    for i in np.flatnonzero(rare):
        same = rows == rows.loc[i]
        enough = [
            "rare: " + ", ".join(f"{key}={rows[key][i]}" for key in subset)
            for size in (1, 2, 3)
            for subset in itertools.combinations(KEYS, size)
            if same[list(subset)].all(axis=1).sum() <= max(2, same.all(axis=1).sum())
        ]
        assert records["reason"][i] in enough
        assert records["reason"][i].count("=") == enough[0].count("=")


@pytest.mark.parametrize("fitted", [exact_fit, pytest.param(stacked_fit, marks=pytest.mark.slow)])
def test_a_planted_mismatch_is_the_most_surprising_and_is_named(fitted):
    rows = orders(600).assign(product=lambda rows: "from " + rows["region"])
    rows.loc[0] = ["N", "from E", 1]
    cells = rc.rare_cells(fitted(rc.Table.from_frame(rows, KEYS)))
    records = cells.records()
    assert records["surprise"].idxmax() == 0
    assert records["surprise"][0] > cells.records(rows[:1])["surprise"][0] + 1
    assert records["reason"][0] == "surprising: region=N, product=from E"
    assert (records["reason"][~records["is_rare"]] == "").all()


def test_new_levels_are_scored_and_named(fit):
    new = pd.DataFrame(
        {"region": ["N", "N", "Mars"], "product": ["p0", "p1", None], "size": [9.0, 9, 1]}
    )
    records = rc.rare_cells(fit, population_size=3000).records(new)
    assert records["reason"].tolist() == [
        "new level: size=9",
        "new level: size=9",
        "new level: region=Mars, product=(missing)",
    ]
    assert records["surprise"][0] < 0 < records["surprise"][1]
    assert 0 < records["p_unique"][0] < records["p_unique"][1] < 1
    assert rc.rare_cells(fit).records(new)["is_rare"].all()


def test_later_records_have_their_new_levels_named():
    keys = ["education", "occupation", "country", "age"]
    known, later = rc.datasets.adult()[:150], rc.datasets.adult()[150:600]
    records = rc.rare_cells(exact_fit(rc.Table.from_frame(known, keys))).records(later)
    new = records["reason"].str.startswith("new level: ")
    assert new.sum() > 20
    assert np.isfinite(records["surprise"]).all()
    for key in keys:
        named = new & records["reason"].str.contains(f" {key}=")
        assert named.equals(~records[key].isin(known[key]))


def test_a_new_row_in_an_empty_cell_counts_itself(fit, table):
    cells = rc.rare_cells(fit, population_size=3000, threshold=8)
    row = cells.query({}).query("sample_count == 0")[KEYS][:1]
    size = np.arange(2701)
    met = size * stats.betabinom.pmf(size, 2700, 0.1, 300 + 0.1 * (table.size - 1))
    met /= met.sum()
    expected = [met[:8].sum(), met[1], met[1:] @ (1 / size[1:])]
    # Weighting 1,000 draws of a Gamma(0.1) by their size leaves about 90 effective ones.
    allowed = 1e-6 if fit.method == "exact" else 3 * 0.35 / np.sqrt(90)
    assert cells.records(row).iloc[0, 3:6].tolist() == pytest.approx(expected, abs=allowed)


def test_a_new_row_in_a_structural_zero_is_named():
    rows = pd.DataFrame({"deck": ["crew", "first"], "age": ["adult", "child"]})
    zero = {"deck": "crew", "age": "child"}
    cells = rc.rare_cells(exact_fit(rc.Table.from_frame(rows, list(rows), structural_zeros=zero)))
    record = cells.records(pd.DataFrame([zero])).iloc[0]
    assert record["is_rare"]
    assert record["reason"] == "impossible: a structural zero"
    assert cells.sampling_zeros()["cells"] == 1


def test_billions_of_sampling_zeros_are_summarised_unlisted():
    rows = pd.DataFrame(np.random.default_rng(0).integers(10, size=(400, 12))).add_prefix("k")
    cells = rc.rare_cells(exact_fit(rc.Table.from_frame(rows, list(rows))), population_size=4400)
    zeros = cells.sampling_zeros()
    assert zeros["cells"] == 10**12 - 400
    assert zeros["population_mean"] == pytest.approx(4000 * 20 / 420)
    assert zeros["p_rare"] == pytest.approx(1)
    assert not cells.minimum(sampling_zeros=True, draws=20).any()
    with pytest.raises(rc.InputError, match="Fix more keys"):
        cells.query({"k0": 1})


def test_a_loaded_fit_scores_alike(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = rc.load(tmp_path / "fit.nc"), orders(seed=1)
    before, after = (rc.rare_cells(each, population_size=900) for each in (fit, loaded))
    pd.testing.assert_frame_equal(after.records(new), before.records(new))
    with pytest.raises(rc.InputError, match="holds no rows"):
        after.records()


def test_own_draws_are_matched_by_label_or_by_occupied_cell(table):
    shares = np.random.default_rng(0).dirichlet(dense_counts(table).ravel() + 1, 50)
    shares = shares.reshape(50, *table.shape)
    coords = {key: list(levels) for key, levels in table.levels.items()}
    labelled = xr.DataArray(shares[None], coords, ["chain", "draw", *KEYS])
    shuffled = labelled.sortby(KEYS, ascending=False).transpose(..., "region")
    idata = xr.DataTree.from_dict({"posterior": shuffled.to_dataset(name="theta")})
    fits = [
        fit_from(shares, table),
        rc.TableFit.from_idata(idata, table, var_name="theta"),
        fit_from(shares[:, *table.codes.T], table),
    ]
    plain, *others = (rc.rare_cells(each, population_size=900).to_frame() for each in fits)
    for other in others:
        pd.testing.assert_frame_equal(other, plain)
    for bad, message in [(2 * shares, "adds up to 2"), (shares[:, 1:], "has shape")]:
        with pytest.raises(rc.InputError, match=message):
            fit_from(bad, table)


def test_a_predictive_check_catches_a_missing_interaction(table):
    a, b, c = (
        orders()[key].value_counts(normalize=True)[list(x)] for key, x in table.levels.items()
    )
    independent = np.einsum("i,j,k", a, b, c)[None]
    check = fit_from(independent, table).predictive_check().to_frame()
    assert check["p_value"][check["statistic"] == "margin"].between(0.2, 0.8).all()
    assert check["p_value"][check["statistic"] == "frequency"].max() > 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"population_size": 299}, "299 is smaller than the sample of 300"),
        ({"population_size": float("nan")}, "must be a number"),
        ({"population_size": "many"}, "must be a number"),
        ({"threshold": 0}, "positive"),
        ({"fdr": 5}, "such as 0.05"),
    ],
)
def test_bad_options_are_refused(fit, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.rare_cells(fit, **options)
