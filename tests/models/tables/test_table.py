import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rarecast as rc
from rarecast.models.tables.data.table import MAX_KEYS
from tests.tables.samples import KEYS, exact_fit, orders


def counts_of(table):
    return table.to_frame().set_index(list(table.keys))["sample_count"].to_dict()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_counts_are_those_of_a_group_by(convert):
    rows = orders()
    assert counts_of(rc.Table.from_frame(convert(rows), KEYS)) == rows.value_counts().to_dict()


def test_grouped_rows_make_the_same_table():
    whole = rc.Table.from_frame(orders(), KEYS)
    parts = pd.concat(
        [part.value_counts().reset_index() for part in (orders()[:99], orders()[99:])]
    )
    grouped = rc.Table.from_frame(parts, KEYS, count="count")
    pd.testing.assert_frame_equal(grouped.to_frame(), whole.to_frame())


def test_more_cells_than_an_integer_holds():
    rows = pd.DataFrame(np.random.default_rng(0).integers(10, size=(500, 30))).add_prefix("k")
    rows = pd.concat([rows, rows[:7]])
    table = rc.Table.from_frame(rows, list(rows))
    assert table.size == 10**30
    assert counts_of(table) == rows.value_counts().to_dict()
    records = rc.rare_cells(exact_fit(table), population_size=5070).records()
    assert (records["p_unique"] == 0).sum() == 14
    assert np.isfinite(records["surprise"]).all()


def test_every_spelling_of_missing_is_one_level_and_comes_last():
    rows = pd.DataFrame({"age": pd.Series([30, None, np.nan, 4, pd.NA, 30.0], dtype=object)})
    table = rc.Table.from_frame(rows, "age", ordinal="age")
    assert table.levels == {"age": (4, 30, None)}
    assert table.counts.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "in_order",
    [
        [-3, 2, 10],
        ["-3", "2.5", "10"],
        ["5-9", "10-14", "100+"],
        ["under 18", "18-64", "65 and over"],
        ["2012-12", "2013-02", "2013-10"],
        ["2012 Q4", "2013 Q1", "2013 Q2"],
        ["8:30", "9:15", "10:00"],
        ["$500-$999", "$1,000-$4,999", "$5,000+"],
        ["(50,100]", "(100,900]", "(900,1000]"],
        ["-10 to -5", "-5 to 3", "3%-10%"],
    ],
)
def test_an_ordinal_key_is_ordered_by_its_numbers(in_order):
    table = rc.Table.from_frame(pd.DataFrame({"a": in_order[::-1]}), "a", ordinal="a")
    assert list(table.levels["a"]) == in_order


@pytest.mark.parametrize(
    "values",
    [
        ["Q4 2012", "Q1 2013", "Q2 2013"],
        ["31/12/2012", "2/1/2013", "1/2/2013"],
        ["100k-500k", "500k-1m", "1m-5m"],
    ],
)
def test_numbers_that_would_sort_wrongly_are_no_order(values):
    with pytest.raises(rc.InputError, match="State its levels"):
        rc.Table.from_frame(pd.DataFrame({"a": values}), "a", ordinal="a")


@pytest.mark.parametrize("stray", ["#DIV/0!", "#REF!", "about 39"])
def test_a_stray_value_among_ordered_numbers_is_named(stray):
    with pytest.raises(rc.InputError, match=f"such as '{stray}'"):
        rc.Table.from_frame(pd.DataFrame({"a": ["17", "39", stray, "50"]}), "a", ordinal="a")


def test_binned_cells_can_be_named_as_the_results_name_them():
    rows = orders().assign(size=lambda rows: rows["size"].where(rows.index % 9 > 0))
    fit = exact_fit(rc.Table.from_frame(rows, KEYS, bins={"size": [2, 4]}))
    cells = rc.rare_cells(fit, population_size=900)
    frame = cells.to_frame()
    pd.testing.assert_frame_equal(cells.query(frame), frame.loc[:, :"match_risk"])
    alone = frame["sample_count"] == 1
    assert cells.minimum(frame[alone]).equals(cells.minimum(alone))


def test_a_stated_order_and_bins_are_saved(tmp_path):
    grades = ["low", "middle", "high", "top"]
    rows = pd.DataFrame({"grade": ["high", "low", "middle", "low"], "age": [19, 20, 39.5, None]})
    table = rc.Table.from_frame(
        rows,
        ["grade", "age"],
        ordinal="grade",
        levels={"grade": grades},
        bins={"age": [20, 30, 40]},
    )
    exact_fit(table).save(tmp_path / "fit.nc")
    loaded = rc.load(tmp_path / "fit.nc")
    assert loaded.table.levels == {
        "grade": tuple(grades),
        "age": ("< 20", "[20, 30)", "[30, 40)", None),
    }
    assert loaded.table.ordinal == ("grade", "age")
    new = pd.DataFrame({"grade": ["low", "low", "low"], "age": [29, 31, 40]})
    assert rc.rare_cells(loaded).query(new[:2])["sample_count"].tolist() == [1, 0]
    assert rc.rare_cells(loaded).records(new)["reason"][2] == "new level: age=40"
    assert (
        rc.rare_cells(loaded, threshold=2).records(rows.assign(grade="low"))["reason"][0]
        == "rare: age < 20"
    )


def test_an_ordered_categorical_states_its_order():
    grade = pd.Categorical(["b", "c", "a"], categories=["c", "unused", "a", "b"], ordered=True)
    table = rc.Table.from_frame(pd.DataFrame({"g": grade}), "g", ordinal="g")
    assert table.levels["g"] == ("c", "a", "b")


def test_levels_match_across_files_that_type_them_differently():
    rows = pd.DataFrame(
        {"n": [7, 39], "code": ["007", "7"], "day": pd.to_datetime(["2013-01-02"] * 2)}
    )
    cells = rc.rare_cells(exact_fit(rc.Table.from_frame(rows, list(rows))))
    new = pd.DataFrame({"n": ["7", "39.0", "7"], "code": ["007", "7", "7"], "day": "2013-01-02"})
    assert cells.query(new)["sample_count"].tolist() == [1, 1, 0]


def test_booleans_match_however_they_are_spelt():
    table = rc.Table.from_frame(pd.DataFrame({"open": [True, True, False]}), "open")
    new = pd.DataFrame({"open": ["TRUE", "false", "1", "maybe", None]})
    assert table.encode(new)[:, 0].tolist() == [0, 1, 0, -1, -1]


def test_overlapping_structural_zeros_are_counted_once():
    levels = {"a": range(3), "b": range(4), "c": range(5)}
    rules = [{"a": 1, "b": [1, 2]}, {"b": 2, "c": [3, 4]}, {"c": 4}]
    rows = pd.DataFrame({"a": [0], "b": [0], "c": [0]})
    table = rc.Table.from_frame(rows, list(levels), levels=levels, structural_zeros=rules)
    possible = [
        not (a == 1 and b in (1, 2)) and not (b == 2 and c > 2) and c != 4
        for a, b, c in itertools.product(*levels.values())
    ]
    assert table.size == sum(possible)
    assert (
        rc.rare_cells(exact_fit(table), population_size=99).query({})["population_mean"] > 0
    ).tolist() == possible


def test_an_identifier_draws_a_warning():
    rows = orders().assign(order_id=range(300))
    with pytest.warns(UserWarning, match="'order_id' looks like an identifier"):
        rc.Table.from_frame(rows, ["region", "order_id"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": ["regoin"]}, "Did you mean 'region'"),
        ({"keys": []}, "no keys"),
        ({"keys": ["size", "size"]}, "named twice"),
        ({"keys": [f"k{i}" for i in range(MAX_KEYS + 1)]}, "limit is"),
        ({"ordinal": "amount"}, "Unknown key 'amount'"),
        ({"ordinal": "region"}, "show no order"),
        ({"count": "amount"}, "'amount', row 2: 0.5 is not a count"),
        ({"weight": "amount"}, "'amount', row 3: 0 is not a positive weight"),
        ({"count": "nothing"}, "no records"),
        ({"levels": {"size": [1]}}, "'size', row .* not among the stated levels"),
        ({"levels": {"size": [1, 1]}}, "repeat"),
        ({"bins": {"size": [3, 2]}}, "rising edges"),
        ({"bins": {"size": 4}}, "rising edges"),
        ({"bins": {"region": [1]}}, "'region', row 1: .* not a finite number"),
        ({"structural_zeros": [{"region": "N"}]}, "Row .* lies in the structural zero"),
        ({"structural_zeros": [{"region": "Q"}]}, "Unknown level of 'region'"),
        ({"structural_zeros": ["N"]}, "dict from keys to levels"),
        ({"structural_zeros": 3}, "dict from keys to levels"),
        ({"keys": [KEYS]}, "name of one column"),
        ({"levels": ["region"]}, "levels must be a dict"),
        ({"bins": [2, 4]}, "bins must be a dict"),
    ],
)
def test_bad_input_is_named(options, message):
    rows = orders().assign(amount=[1, 0.5, 0] * 100, nothing=0)
    with pytest.raises(rc.InputError, match=message):
        rc.Table.from_frame(rows, **{"keys": KEYS} | options)
