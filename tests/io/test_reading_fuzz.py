import gzip
import io
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rarecast as rc
from rarecast.io.formats import clean

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)

PIECES = [
    *",;\t|\"'\n\r -+./:()$€e\0\ufeff\xa0\uff11\u0663\u00b2",
    *["k", "t", "x", "0", "1", "13", "007", "2024", "999", "19970101", "Jan", "T", "Z", "NA"],
    *["Total", "true", "10:30", "+05:30", "2024-01-02", "1/2/24", "1e400", "9" * 30],
]
cells = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
roles = st.sampled_from([{}, {"labels": "k", "times": "t", "numbers": "x"}, {"times": "t"}])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_result_or_clear_error(path, named):
    try:
        frame = rc.read(path, **named)
    except rc.InputError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert len(frame) and frame.columns.is_unique
        if "numbers" in named:
            assert frame["x"].dtype.kind in "if"


@quick
@given(st.lists(st.lists(cells, min_size=3, max_size=3), max_size=4), roles, st.booleans())
def test_any_cells(folder, rows, named, well_formed):
    text = "\n".join(map(",".join, [["k", "t", "x"], *rows]))
    if well_formed:
        text = pd.DataFrame(rows, columns=["k", "t", "x"]).to_csv(index=False)
    (folder / "data.csv").write_bytes(text.encode())
    assert_result_or_clear_error(folder / "data.csv", named)


@quick
@given(st.binary(max_size=60) | st.lists(cells).map(lambda c: "".join(c).encode()), roles)
def test_any_bytes(folder, content, named):
    (folder / "data.csv").write_bytes(content)
    assert_result_or_clear_error(folder / "data.csv", named)


TIDY = [
    ["a", "b", "A", "", "NA", "007", "7.0", " a", "Total", "Source: us", "k", '"a,b"'],
    ["2024-01-02", "2024-01-03", "2024-01-02 10:30", "2024-01-02T10:30:00Z", "", "NA", "7", "t"],
    ["1", "-2", "0.5", "1.25", "35.616", "1e3", "", "NA", "007", "x", "9" * 17],
]


@quick
@given(st.lists(st.tuples(*map(st.sampled_from, TIDY)), max_size=3), roles, st.sampled_from(",;\t"))
def test_typing_in_one_pass_changes_no_result_and_no_refusal(folder, rows, named, delimiter):
    def outcome():
        try:
            frame = rc.read(folder / "data.csv", **named)
        except rc.InputError as error:
            return str(error)
        return frame.to_csv(), frame.dtypes.to_dict()

    (folder / "data.csv").write_text("\n".join(map(delimiter.join, ["ktx", *rows])))
    with mock.patch.object(clean, "grid", return_value=None):
        closely = outcome()
    assert outcome() == closely


@pytest.mark.parametrize("suffix", ["csv.gz", "xlsx", "parquet"])
def test_damaged_files(folder, suffix):
    frame, whole = pd.DataFrame({"k": ["a", "b"], "t": [1, 2], "x": [0.5, 2]}), io.BytesIO()
    if suffix == "csv.gz":
        whole.write(gzip.compress(frame.to_csv().encode(), mtime=0))
    else:
        (frame.to_excel if suffix == "xlsx" else frame.to_parquet)(whole)
    rng = np.random.default_rng(0)
    for _ in range(60):
        content = bytearray(whole.getvalue())
        content[rng.integers(len(content))] = rng.integers(256)
        (folder / f"data.{suffix}").write_bytes(content)
        assert_result_or_clear_error(folder / f"data.{suffix}", {"labels": "k", "numbers": "x"})


@quick
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_grouped_numbers_keep_their_value(folder, cents, marks):
    written = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    (folder / "data.csv").write_text("k;x\n" + "".join(f"a;{text}\n" for text in written))
    assert rc.read(folder / "data.csv", numbers="x")["x"].tolist() == [c / 100 for c in cents]


@quick
@given(
    st.lists(st.dates(pd.Timestamp("1970").date(), pd.Timestamp("2060").date()), min_size=1),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%d-%b-%y", "%Y%m%d"]),
)
def test_dates_are_read_rightly_or_refused(folder, days, form):
    (folder / "data.csv").write_text("\n".join(["t", *(day.strftime(form) for day in days)]))
    try:
        assert rc.read(folder / "data.csv", times="t")["t"].dt.date.tolist() == days
    except rc.InputError as error:
        assert "--date-order" in str(error) and "%b" not in form and "%Y%m" not in form
