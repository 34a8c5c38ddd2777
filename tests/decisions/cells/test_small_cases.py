"""Small tables that have broken other tools."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from tests.tables.samples import KEYS, exact_fit, orders

pytestmark = pytest.mark.filterwarnings("ignore:.*(blank in every record|have a mean of 1)")


@pytest.fixture(params=["Dirichlet", "Stack"])
def fitted(request):
    def fit(rows, keys, **options):
        model = getattr(rc, request.param)(rc.Table.from_frame(rows, keys, **options))
        return rc.fit(model, draws=20, tune=20, chains=2, random_seed=1, progressbar=False)

    return fit


def sound_cells(fit, population_size):
    """The cells' frame, once everything that a user can ask for has proved finite and coherent."""
    cells = rc.rare_cells(fit, population_size=population_size)
    frame, records = cells.to_frame(), cells.records()
    risk = rc.disclosure_risk(fit, population_size=population_size)
    assert np.isfinite(frame.loc[:, "sample_count":].astype(float)).all(axis=None)
    assert np.isfinite(records.loc[:, "p_rare":"is_rare"].astype(float)).all(axis=None)
    assert frame["match_risk"].between(frame["p_unique"], 1 / frame["sample_count"] + 1e-12).all()
    assert 0 <= risk.population_uniques.mean <= risk.expected_matches.mean <= risk.sample_uniques
    assert (cells.minimum(draws=20) >= frame["sample_count"].min()).all()
    assert len(risk.by_key()) == len(fit.table.keys)
    assert ((risk.suda()["suda_score"] > 0) == (risk.suda()["sample_count"] == 1)).all()
    assert 0 <= cells.sampling_zeros()["share"] <= 1
    return frame


def test_one_key_only(fitted):
    frame = sound_cells(fitted(pd.DataFrame({"a": list("xxxxyyz")}), "a"), 70)
    assert frame["sample_count"].tolist() == [4, 2, 1]


def test_three_records(fitted):
    rows = pd.DataFrame({"a": list("xxy"), "b": [1, 2, 2]})
    assert sound_cells(fitted(rows, ["a", "b"]), 30)["sample_count"].tolist() == [1, 1, 1]


def test_one_record_in_the_only_cell(fitted):
    fit = fitted(pd.DataFrame({"a": ["x"], "b": ["y"]}), ["a", "b"])
    frame = sound_cells(fit, 1000)
    assert frame["surprise"].tolist() == [0]
    assert frame.filter(regex="population_(mean|mode|q|median)").max(axis=None) <= 1000


def test_a_wholly_blank_key_draws_a_warning():
    with pytest.warns(UserWarning, match="'extra' is blank in every record"):
        rc.Table.from_frame(orders().assign(extra=None), [*KEYS, "extra"])


@pytest.mark.parametrize("name", ["count", "sample_count", "p_rare", "cell", "row", "key"])
def test_a_key_may_have_the_name_of_a_result(name):
    rows = orders().rename(columns={"region": name})
    fit = exact_fit(rc.Table.from_frame(rows, [name, "product"]))
    cells, risk = rc.rare_cells(fit, population_size=900), rc.disclosure_risk(fit)
    for frame in (cells.records(), risk.suda(), rc.protect(fit, threshold=1).to_frame()):
        assert frame.iloc[:, 0].equals(rows[name])
    for frame in (cells.to_frame(), fit.table.to_frame(), cells.query({})):
        assert set(frame.iloc[:, 0]) == set(rows[name])
    assert len(cells.to_xarray().variables) == cells.to_frame().shape[1]


@pytest.mark.parametrize("value", ["same", None])
def test_a_constant_or_all_missing_key_changes_nothing(value):
    plain, padded = (
        sound_cells(exact_fit(rc.Table.from_frame(orders().assign(extra=value), keys)), 900)
        for keys in (KEYS, [*KEYS, "extra"])
    )
    pd.testing.assert_frame_equal(padded.drop(columns="extra"), plain)


def test_constant_and_all_missing_keys_change_no_count(fitted):
    rows = orders(40).assign(constant="same", missing=None)
    frame = sound_cells(fitted(rows, list(rows)), 400)
    assert frame.set_index(KEYS)["sample_count"].to_dict() == orders(40).value_counts().to_dict()


def test_a_table_with_an_empty_row(fitted):
    rows = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "n": [0, 0, 3, 4]})
    fit = fitted(rows, ["a", "b"], count="n")
    assert fit.table.shape == (2, 2)
    assert sound_cells(fit, 70)["sample_count"].tolist() == [4, 3]


def test_a_tiny_flattening_constant_gives_no_nan():
    fit = exact_fit(rc.Table.from_frame(orders(), KEYS), 1e-8)
    sound_cells(fit, 2_000_000)
    cells = rc.rare_cells(fit, population_size=2_000_000)
    assert np.isfinite(fit.to_xarray()["p"]).all()
    assert cells.query({}).notna().all(axis=None)
    assert np.isfinite(cells.minimum(sampling_zeros=True, expected=True)).all()


def test_weights_of_one_make_the_match_risk_one_over_the_count(fitted):
    frame = sound_cells(fitted(orders(40).assign(w=1), KEYS, weight="w"), None)
    np.testing.assert_allclose(frame["match_risk"], 1 / frame["sample_count"])
