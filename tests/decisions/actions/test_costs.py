import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rarecast as rc
from rarecast.decisions.actions.expressions import MOST_CHARACTERS, MOST_DEPTH

DATA = pd.DataFrame(
    {
        "x": [2.0, 3.0],
        "gap": [np.nan, 5.0],
        "Line Item Value": [10, 20],
        "Freight Cost (USD)": ["7", "8"],
        "PO / SO #": [1, 2],
        "amount-due": [4, 6],
        "tick`s": [8, 9],
        "log": [1, 1],
        "größe": [3, 3],
        "name": ["Ann", "Bo"],
    }
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def value_of(cost):
    certain = pd.DataFrame({"s": [1.0, 1.0]})
    return rc.decide(certain, {"a": {"s": cost}}, data=DATA).to_frame()["expected_cost_a"].tolist()


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (4, [4, 4]),
        (np.float32(0.5), [0.5, 0.5]),
        (lambda rows: rows["x"] ** 2, [4, 9]),
        (lambda rows: 3, [3, 3]),
        (" 1e1 + .5*x\n", [11, 11.5]),
        ("-x ** 2", [-4, -9]),
        ("2 ^ x ^ 0 - 8 / 4 / 2 - 1", [0, 0]),
        ("max(x, 2.5, 1) + min (x, 0) + abs(-1) + sqrt(4) + log(exp(log))", [6.5, 7]),
        ("coalesce(gap, 0)", [0, 5]),
        ("0.5 * Line Item Value + Freight Cost (USD)", [12, 18]),
        ("`PO / SO #` + \"amount-due\" + 'Line Item Value' + `tick``s` + größe", [26, 40]),
        ("+".join("x" * 999), [1998, 2997]),
    ],
)
def test_a_cost_has_the_value_that_it_reads_as(cost, expected):
    assert value_of(cost) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ("", "ends where it needs a number"),
        ("(x", r"ends where it needs '\)'"),
        ("2 x", "'x' at character 3"),
        ("x.real", "'.' at character 2"),
        ("x[0]", "at character 2"),
        ("x > 1", "at character 3"),
        ("print(x)", "Unknown function"),
        ("Weight(kg)", "backticks"),
        ("max(x)", "needs ','"),
        ("line item value", "Did you mean 'Line Item Value'"),
        ("amount-due", "write `amount-due`"),
        ("name", "Column 'name', row 1: 'Ann'"),
        ("1 + gap", r"Column 'gap', row 1: .*coalesce\(gap, 0\)"),
        ("sqrt(2 - x)", "NaN in row 2, where 'x' is 3"),
        ("1 / (x - 3)", "infinite in row 2"),
        ("9 ** 9 ** 9 ** 9", "infinite"),
        (lambda rows: rows["gap"], "NaN in row 1"),
        (lambda rows: rows["name"], "not numeric"),
        (lambda rows: [1, 2, 3], "each of the 2 rows"),
        (float("nan"), "finite number"),
        (None, "finite number"),
        ("(" * (MOST_DEPTH + 1) + "x" + ")" * (MOST_DEPTH + 1), "nested more than"),
        ("-" * MOST_CHARACTERS, "nested more than"),
        ("1" * (MOST_CHARACTERS + 1), "the limit is"),
    ],
)
def test_a_bad_cost_is_refused_with_its_cause(cost, message):
    with pytest.raises(rc.InputError, match=message):
        value_of(cost)


arithmetic = st.recursive(
    st.sampled_from(["x", "1.5", "2.0", "7.0"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner).map(" ".join)
        | inner.map("({})".format)
        | inner.map("-{}".format)
    ),
    max_leaves=6,
)


@seeded
@given(arithmetic)
def test_precedence_is_that_of_python(text):
    as_arrays = text.replace("1.5", "a").replace("2.0", "b").replace("7.0", "c")
    names = {"x": DATA["x"].to_numpy(), "a": np.full(2, 1.5), "b": np.full(2, 2.0)}
    with np.errstate(all="ignore"):
        expected = eval(as_arrays, names | {"c": np.full(2, 7.0)})
    if np.isfinite(expected).all():
        assert value_of(text) == pytest.approx(expected)
    else:
        with pytest.raises(rc.InputError, match=r"NaN|infinite"):
            value_of(text)


PIECES = [*"x19.e+-*/^(),`'\" \n\\[]=:_é\x00", "**", "max(", "log", "gap", "name", "1e999"]


@seeded
@given(st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_numbers_or_one_clear_line(text):
    for attempt in value_of, lambda _: rc.Costs.parse([text, f"a:s={text}"]).check(["s"], DATA):
        try:
            assert np.isfinite(attempt(text) or 0).all()
        except rc.InputError as error:
            assert "\n" not in str(error)


def test_command_line_costs_survive_json():
    costs = rc.Costs.parse(["pass:fraud=Line Item Value", " flag : normal = 1 + x", "flag:fraud=x"])
    assert costs.actions == ("pass", "flag")
    assert costs.columns == ("Line Item Value", "x")
    assert rc.Costs(json.loads(json.dumps(costs.to_dict()))) == costs
    assert pickle.loads(pickle.dumps(costs)).columns == costs.columns
    assert "1 + x if normal" in repr(costs)
    with pytest.raises(rc.InputError, match="cannot be saved"):
        rc.Costs({"pass": {"fraud": len}}).to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["pass=1"], "ACTION:STATE=EXPRESSION"),
        (["pass:fraud="], "ACTION:STATE=EXPRESSION"),
        (["pass:fraud=1", "pass:fraud=2"], "twice"),
        (["pass:fraud=1"], "no choice"),
    ],
)
def test_bad_command_line_costs(options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.Costs.parse(options)


def test_an_unknown_state_suggests_the_nearest():
    with pytest.raises(rc.InputError, match="Did you mean 'fraud'"):
        rc.Costs({"pass": {"frad": 1}}).check(["normal", "fraud"], DATA)
    with pytest.raises(rc.InputError, match="by action and then by state"):
        rc.Costs({"pass": 1})
