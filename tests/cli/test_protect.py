import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import rarecast as rc

KEYS = ["sex", "race", "marital", "age"]
OPTIONS = "--keys sex,race,marital,age --model dirichlet --prior 0.1 --seed 1"


@pytest.fixture(scope="module")
def people():
    rows = rc.datasets.adult()[[*KEYS, "income"]].head(300).astype({"age": int})
    return rows.astype(dict.fromkeys(["sex", "race", "marital", "income"], str))


@pytest.fixture(scope="module")
def file(people, tmp_path_factory):
    path = tmp_path_factory.mktemp("protect") / "people.csv"
    people.assign(code="007", pay="1,50").to_csv(path, index=False, sep=";")
    return path


@pytest.fixture(scope="module")
def safe(people):
    model = rc.Dirichlet(rc.Table.from_frame(people, KEYS), prior=0.1)
    fit = rc.fit(model, random_seed=1, progressbar=False)
    return rc.protect(fit, population_size=1000, importance={"age": 2.5})


def protect(command, file, out, more=""):
    options = f"{OPTIONS} --population-size 1000 --importance age=2.5 {more}"
    return command("protect", file, options=options, out=out)


def test_the_output_is_the_input_with_the_librarys_blanks(command, file, safe, tmp_path):
    run = protect(command, file, tmp_path)
    given, written = (
        pd.read_csv(f, sep=";", dtype=str) for f in (file, tmp_path / "protected.csv")
    )
    pd.testing.assert_frame_equal(
        written, given.mask(safe.to_frame().isna().reindex_like(given) == 1)
    )
    assert run.summary["blanks"] == len(run.table("changes")) == safe.blanks > 0
    assert run.summary["before"].items() >= safe.before.to_dict().items()
    assert run.summary["after"].items() >= safe.after.to_dict().items()
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(run.summary["outputs"])
    assert f"Blanked {safe.blanks} values" in run.stdout


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv.gz", "dta"])
def test_every_format_gets_the_same_blanks(command, people, safe, tmp_path, suffix):
    kind = {"xlsx": "excel", "csv.gz": "csv", "dta": "stata"}.get(suffix, suffix)
    index = {"write_index" if kind == "stata" else "index": False}
    getattr(people, f"to_{kind}")(tmp_path / f"in.{suffix}", **index)
    protect(command, tmp_path / f"in.{suffix}", tmp_path)
    engine = {"engine": "openpyxl"} if kind == "excel" else {}
    written = getattr(pd, f"read_{kind}")(tmp_path / f"protected.{suffix}", **engine)
    written = written.replace("", None)
    pd.testing.assert_frame_equal(written.isna(), safe.to_frame().isna())


def test_spss_keeps_its_labels_and_its_missing_codes(command, tmp_path):
    rows = pd.DataFrame({"job": [1] * 6 + [2, 9], "age": [30] * 3 + [50] * 3 + [70, 30]})
    labels = {"job": {1: "Clerk", 2: "Judge", 9: "Refused"}}
    stated = {"variable_value_labels": labels, "missing_ranges": {"job": [9]}}
    pyreadstat.write_sav(rows, tmp_path / "in.sav", **stated)
    options = "--keys job,age --bin age=40 --model dirichlet"
    run = command("protect", tmp_path / "in.sav", options=options, out=tmp_path)
    written, facts = pyreadstat.read_sav(tmp_path / "protected.sav", user_missing=True)
    np.testing.assert_array_equal(written["job"], [1] * 6 + [np.nan, 9])
    bands = written["age"].map(facts.variable_value_labels["age"])
    assert bands.tolist() == np.where(rows["age"] < 40, "< 40", ">= 40").tolist()
    assert facts.variable_value_labels["job"] == labels["job"]
    assert "A missing key matches any value" in run.stderr


def test_a_hierarchy_is_read_from_a_table_or_from_json(command, tmp_path):
    towns = [f"t{i}" for i in range(40)]
    pd.DataFrame({"town": towns * 2}).to_csv(tmp_path / "in.csv", index=False)
    groups = [{town: f"g{i // size}" for i, town in enumerate(towns)} for size in (2, 10)]
    pd.DataFrame(
        {"key": "town", "level": towns, "a": groups[0].values(), "b": groups[1].values()}
    ).to_csv(tmp_path / "groups.csv", index=False)
    (tmp_path / "groups.json").write_text(json.dumps({"town": groups}))
    for name in ("groups.csv", "groups.json"):
        options = f"--keys town --model dirichlet --k 3 --recode {tmp_path / name}"
        run = command("protect", tmp_path / "in.csv", options=f"{options} --harm 9", out=tmp_path)
        assert run.table("protected")["town"].tolist() == [*groups[0].values()] * 2
        assert run.summary["blanks"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-risk 0.1 --harm 3", "not both"),
        ("--max-risk 20", "such as 0.2"),
        ("--k 999", "300 records"),
        ("--importance race", "age=3"),
        ("--importance race=1,5", "one number"),
        ("--importance rcae=2", "Did you mean 'race'"),
        ("--recode nowhere.json", "cannot be read"),
        ("--missing any", "'level', 'wildcard'"),
        ("--missing-code pay=9", "Unknown key 'pay'"),
        ("--household sex", "is a key"),
        ("--sensitive incme", "Did you mean 'income'"),
    ],
)
def test_bad_input_is_refused_before_the_fit(command, file, tmp_path, no_fitting, options, message):
    assert message in protect(command, file, tmp_path / "out", options).error
    assert not (tmp_path / "out").exists()
