import bz2
import gzip
import lzma
import zipfile
from datetime import date, datetime, timedelta, timezone

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import rarecast as rc
from rarecast.io import sources
from rarecast.io.files import read_file
from rarecast.io.formats import clean
from rarecast.io.options import Options
from rarecast.models.dates import wall_clock

ROLES = {"labels": ["shop", "country"], "times": "day", "numbers": "amount"}
CLEAN = """shop,country,day,amount
007,NA,2024-01-02,1234.5
Yes,Côte d'Ivoire,2024-01-13,-0.25
"São, Tomé",NA,2024-02-03,
"""
EXPECTED = pd.DataFrame(
    {
        "shop": ["007", "Yes", "São, Tomé"],
        "country": ["NA", "Côte d'Ivoire", "NA"],
        "day": pd.to_datetime(["2024-01-02", "2024-01-13", "2024-02-03"]).as_unit("us"),
        "amount": [1234.5, -0.25, np.nan],
    }
)
SEMICOLONS = CLEAN.replace(",", ";").replace("São; ", "São, ")


def dated(*days):
    text = CLEAN
    for old, new in zip(["2024-01-02", "2024-01-13", "2024-02-03"], days, strict=True):
        text = text.replace(old, new)
    return text


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.50"'),
    "accounting": CLEAN.replace("1234.5", "$1234.5").replace("-0.25", "($0.25)"),
    "signs": CLEAN.replace("1234.5", "+1.2345E3").replace("-0.25", "\u22120.25"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "separate accents": CLEAN.replace("ô", "o\u0302"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "title": "Amount by shop, day and country\n\nExported,2024-03-01\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\nYes", "\n\n   \n,,,\nYes") + "\n,,,\n",
    "repeated header": CLEAN.replace("\nYes", "\nshop,country,day,amount\nYes"),
    "spaces": CLEAN.replace(",", ", ").replace("São,  ", "São, ").replace("\n", " \n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "day first": dated("02/01/2024", "13/01/2024", "03/02/2024"),
    "month first": dated("1/2/24", "1/13/24", "2/3/24"),
    "month names": dated("2-Jan-24", '"January 13th, 2024"', "Sat 3 Feb 2024"),
    "compact": dated("20240102", "20240113", "20240203"),
    "midnight": dated("2024-01-02T00:00:00", "2024/1/13 12:00 AM", "2024-02-03 00:00:00.000"),
    **{f"missing {word}": CLEAN[:-1] + word for word in ["NA", "#N/A", "null", "NaN", "-", "?"]},
}


@pytest.fixture
def as_large(monkeypatch):
    """Read as a large file is read, with its types guessed from its first rows."""
    monkeypatch.setattr(clean, "_SMALL_BYTES", 0)
    monkeypatch.setattr(clean, "_HEAD_BYTES", 60)


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("roles", [ROLES, {}], ids=["named", "unnamed"])
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(save, form, roles):
    pd.testing.assert_frame_equal(rc.read(save(FORMS[form]), **roles), EXPECTED)


@pytest.mark.parametrize("form", FORMS)
def test_so_does_a_large_one(save, as_large, form):
    pd.testing.assert_frame_equal(rc.read(save(FORMS[form]), **ROLES), EXPECTED)


def test_columns_take_the_spelling_that_was_asked_for(save):
    path = save(CLEAN.replace("shop,country,day", " SHOP ,Country,Day\xa0"))
    pd.testing.assert_frame_equal(rc.read(path, **ROLES), EXPECTED)


def test_compressed_files(save, tmp_path):
    content = CLEAN.encode()
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("export/data.csv", content)
    for path in [
        save(gzip.compress(content), "data.CSV.GZ"),
        save(bz2.compress(content), "data.csv.bz2"),
        save(lzma.compress(content), "data.csv.xz"),
        save(pa.compress(content, "zstd", asbytes=True), "data.csv.zst"),
        tmp_path / "data.zip",
    ]:
        pd.testing.assert_frame_equal(rc.read(path), EXPECTED)


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    rows = [
        ["Sales"],
        [],
        [None, *EXPECTED.columns],
        [None, "007", "NA", date(2024, 1, 2), 1234.5],
        [None, "Yes", "Côte d'Ivoire ", datetime(2024, 1, 13), "-0.25"],
        [None, "São, Tomé", "NA", "2024-02-03", "#N/A"],
    ]
    path = workbook(tmp_path / "one.xlsx", notes=[["Read me"]], data=rows)
    pd.testing.assert_frame_equal(rc.read(path, **ROLES), EXPECTED)

    path = workbook(tmp_path / "two.xlsx", north=rows, south=rows[:4])
    with pytest.raises(rc.InputError, match=r"'north', 'south'.*--sheet"):
        rc.read(path, **ROLES)
    assert len(rc.read(path, **ROLES, sheet="south")) == 1


def test_a_numeric_cell_is_never_read_as_thousands(tmp_path):
    path = workbook(tmp_path / "data.xlsx", data=[["x"], [35.616], ["12,5"]])
    assert rc.read(path, numbers="x", decimal=",")["x"].tolist() == [35.616, 12.5]
    with pytest.raises(rc.InputError, match="--decimal ,"):
        rc.read(path, numbers="x")


def test_labels_are_the_same_from_every_format(tmp_path):
    frame = pd.DataFrame(
        {
            "whole": [7, 4000123412341234],
            "gappy": [7.0, np.nan],
            "size": np.float32([0.1, 2]),
            "flag": [True, False],
            "day": pd.to_datetime(["2024-01-02", "2024-01-03"]),
            "kind": pd.Categorical([" a", None]),
        }
    )
    frame.to_csv(tmp_path / "data.csv", index=False)
    frame.astype({"size": str}).astype({"size": float}).to_excel(
        tmp_path / "data.xlsx", index=False
    )
    frame.to_parquet(tmp_path / "data.parquet")
    for suffix in ["csv", "xlsx", "parquet"]:
        read = rc.read(tmp_path / f"data.{suffix}", labels=frame.columns)
        assert read.fillna("").to_numpy().tolist() == [
            ["7", "7", "0.1", "True", "2024-01-02", "a"],
            ["4000123412341234", "", "2", "False", "2024-01-03", ""],
        ]


def test_only_the_named_columns_of_parquet_are_kept_when_the_rest_are_dropped(tmp_path):
    pd.DataFrame({"a": [1], " A.b ": [2], "c": [3]}).to_parquet(tmp_path / "data.parquet")
    roles = {"a.b": "numbers", "absent": "numbers"}
    read = read_file(
        tmp_path / "data.parquet", roles, Options(), optional={"absent"}, others="drop"
    )
    assert read.frame.to_dict("list") == {"a.b": [2]}


def test_codes_that_differ_by_a_decimal_zero_stay_apart(save):
    codes = ["250", "250.0", "250.00"]
    assert rc.read(save("\n".join(["code", *codes])), labels="code")["code"].tolist() == codes


@pytest.mark.parametrize(
    ("text", "cause", "option", "values"),
    [
        ("k,t\na,01/02/2024\na,01/03/2024", "--date-order dmy", {"date_order": "mdy"}, [1, 1]),
        ("k,t\na,01/02/2024\na,01/03/2024", "--date-order mdy", {"date_order": "dmy"}, [2, 3]),
        ("k,t\na,24-01-15\na,24-02-16", "--date-order ymd", {"date_order": "ymd"}, [1, 2]),
        ("k;t\na;35.616\nb;12", "row 1: '35.616'.*--decimal", {"decimal": ","}, [35616, 12]),
        ("k;t\na;35,616\nb;12", "row 1: '35,616'.*--decimal", {"decimal": ","}, [35.616, 12]),
        ("k,t\na,1\nb,2\nTotal,3", "row 3: 'Total'.*--totals", {"totals": "drop"}, [1, 2]),
        ("k,t\nTotal,1\nShell,2", "--totals keep", {"totals": "keep"}, [1, 2]),
        ("k,t,u\na,1,1\nb,2,1\nSource: us", "Line 4.*--totals", {"totals": "drop"}, [1, 2]),
        ("k,t,u\n,(kg),[m]\nb,2,1", "Line 2.*--totals", {"totals": "drop"}, [2]),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(save, text, cause, option, values):
    with pytest.raises(rc.InputError, match=cause):
        rc.read(save(text), labels="k")
    read = rc.read(save(text), labels="k", **option)["t"]
    assert (read.dt.month if "date_order" in option else read).tolist() == values


def test_a_column_follows_the_conventions_that_another_proves(save):
    read = rc.read(save("a;b;c;d\n35.616;1,5;01/02/2024;13/02/2024"))
    assert read.loc[0, ["a", "c"]].tolist() == [35616, pd.Timestamp("2024-02-01")]
    assert rc.read(save('a,b\n35.616,"1,234"')).iloc[0].tolist() == [35.616, 1234]


def test_labels_that_differ_only_in_case(save):
    path = save("mode\nAir\nSea\nAIR")
    with pytest.raises(rc.InputError, match=r"row 3: 'AIR' and 'Air'.*--letter-case"):
        rc.read(path, labels="mode")
    assert rc.read(path, labels="mode", letter_case="merge")["mode"][2] == "Air"
    assert rc.read(path, labels="mode", letter_case="keep")["mode"][2] == "AIR"


@pytest.mark.parametrize(
    "twin", ["Côte d\u2019Ivoire-Sud", "Côte\xa0d'Ivoire-Sud", "Côte  d'Ivoire\u2013Sud"]
)
def test_labels_that_differ_only_in_typesetting_are_one(save, twin):
    path = save(f"place\nCôte d'Ivoire-Sud\n{twin}")
    assert rc.read(path, labels="place")["place"].tolist() == ["Côte d'Ivoire-Sud"] * 2
    assert rc.read(path, labels="place", letter_case="keep")["place"][1] == twin


def test_a_later_file_takes_the_spelling_of_an_earlier_one(save):
    path, known = save("mode,late\nAIR,TRUE"), {"mode": ["Air"], "late": ["True"]}
    roles = dict.fromkeys(known, "labels")
    read = read_file(path, roles, Options(letter_case="merge"), known=known)
    assert read.frame.iloc[0].tolist() == ["Air", "True"]
    with pytest.raises(rc.InputError, match="'AIR' and 'Air'"):
        read_file(path, roles, Options(), known=known)


def test_timestamps_keep_their_own_days(save):
    one = rc.read(save("t\n2024-03-09T23:30:00-05:00\n2024-03-08 01:00-0500"))["t"]
    assert one.dt.day.tolist() == [9, 8]
    assert one[0].utcoffset() == timedelta(hours=-5)
    several = rc.read(save("t\n2024-03-09T23:30:00-05:00\n2024-03-10T23:30:00-04:00"))["t"]
    assert several.dt.day.tolist() == [9, 10]
    assert wall_clock(several).dt.strftime("%d %H:%M").tolist() == ["09 23:30", "10 23:30"]
    world = rc.read(save("t\n2024-03-09T23:30:00-05:00\n2024-03-09T00:30:00+09:00"))["t"]
    assert world.dt.strftime("%d %H:%M").tolist() == ["09 23:30", "09 00:30"]


def test_the_hour_that_repeats_when_clocks_go_back_is_two_hours(save):
    hours = pd.date_range("2024-11-02 22:00", periods=8, freq="h", tz="America/New_York")
    read = rc.read(save("\n".join(["t", *map(str, hours)])))["t"]
    assert read.tolist() == hours.tolist() and isinstance(read.dt.tz, timezone)
    assert wall_clock(read).tolist() == hours.tz_localize(None).tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1900, 1901], [1900, 1901]),
        ([19971231, 19980101], pd.to_datetime(["1997-12-31", "1998-01-01"])),
        ([199712, 199801], pd.to_datetime(["1997-12-01", "1998-01-01"])),
        (["Dec 1997", "1998-01"], pd.to_datetime(["1997-12-01", "1998-01-01"])),
        (["2020-W53", "2021-W01"], pd.to_datetime(["2020-12-28", "2021-01-04"])),
        (["1/13/2024 1:05 PM"], pd.to_datetime(["2024-01-13 13:05"])),
    ],
)
def test_times(tmp_path, values, expected):
    pd.DataFrame({"t": values}).to_parquet(tmp_path / "data.parquet")
    assert rc.read(tmp_path / "data.parquet", times="t")["t"].tolist() == list(expected)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.replace("amount", "amuont"), "a.csv", "'amount'. Did you mean 'amuont'"),
        (CLEAN.replace("-0.25", "about 3"), "a.csv", "'amount', row 2: 'about 3' is not a number"),
        (CLEAN.replace("-0.25", "1e999"), "a.csv", "row 2: '1e999' is too large"),
        (CLEAN.replace("-0.25", '"0,25"'), "a.csv", "row 2: '0,25'.*--decimal ,"),
        (CLEAN.replace("1234", "$1234").replace("-0.", "€0."), "a.csv", "one currency"),
        (CLEAN.replace("01-13", "02-30"), "a.csv", "'day', row 2: '2024-02-30' is not a date"),
        (dated("13/1/2024", "1/13/2024", ""), "a.csv", "row 2: '1/13/2024' is not a date in the"),
        (CLEAN.replace("1234", "1,234"), "a.csv", "Line 2.*header's 4 fields"),
        (CLEAN[:-10], "a.csv", "Line 4.*header's 4 fields"),
        (CLEAN.replace('"', "").replace("-0.25", '"1'), "a.csv", "never closed"),
        (CLEAN.replace("amount", "amount,Amount,amount"), "a.csv", "2 columns are called"),
        (CLEAN.partition("\n")[0], "a.csv", "no rows"),
        ("", "a.csv", "is empty"),
        ("\n \n", "a.csv", "is empty"),
        (CLEAN.encode("utf-16-le"), "a.csv", "--encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "a.csv.gz", "cannot be read"),
        (CLEAN, "a.xlsx", "cannot be read"),
        (CLEAN, "a.parquet", "cannot be read"),
    ],
)
def test_a_fault_is_named_in_one_line(save, as_large, content, name, message):
    with pytest.raises(rc.InputError, match=message) as raised:
        rc.read(save(content, name), **ROLES)
    assert "\n" not in str(raised.value)


def test_another_encoding_is_announced_and_can_be_named(save, caplog):
    path = save("city\nМосква".encode("cp1251"))  # noqa: RUF001
    assert rc.read(path, encoding="cp1251")["city"][0] == "Москва"
    assert not caplog.text
    rc.read(path)
    assert "--encoding" in caplog.text
    for wrong in ["utf-8", "hex"]:
        with pytest.raises(rc.InputError, match=f"not {wrong} text"):
            rc.read(path, encoding=wrong)


@pytest.mark.parametrize(
    ("text", "notice"),
    [("k,t\nLtd,1\nLtd.,2", "both 'Ltd' and 'Ltd.'"), ("k,t\na,41276\na,41277", "serial number")],
)
def test_what_may_be_a_slip_is_announced(save, caplog, text, notice):
    assert len(rc.read(save(text), labels="k", times="t")) == 2
    assert notice in caplog.text


def test_a_slip_from_an_earlier_files_label_is_announced(save, caplog):
    read_file(save("k\nLtd."), {"k": "labels"}, Options(), known={"k": ["Ltd"]})
    assert "both 'Ltd' and 'Ltd.'" in caplog.text


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    index = pd.MultiIndex.from_product([["north", "south"], [1, 2]], names=["region", "day"])
    frame = pd.DataFrame({"amount": [5, 6, 7, 8]}, index)
    frame.to_excel(tmp_path / "data.xlsx", startrow=2, startcol=1)
    pd.testing.assert_frame_equal(rc.read(tmp_path / "data.xlsx"), frame.reset_index())


def test_a_far_cell_that_is_only_formatted_is_no_part_of_the_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "shop", "007"
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "data.xlsx")
    assert rc.read(tmp_path / "data.xlsx")["shop"].tolist() == ["007"]


def test_text_past_the_limit_is_refused_while_it_is_unpacked(save, monkeypatch):
    monkeypatch.setattr(sources, "MAX_TEXT_BYTES", 10_000)
    with pytest.raises(rc.InputError, match="Convert it to Parquet"):
        rc.read(save(gzip.compress(b"a\n" * 10_000), "data.csv.gz"))


@pytest.mark.parametrize(
    "content",
    [
        b"%PDF-1.7\n1 0 obj",
        b"PK\3\4\24\0",
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1",
        b'[{"k": 1}]',
        b"<?xml?>",
    ],
)
def test_another_kind_of_file_is_told_the_kinds_that_are_read(save, content):
    with pytest.raises(rc.InputError, match=r"not a table as text.*CSV.*Parquet"):
        rc.read(save(content))


@pytest.mark.parametrize(
    "names", [['"Big Al', "Bo", '"Cy'], ['"Weird" Al', "Bo", "Cy"], ['"Al', "Bo", 'Cy 6"']]
)
def test_a_stray_quote_swallows_no_rows(save, as_large, names):
    text = "name\tn\n" + "".join(f"{name}\t1\n" for name in names)
    assert rc.read(save(text, "data.tsv"))["name"].tolist() == names


def test_quotes_that_are_in_order_still_quote(save, as_large):
    path = save('"name"\t"n"\n"two\nlines"\t1\n"a\t""b"""\t2\n', "data.tsv")
    assert rc.read(path)["name"].tolist() == ["two\nlines", 'a\t"b"']
    with pytest.raises(rc.InputError, match="line 2: the quote before 'Big Al,1'"):
        rc.read(save('name,n\n"Big Al,1\nBo,2\n"Cy,3\n'))


@pytest.mark.parametrize(
    "footer",
    [
        "Source: ONS,",
        "Source: ONS, 2024",
        "\n* provisional,\nCrown copyright,",
        "(3 rows)",
        "\nONS,",
    ],
)
def test_a_footer_is_no_record_even_under_two_columns(save, as_large, footer):
    path = save(f"area,n\na,1\nb,2\nc,\n{footer}\n")
    with pytest.raises(rc.InputError, match="--totals"):
        rc.read(path)
    assert rc.read(path, totals="drop")["area"].tolist() == ["a", "b", "c"]


def test_percentages_are_shares_as_in_a_spreadsheet(save):
    assert rc.read(save("k;x\na;12%\nb;-0,7 %\nc;0"), numbers="x")["x"].tolist() == [
        0.12,
        -0.007,
        0,
    ]
    with pytest.raises(rc.InputError, match="row 2: '13' has no %"):
        rc.read(save("x\n12%\n13"), numbers="x")


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("7", "007", "007"),
        ("7", "4000123412341234", "4000123412341234"),
        ("7", "n/a", None),
        ("7.5", '"1,234.5"', 1234.5),
        ("7", "inf", "inf"),
        ("2024-01-01", "2 Jan 2024", pd.Timestamp("2024-01-02")),
        ("2024-01-01", "2024-02-30", "2024-02-30"),
        ("word", " o\u0302 ", "ô"),
    ],
)
def test_a_value_far_below_the_first_rows_still_counts(save, as_large, first, last, expected):
    found = rc.read(save("k,x\n" + f"a,{first}\n" * 1500 + f"a,{last}\n"))["x"].iloc[-1]
    assert pd.isna(found) if expected is None else found == expected


def test_a_clean_file_is_typed_in_one_pass(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN)
    grid, header = clean.grid(path, {}, Options(), infer=True)
    assert header == list(EXPECTED) and grid.cells.schema.types[2:] == [pa.timestamp("us"), "f8"]
    frame = rc.read(path)
    frame.loc[0, ["day", "amount"]] = None  # the frame is the user's to change
    assert frame["amount"].count() == 1


@pytest.mark.parametrize(
    ("last", "expected"),
    [("", None), (" id7", "id7"), ("id7\u200b", "id7"), ("ID8", "ID8"), ("o\u0302", "ô")],
)
def test_one_untidy_label_among_ids_is_still_tidied(save, last, expected):
    ids = rc.read(save(f"id,n\nid7,1\n{last},2\n"), labels="id")["id"]
    assert ids[0] == "id7" and (pd.isna(ids[1]) if expected is None else ids[1] == expected)
