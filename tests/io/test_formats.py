"""What each kind of file holds beyond plain text, and copies of each with some cells changed."""

import gzip
import subprocess
import sys
import uuid
import zipfile
from datetime import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import rarecast as rc
from rarecast.io.columns import convert
from rarecast.io.copies import copy_suffix, write_copy
from rarecast.io.files import read_file, read_frame
from rarecast.io.options import Options
from rarecast.models.frames import level_codes, numbers

SIZES = ["small", "medium", "large"]


def test_parquet_types(tmp_path):
    ids, path = [uuid.UUID(int=7), uuid.UUID(int=2**127)], tmp_path / "data.parquet"
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "size": pd.Categorical(["large", "small"], SIZES, ordered=True),
            "band": pd.arrays.IntervalArray.from_tuples([(100, 200), (20, 100)]),
        }
    )
    table = pa.Table.from_pandas(frame)
    for name, column in {
        "n": pa.array([Decimal(123456), Decimal(7)], pa.decimal128(38, 9)),
        "id": pa.array([one.bytes for one in ids], pa.uuid()),
        "at": pa.array([datetime(2024, 1, 1), datetime(9999, 12, 31)]),
    }.items():
        table = table.append_column(name, column)
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True)
    read = rc.read(path, labels=["id", "size", "band"], numbers="n", times=["month", "at"])
    assert read["n"].tolist() == [123456, 7] and read["id"].tolist() == list(map(str, ids))
    assert read["month"].dt.month.tolist() == [1, 2] and read["at"].dt.year.tolist() == [2024, 9999]
    assert read["size"].cat.ordered and list(read["size"].cat.categories) == SIZES
    assert list(read["band"].cat.categories) == ["(20, 100]", "(100, 200]"]
    assert rc.read(path, labels=["month", "n"]).loc[0, ["month", "n"]].tolist() == [
        "2024-01",
        "123456",
    ]
    assert rc.read(path)["month"].equals(frame["month"]) and rc.read(path)["size"].equals(
        frame["size"]
    )
    # A process that has written no period must know the type too.
    program = f"import rarecast; print(rarecast.read({str(path)!r}, times='month')['month'][1])"
    assert b"2024-02-01" in subprocess.check_output([sys.executable, "-c", program])


def test_large_ids_beside_a_missing_one_stay_apart():
    ids = {"id": [2**53 + 1, 2**53, None]}
    for frame in pl.DataFrame(ids), pa.table(ids):
        assert len(rc.Table.from_frame(frame, ["id"]).counts) == 3


def test_booleans_match_however_they_are_spelt():
    written = pd.Series(["TRUE", "false", None, "maybe", "1"])
    assert level_codes(written, [False, True]).tolist() == [1, 0, -1, -1, 1]
    assert level_codes(pd.Series([True, False]), ["TRUE", "FALSE"]).tolist() == [0, 1]
    assert numbers(written[:2].to_frame("x"), "x").tolist() == [1, 0]


def test_a_stray_cell_far_out_in_an_ods_file_is_refused(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    row = "<table:table-row>{}</table:table-row>"
    rows = row.format(cell.format("k")) + row.format(cell.format("a"))
    blank = '<table:table-row table:number-rows-repeated="{}"><table:table-cell/></table:table-row>'
    far = row.format('<table:table-cell table:number-columns-repeated="999"/>' + cell.format("."))

    def save(rows):
        with zipfile.ZipFile(tmp_path / "data.ods", "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            sheet = f'<table:table table:name="data">{rows}</table:table>'
            book.writestr(
                "content.xml", f"<office:document-content>{sheet}</office:document-content>"
            )
        return tmp_path / "data.ods"

    assert rc.read(save(rows + blank.format(1_000_000)))["k"].tolist() == ["a"]
    assert copied(tmp_path / "data.ods", {"k": {0: "=b"}}).suffix == ".xlsx"
    assert rc.read(tmp_path / "copy.xlsx")["k"].tolist() == ["=b"]
    for gap in 49_998, 40_000:
        with pytest.raises(rc.InputError, match=f"column 1,000 and row {gap + 3:,}"):
            rc.read(save(rows + blank.format(gap) + far))


def copied(path, changes, **options):
    target = path.with_name("copy" + copy_suffix(path))
    reading = read_file(path, dict.fromkeys(changes, "labels"), Options(**options))
    write_copy(path, target, reading, {k: pd.Series(v, dtype=object) for k, v in changes.items()})
    return target


CHANGES = {"age": {0: "[20; 30)", 2: None}, "town": {1: None}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
def test_a_copy_of_text_differs_only_in_the_changed_cells(tmp_path, encoding, suffix):
    text = "Survey\r\n\r\nid;Town;age;note\r\n"
    text += '007;Köln;23;"a;\n""b"""\r\n\r\n008;"Bonn";41; 1,50\r\n;Ulm;-9;'
    pack, unpack = (gzip.compress, gzip.decompress) if "gz" in suffix else (bytes, bytes)
    (path := tmp_path / f"data{suffix}").write_bytes(pack(text.encode(encoding)))
    expected = text.replace("23", '"[20; 30)"').replace('"Bonn"', "").replace("-9", "")
    assert unpack(copied(path, CHANGES).read_bytes()) == expected.encode(encoding)


def test_a_copy_of_a_workbook_keeps_its_formats_and_no_other_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Survey"],
        ["town", "age", "pay"],
        ["Ulm", 23, 0.5],
        [None, 41, 1],
        ["Bonn", 9, 2],
    ]:
        book.active.append(row)
    book.active.merge_cells("A3:A4")
    book.active["C3"].number_format = "0%"
    book.create_sheet("notes", 0).append(["Ulm"])
    book.save(tmp_path / "data.xlsx")
    (sheet,) = openpyxl.load_workbook(copied(tmp_path / "data.xlsx", CHANGES))
    assert list(sheet.values)[2:] == [("Ulm", "[20; 30)", 0.5), (None, 41, 1), ("Bonn", None, 2)]
    assert sheet["A1"].value == "Survey" and sheet["C3"].number_format == "0%"


def test_a_copy_of_parquet_keeps_its_types(tmp_path):
    town = pd.Categorical(["Ulm", "Bonn", "Ulm"], ["Ulm", "Bonn"], ordered=True)
    frame = pd.DataFrame({"pay": np.float32([1, 2, 3]), "town": town, "age": pd.array([23, 41, 9])})
    frame.to_parquet(tmp_path / "data.parquet")
    copy = pd.read_parquet(copied(tmp_path / "data.parquet", CHANGES))
    frame.loc[1, "town"] = None
    pd.testing.assert_frame_equal(copy[["pay", "town"]], frame[["pay", "town"]])
    assert copy["age"].fillna("").tolist() == ["[20; 30)", "41", ""]


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_labels_and_user_missing_values_are_read_and_copied(tmp_path, suffix):
    refused, path = "a" if suffix == "dta" else -9, tmp_path / f"data.{suffix}"
    frame = pd.DataFrame({"town": [2, 1, 3, refused], "age": [23.0, 41, 90, 30], "name": [*"abcd"]})
    frame["seen"] = pd.date_range("2024-01-01", periods=4).date
    labels = {"town": {1: "Ulm", 2: "Bonn", 3: "Aue", refused: "refused"}, "age": {90: "90+"}}
    missing = {"missing_user_values" if suffix == "dta" else "missing_ranges": {"town": [refused]}}
    getattr(pyreadstat, f"write_{suffix}")(
        frame, path, variable_value_labels=labels, column_labels={"age": "Age"}, **missing
    )
    read = rc.read(path, times="seen")
    assert list(read["town"].cat.categories) == ["Ulm", "Bonn", "Aue"]
    assert read["town"].isna().tolist() == [False, False, False, True]
    assert read["age"].tolist() == [23, 41, 90, 30] and read["seen"].dt.day.tolist() == [1, 2, 3, 4]
    assert rc.read(path, numbers="town")["town"][:3].tolist() == [2, 1, 3]

    target = copied(path, CHANGES | {"name": {0: None}})
    copy, described = getattr(pyreadstat, f"read_{suffix}")(target, user_missing=True)
    assert copy["town"].fillna(0).tolist() == [2, 0, 3, refused]
    assert described.variable_value_labels["town"] == labels["town"]
    assert described.column_names_to_labels["age"] == "Age"
    assert copy["seen"].tolist() == frame["seen"].tolist() and copy["name"].tolist() == ["", *"bcd"]
    assert rc.read(target, labels="age")["age"].fillna("").tolist() == ["[20; 30)", "41", "", "30"]


ROLES = {"card": "labels", "at": "times", "amount": "numbers"}


def test_bad_rows_can_be_rejected_one_by_one(tmp_path):
    lines = ["card,at,amount,memo", "a,01/02/2024,1.50,x", "b,31/02/2024,2,y", "c,01/02/2024,two,z"]
    lines += ["A,01/02/2024,3,", "d,01/02/2024,4,too,many", "e,02/02/2024,5,", "Total,,15,"]
    (path := tmp_path / "day.csv").write_text("\n".join(lines))
    read = read_file(path, ROLES, Options(date_order="dmy"), others="drop", rejecting=True)
    assert read.frame["amount"].tolist() == [1.5, 5] and read.frame["at"].dt.day.tolist() == [1, 2]
    assert read.written.iloc[0, :4].tolist() == lines[1].split(",")
    assert read.rejects["card"].tolist() == ["b", "c", "A", "d", "Total"]
    causes = ["not a date", "'two' is not a number", "letter case", "4 fields", "total row"]
    assert all(part in cause for part, cause in zip(causes, read.rejects["cause"], strict=True))

    path.write_text(lines[0])
    assert list(read_file(path, ROLES, Options(), rejecting=True).frame) == lines[0].split(",")
    frame = pd.DataFrame({"card": [7, 8], "at": ["2024-01-01"] * 2, "amount": [1.5, "much"]})
    read = read_frame(frame, ROLES, Options(), rejecting=True)
    assert read.frame["card"].tolist() == ["7"] and read.rejects["amount"].tolist() == ["much"]


@pytest.mark.parametrize("role", ["labels", "numbers", "times", "either", "ranked"])
def test_a_piece_with_no_rows_has_columns_of_any_type(role):
    kinds = [pa.date32(), pa.decimal128(9, 2), pa.string(), pa.int8(), pa.bool_(), pa.null()]
    kinds.append(pa.dictionary(pa.int8(), pa.string(), ordered=True))
    empty = pa.schema((str(kind), kind) for kind in kinds).empty_table()
    assert convert(empty, dict.fromkeys(empty.column_names, role), Options()).frame.shape == (0, 7)


def test_a_verbatim_column_loses_only_the_spaces_around_it(tmp_path):
    (path := tmp_path / "data.csv").write_text("n, id\n1, 007\n2, aB\n3, Ab")
    frame = read_file(path, {"ID": "verbatim"}, Options(), others="drop").frame
    assert frame.to_dict("list") == {"ID": ["007", "aB", "Ab"]}
