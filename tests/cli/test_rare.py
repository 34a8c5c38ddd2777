import csv
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import rarecast as rc

KEYS = ["sex", "race", "marital", "age"]
OPTIONS = "--keys sex,race,marital,age --model dirichlet --population-size 48,842 --seed 1"
RESULTS = ["p_rare", "p_unique", "match_risk", "surprise", "is_rare", "reason"]


@pytest.fixture(scope="module")
def people():
    return rc.datasets.adult().head(400)


@pytest.fixture(scope="module")
def file(people, tmp_path_factory):
    path = tmp_path_factory.mktemp("rare") / "people.csv"
    people.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(command, file):
    options = f"{OPTIONS} --bin age=30,50 --threshold 600 --prior 0.5"
    return command("rare", file, options=options, out=file.parent / "out", report=True)


def test_rare_gives_what_the_library_gives(run, people):
    table = rc.Table.from_frame(people, KEYS, bins={"age": [30, 50]})
    fit = rc.fit(rc.Dirichlet(table, prior=0.5), random_seed=1, progressbar=False)
    expected = rc.rare_cells(fit, population_size=48_842, threshold=600).to_frame()
    pd.testing.assert_frame_equal(run.table("cells"), expected, check_dtype=False)

    records = run.table("records", keep_default_na=False)
    assert list(records) == [*people, *RESULTS]
    assert records["occupation"].tolist() == people["occupation"].tolist()


def test_the_summary_and_the_folder(run):
    summary = run.summary
    assert run.status == (0 if summary["diagnostics"]["ok"] else 3)
    assert summary["schema_version"] == 1
    assert summary["rare_rows"] == run.table("records")["is_rare"].sum() > 0
    for name in ["population_uniques", "expected_matches"]:
        assert summary[name]["lower"] <= summary[name]["upper"]
        assert set(summary[name]) == {"mean", "lower", "upper"}
    assert sorted(path.name for path in run.out.iterdir()) == sorted(summary["outputs"])
    assert f"Rare: {summary['rare_rows']} of 400 rows" in run.stdout


def test_score_gives_the_same_from_every_format_under_the_saved_threshold(
    command, run, people, tmp_path
):
    rows = people.head(40).rename(columns=str.upper)
    rows.to_csv(tmp_path / "new.csv", index=False, sep=";")
    rows.to_excel(tmp_path / "new.xlsx", index=False)
    rows.to_parquet(tmp_path / "new.parquet")
    for suffix in ["csv", "xlsx", "parquet"]:
        scored = command("score", run.out / "fit.nc", tmp_path / f"new.{suffix}", out=tmp_path)
        np.testing.assert_allclose(
            scored.table("records")["p_rare"], run.table("records")["p_rare"][:40], atol=1e-12
        )


def test_score_reads_as_the_fit_did_and_names_a_new_level(command, tmp_path):
    (tmp_path / "a.csv").write_text("day;mode\n13/01/2024;Air\n01/02/2024;AIR\n01/02/2024;Sea")
    (tmp_path / "b.csv").write_text("day;mode\n01/02/2024;aIR\n01/02/2024;Rail")
    options = "--keys day,mode --ordinal day --letter-case merge --model dirichlet"
    command("rare", tmp_path / "a.csv", options=options, out=tmp_path)
    records = command("score", tmp_path / "fit.nc", tmp_path / "b.csv", out=tmp_path).table(
        "records"
    )
    assert records[["day", "mode"]].iloc[0].tolist() == ["2024-02-01", "Air"]
    assert "Rail" in records["reason"][1]


@pytest.mark.slow
def test_one_seed_repeats_a_run_byte_for_byte(command, file, tmp_path):
    options = "--keys sex,race,marital --population-size 9000 --draws 20 --chains 2 --seed 7"
    runs = [command("rare", file, options=options, out=tmp_path / o, report=True) for o in "ab"]
    for name in runs[0].summary["outputs"]:
        assert (runs[0].out / name).read_bytes() == (runs[1].out / name).read_bytes(), name


def test_score_takes_a_fit_saved_from_python_with_keys_of_any_type(command, tmp_path):
    frame = pd.DataFrame(
        {
            "floor": [1, 1, 2, 10],
            "size": [0.5, 2.0, 2.0, None],
            "open": [True, True, False, False],
            "day": pd.to_datetime(["2024-01-01"] * 3 + ["2024-01-02"]),
            "grade": ["1", "2", "2", "3+"],
        }
    )
    table = rc.Table.from_frame(frame, list(frame), ordinal=["grade"])
    fit = rc.fit(rc.Dirichlet(table), random_seed=1, progressbar=False)
    fit.save(tmp_path / "fit.nc")
    frame[:3].to_csv(tmp_path / "new.csv", index=False)
    scored = command("score", tmp_path / "fit.nc", tmp_path / "new.csv", out=tmp_path)
    expected = rc.rare_cells(fit).records(frame[:3])
    assert scored.table("records")["reason"].tolist() == expected["reason"].tolist()
    np.testing.assert_allclose(scored.table("records")["surprise"], expected["surprise"])


def test_report_draws_a_saved_fit(command, run, tmp_path):
    assert (
        command("report", run.out / "fit.nc", out=tmp_path / "page.html", report=True).status == 0
    )
    assert "<html" in (tmp_path / "page.html").read_text("utf-8")
    assert "overwrite" in command("report", run.out / "fit.nc", out=run.out / "fit.nc").error


def test_text_stays_text(command, tmp_path):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "[red]a[/b]", "\x1b[2Jb", "007", "NA", "-3.5", 'a"\nb']
    frame = pd.DataFrame({"=key": labels, "note": "+cmd|x", "amount": "-1.5"})
    frame.to_csv(tmp_path / "a.csv", index=False)
    options = "--keys =key --model dirichlet"
    run = command("rare", tmp_path / "a.csv", options=options, out=tmp_path / "[b]\x1b[1m")
    with (run.out / "records.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'=key", "'=1+1", "'@SUM(A1)", "'-2+3", *labels[3:]]
    assert rows[1][1:3] == ["'+cmd|x", "-1.5"]
    assert "\x1b" not in run.stdout + run.stderr
    assert "[red]a[/b]" in run.stdout

    command("rare", tmp_path / "a.csv", options=f"{options} --format parquet", out=tmp_path)
    assert pd.read_parquet(tmp_path / "records.parquet")["=key"].tolist() == labels


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_other_columns_of_any_type_pass_through(command, tmp_path, form):
    given = pa.table(
        {
            "key": ["a", "b"],
            "card": [2**62 + 1, None],
            "price": [Decimal("1.10"), None],
            "tags": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
            "raw": [b"\xff", None],
            "nothing": [None, None],
            "at": pd.to_datetime(["2024-01-01 23:30", None]).tz_localize("Asia/Tokyo"),
        }
    )
    parquet.write_table(given, tmp_path / "a.parquet")
    options = f"--keys key --model dirichlet --format {form}"
    run = command("rare", tmp_path / "a.parquet", options=options, out=tmp_path)
    if form == "csv":
        first = run.table("records", dtype=str).iloc[0]
        assert first[["card", "price"]].tolist() == [str(2**62 + 1), "1.10"]
        assert first["at"] == "2024-01-01 23:30:00+0900"
    else:
        assert len(pd.read_parquet(tmp_path / "records.parquet")) == 2
        written = parquet.read_table(tmp_path / "records.parquet", columns=given.column_names)
        assert written.to_pylist() == given.to_pylist()


def test_stated_levels_counts_and_names_with_commas(command, tmp_path):
    (tmp_path / "a.csv").write_text('"size, in words",n\nlarge,"1,200"\nsmall,3')
    options = (
        """--keys '"size, in words"' --ordinal '"size, in words"' --count n --model dirichlet """
        "--levels 'size, in words=small,medium,large'"
    )
    cells = command("rare", tmp_path / "a.csv", options=options, out=tmp_path).table("cells")
    assert cells.iloc[:, :2].to_numpy().tolist() == [["small", 3], ["large", 1200]]


def test_an_identifier_draws_a_one_line_warning(command, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["id", *map(str, range(30))]))
    run = command("rare", tmp_path / "a.csv", options="--keys id --model dirichlet", out=tmp_path)
    assert "\nWarning: Key 'id' looks like an identifier" in run.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--keys sex,rcae", "Did you mean 'race'"),
        ("--keys sex --model dirichelt", "Did you mean 'dirichlet'"),
        ("--keys sex --ordinal age", "Unknown key 'age'"),
        ("--keys sex --population-size 10", "400"),
        ("--keys sex --population-size many", "whole number"),
        ("--keys sex --fdr 5", "--fdr"),
        ("--keys sex --fdr nan", "fdr"),
        ("--keys sex --treshold 3", "--threshold"),
        ("--keys age --bin age", "age=20,40,60"),
        ("--keys age --bin age=young", "must be numbers"),
        ("--keys sex --weight race", "'race', row 1: 'White' is not a number"),
        ("--keys sex --model dirichlet --prior tribula", "Did you mean 'trybula'"),
        ("--keys sex --model network --prior tiny", "--model dirichlet"),
        ("--keys sex --decimal comma", "Unknown decimal"),
        ("--keys ,", "no keys"),
    ],
)
def test_bad_input_is_refused_before_the_fit(command, file, tmp_path, no_fitting, options, message):
    assert message in command("rare", file, options=options, out=tmp_path / "out").error
    assert not (tmp_path / "out").exists()


def test_score_refuses_what_does_not_apply(command, run, file, tmp_path):
    assert (
        "--cost"
        in command("score", run.out / "fit.nc", file, options="--cost a:b=1", out=tmp_path).error
    )
    assert "not a rarecast fit" in command("score", file, run.out / "fit.nc", out=tmp_path).error


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_missing_codes_fall_in_no_bin_and_stay_in_the_records(command, tmp_path, suffix):
    rows = pd.DataFrame({"age": [-9, 999, 25, 25, 70], "job": ["a", "a", "refused", "a", "a"]})
    file = tmp_path / f"a.{suffix}"
    getattr(rows, f"to_{suffix}")(file, index=False)
    options = "--keys age,job --bin age=30 --missing-code age=-9,999 --missing-code job=refused"
    run = command("rare", file, options=f"{options} --model dirichlet", out=tmp_path / "out")
    assert run.table("cells").fillna("?").iloc[:, :3].to_numpy().tolist() == [
        ["< 30", "a", 1],
        ["< 30", "?", 1],
        [">= 30", "a", 1],
        ["?", "a", 2],
    ]
    assert run.table("records")[["age", "job"]].equals(rows)
    assert "lack 'age', 'job'. A missing key is taken as a value of its own" in run.stderr

    options += " --model dirichlet --missing wildcard"
    run = command("rare", file, options=options, out=tmp_path / "out")
    scored = command("score", run.out / "fit.nc", file, out=tmp_path / "new")
    assert "A missing key" not in run.stderr
    for each in (run, scored):
        assert (1 / each.table("records")["match_risk"]).round().tolist() == [5, 5, 4, 4, 3]


def test_households_and_sensitive_values_reach_every_output(command, people, tmp_path):
    people.assign(home=people.index // 2).to_csv(tmp_path / "a.csv", index=False)
    options = f"{OPTIONS} --household home --sensitive income"
    run = command("rare", tmp_path / "a.csv", options=options, out=tmp_path / "out")
    records = run.table("records")
    assert list(records)[-3:] == ["household_risk", "l_diversity_income", "p_reveal_income"]
    identified = run.summary["households"]["expected_identified"]
    assert identified == pytest.approx(records["household_risk"].sum() / 2)
    assert run.summary["sensitive"]["income"]["l_diversity"] == 1
    assert "Households identified" in run.stdout


def test_the_terminal_and_the_report_give_the_same_cautions(run):
    for text in (run.stdout, (run.out / "report.html").read_text("utf-8")):
        assert "with care" in text
        assert "The Dirichlet model treats all combinations" in text
