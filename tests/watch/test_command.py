"""`rarecast watch`, as an analyst types it."""

import json
import shlex

import pandas as pd
import pytest

import rarecast as rc
from rarecast.cli import main
from tests.watch.conftest import FIRST, cards, spiked

OPTIONS = "--entity card --time day --value amount --cost pass:fraud=amount --cost flag:normal=20"


@pytest.fixture
def watch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def watch(rows=None, options="", status=0, **how):
        if rows is not None:
            rows.to_csv("rows.csv", index=False, **how)
        words = [
            "watch",
            *["rows.csv"] * (rows is not None),
            "--store",
            "store",
            *shlex.split(options),
        ]
        assert main(words) == status
        return "".join(capsys.readouterr())

    return watch


def latest(name):
    with open(f"store/latest/{name}", encoding="utf-8") as file:  # noqa: PTH123
        return {"csv": pd.read_csv, "son": json.load, "tml": lambda _: file.read()}[name[-3:]](file)


def test_a_week_of_mornings(watch, unsampled, tmp_path):
    dmy = {"date_format": "%d/%m/%Y"}
    assert "2024-01-24: 0 new cases" in watch(cards(), OPTIONS, **dmy)
    assert "entity names" in (tmp_path / "store/README.txt").read_text()

    first = spiked(cards(32, 33), "c1", "c2").astype({"amount": object}).assign(note="<b>")
    first.loc[0, "amount"] = "<i>n/a?"
    printed = watch(first, OPTIONS, **dmy)  # 02/02/2024, after eight days with no file
    assert "2024-02-02: 2 new cases, and 0 still open" in printed
    assert "no rows at all for 8 periods (2024-01-25 to 2024-02-01)" in printed
    assert latest("rejects.csv")[["card", "amount", "note"]].values.tolist() == [
        ["c0", "<i>n/a?", "<b>"]
    ]
    page = latest("report.html")
    assert (page.count("<svg"), page.count("<i>n/a"), page.count("&lt;i&gt;n/a")) == (2, 0, 2)

    typed = latest("cases.csv").assign(start="2/2/24", verdict=[" Fraud", None])
    typed.to_csv("store/latest/cases.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    printed = watch(cards(31, 32), **dmy)  # 01/02/2024 comes late
    assert "give it with --verdicts" in printed
    assert "Late rows for 2024-02-01: 0 more cases, and 2 in the queue" in printed
    assert "new cases" not in printed + latest("report.html")
    assert latest("summary.json")["received"] == {
        "new": 0,
        "late": 6,
        "corrected": 0,
        "repeated": 0,
    }
    printed = watch(options="--verdicts store/runs/00002/cases.csv")
    assert "2024-02-02 again: 0 more cases, and 1 in the queue" in printed
    summary = latest("summary.json")
    assert (summary["verdicts"], summary["past_alerts"]["confirmed"]) == (1, 1)
    assert latest("cases.csv")["status"].tolist() == ["new", "confirmed"]
    assert len(pd.read_csv("store/runs/00002/decisions.csv")) == 5
    late = spiked(cards(29, 31), "c4")
    assert "for 2024-01-30 to 2024-01-31: 1 more case, and 2 in the queue" in watch(late, **dmy)


def test_verdicts_typed_into_the_output_folder_are_never_lost(watch, store, tmp_path):
    watch(spiked(cards(FIRST, FIRST + 1), "c1"), "--out today")
    pd.read_csv("today/cases.csv").assign(verdict="fraud").to_csv("today/cases.csv", index=False)
    watch(cards(FIRST + 1, FIRST + 2), "--out today --verdicts today/cases.csv")
    assert pd.read_csv("today/cases.csv")["status"].tolist() == ["confirmed"]
    (kept,) = tmp_path.glob("today/cases-edited-*.csv")
    assert pd.read_csv(kept)["verdict"].tolist() == ["fraud"]


def test_drift_is_announced_and_steady_data_is_not(watch, store):
    assert "drift" not in watch(cards(FIRST, FIRST + 7))
    moved = cards(FIRST + 7, FIRST + 13)
    assert "mean of 'amount' has lately been" in watch(moved.assign(amount=3 * moved["amount"]))
    assert "drifted from the fit" in latest("report.html")


def test_a_day_with_no_rows_is_no_error(watch, store):
    assert "none given" in watch(cards()[:0])
    assert latest("decisions.csv").empty


def test_the_truth_judges_the_days_decisions(watch, unsampled):
    watch(cards().assign(label=0), f"{OPTIONS} --truth label")
    watch(spiked(cards(FIRST, FIRST + 1), "c1", "c2").assign(label=[0, 1, 0, 0, 0, 0]))
    figures = latest("summary.json")["evaluation"]
    assert (figures["cost"], figures["precision"], figures["recall"]) == (20, 0.5, 1)


def test_later_options_may_change_the_costs_but_not_the_rows(watch, store):
    rows = spiked(cards(FIRST, FIRST + 1), "c1", "c2")
    assert "make another store" in watch(rows, "--value other", status=2)
    assert "add --refit" in watch(rows, "--seed 5", status=2)
    assert "Unknown column 'fee'" in watch(
        rows, "--cost pass:fraud=fee --cost flag:normal=1", status=2
    )
    watch(rows, "--capacity 1")
    assert len(rc.Watch.open(store).cases()) == 1


def test_a_first_run_needs_its_options(watch, tmp_path):
    assert "holds no store" in watch(cards(), status=2)
    assert not (tmp_path / "store").exists()


def test_the_demo_writes_daily_files(tmp_path, capsys):
    assert main(["demo", "--data-only", "--out", str(tmp_path)]) == 0
    files = [tmp_path / "history.csv", *sorted(tmp_path.glob("days/*.csv"))]
    assert files[1].name == "2013-12-05.csv"
    assert sum(len(pd.read_csv(file)) for file in files) == len(rc.datasets.flight_days())
