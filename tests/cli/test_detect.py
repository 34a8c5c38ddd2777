import html
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.diagnostics.diagnosis import Check, Diagnosis
from tests.cli.conftest import CALLS


@pytest.mark.slow
def test_the_flight_days_show_the_blizzard(flights):
    assert flights.status == 0
    decisions = flights.table("decisions")
    disrupted = decisions[decisions["action"] == "disrupted"]
    assert (disrupted["date"] == "2013-02-08").sum() >= 30
    assert len(disrupted) == flights.summary["interventions"] == pytest.approx(980, rel=0.03)
    rates = rc.load(flights.out / "fit.nc").to_xarray()["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(rates, [0.0068, 0.195], rtol=0.03)
    assert sorted(path.name for path in flights.out.iterdir()) == sorted(flights.summary["outputs"])


def test_decisions_follow_the_costs_and_are_judged_by_the_truth(run, calls):
    decisions = run.table("decisions")
    assert list(decisions)[:9] == [
        *["subscriber", "day", "minutes", "p_normal", "p_fraud"],
        *["expected_cost_pass", "expected_cost_flag", "action", "expected_gain"],
    ]
    np.testing.assert_allclose(decisions["expected_cost_flag"], 21 * decisions["p_normal"])
    np.testing.assert_allclose(decisions["p_normal"] + decisions["p_fraud"], 1)
    flagged, fraud = decisions["action"] == "flag", calls["state"] == "fraud"
    assert flagged.groupby(decisions["day"]).sum().max() == 2
    cost = 21 * (flagged & ~fraud).sum() + calls["minutes"][fraud & ~flagged].sum()
    savings = 1 - cost / calls["minutes"][fraud].sum()
    assert run.summary["evaluation"]["savings"] == pytest.approx(savings)
    assert f"savings {savings:.2f}" in run.stdout
    acted_on = decisions["subscriber"][flagged].nunique()
    assert f"Act on {flagged.sum()} of 1,200 rows, from {acted_on} of 30 entities" in run.stdout
    assert run.summary["time_step"] == "1 day" and re.search("Time step +1 day", run.stdout)
    assert sorted(path.name for path in run.out.iterdir()) == sorted(run.summary["outputs"])


def test_the_terminal_says_what_the_report_says(run):
    page = " ".join(html.unescape((run.out / "report.html").read_text("utf-8")).split())
    said = " ".join(run.stdout.split())
    assert re.search(r"from \d+ of 30 entities", said)[0] in page
    assert re.search(r"Verdict +(.*\S)", run.stdout)[1] in page
    points = re.findall(r"^- (.{30})", run.stdout, re.MULTILINE)
    assert all(point in page for point in points)
    assert ("with care" in page) <= ("with care" in said)


def test_scoring_in_parts_from_any_format_equals_scoring_at_once(command, run, calls, tmp_path):
    """The first part's dates are ambiguous, and only the fit knows their order."""
    day = calls["day"].dt.day_of_year
    parts = calls[day <= 5], calls[day.between(6, 9)], calls[day >= 10]
    parts[0].to_csv(tmp_path / "new.csv", index=False, date_format="%d/%m/%Y")
    parts[1].to_excel(tmp_path / "new.xlsx", index=False)
    parts[2].to_parquet(tmp_path / "new.parquet")
    whole, resume = run.table("decisions"), []
    for part, suffix in zip(parts, ["csv", "xlsx", "parquet"], strict=True):
        new = tmp_path / f"new.{suffix}"
        scored = command("score", run.out / "fit.nc", new, *resume, out=tmp_path)
        expected = whole.loc[part.index].reset_index(drop=True)
        pd.testing.assert_frame_equal(
            scored.table("decisions"), expected, check_dtype=False, rtol=0, atol=1e-9
        )
        resume = ["--resume", tmp_path / "checkpoint.nc"]
    assert "subscriber" in command("score", run.out / "fit.nc", new, *resume, out=tmp_path).error


@pytest.mark.slow
def test_the_recorded_seed_repeats_a_run_byte_for_byte(command, calls, tmp_path):
    calls.to_csv(tmp_path / "calls.csv", index=False)

    def outputs(options, name):
        options = f"{CALLS.removesuffix(' --seed 1')} --draws 50 --chains 2 {options}"
        run = command("detect", tmp_path / "calls.csv", options=options, out=tmp_path / name)
        return run.summary, {path.name: path.read_bytes() for path in run.out.iterdir()}

    summary, first = outputs("", "first")
    assert outputs(f"--seed {summary['random_seed']}", "again")[1] == first
    assert outputs("", "other")[1]["decisions.csv"] != first["decisions.csv"]


@pytest.mark.parametrize("aggregate", ["sum", pytest.param("mean", marks=pytest.mark.slow)])
def test_a_merged_step_is_an_event_if_any_of_its_rows_is(command, calls, tmp_path, aggregate):
    calls.assign(flag=(calls["state"] == "fraud") * 1).to_csv(tmp_path / "a.csv", index=False)
    options = f"{CALLS} --every 2D --aggregate {aggregate} --truth flag --draws 20 --chains 1"
    run = command("detect", tmp_path / "a.csv", options=options, out=tmp_path)
    steps = calls.groupby(["subscriber", calls["day"].dt.floor("2D")])["state"]
    event = (steps.min() == "fraud").to_numpy()
    decisions = run.table("decisions", dtype={"subscriber": int})
    flagged = decisions.sort_values(["subscriber", "day"])["action"].to_numpy() == "fraud"
    assert run.summary["evaluation"]["recall"] == pytest.approx(flagged[event].mean())


def test_names_stay_text_in_every_output(command, calls, tmp_path):
    names = {0: "=1+1", 3: "<script>x</script>", 6: r"$\frac{$", 9: "\x1b[2J[/red]"}
    odd = calls[calls["subscriber"].isin(names)].replace({"subscriber": names})
    odd.rename(columns={"minutes": "<i>$m$"}).to_csv(tmp_path / "a.csv", index=False)
    options = f"{CALLS} --states '<u>ok,@bad' --draws 20 --chains 2".replace("minutes", "<i>$m$")
    run = command("detect", tmp_path / "a.csv", options=options, out=tmp_path, report=True)
    decisions, page = run.table("decisions"), (tmp_path / "report.html").read_text("utf-8")
    assert decisions["subscriber"].unique().tolist() == ["'=1+1", *list(names.values())[1:]]
    assert set(decisions["action"]) == {"<u>ok", "'@bad"}
    assert "&lt;script&gt;x" in page
    assert not [tag for tag in ["<script>x", "<i>$m", "<u>ok"] if tag in page]
    assert "\x1b" not in run.stdout + run.stderr


def test_a_checkpoint_passes_between_python_and_the_command(command, run, calls, tmp_path):
    """In Python the subscribers are integers, and in a file they are text."""
    fit, day = rc.load(run.out / "fit.nc"), calls["day"].dt.day_of_year
    fit.filter(fit.sequences(calls[day <= 10])).checkpoint.save(tmp_path / "checkpoint.nc")
    calls[day == 11].to_csv(tmp_path / "new.csv", index=False)
    resume = "--resume", tmp_path / "checkpoint.nc"
    command("score", run.out / "fit.nc", tmp_path / "new.csv", *resume, out=tmp_path)
    belief = fit.filter(fit.sequences(calls[day == 12]), resume=tmp_path / "checkpoint.nc")
    at_once = run.table("decisions")["p_fraud"][day == 12]
    np.testing.assert_allclose(belief.to_frame()["p_fraud"], at_once, rtol=0, atol=1e-9)


@pytest.mark.slow
def test_score_takes_other_costs(command, run, file, tmp_path):
    options = "--cost pass:fraud=1 --cost block:normal=1 --capacity 30 --format parquet"
    command("score", run.out / "fit.nc", file, options=options, out=tmp_path)
    decisions = pd.read_parquet(tmp_path / "decisions.parquet")
    assert ((decisions["action"] == "block") == (decisions["p_fraud"] > 0.5)).all()


@pytest.mark.slow
def test_a_verdict_counts_only_once_it_has_come(command, calls, tmp_path):
    verdicts = calls.assign(verdict="NA", came=calls["day"])
    late, prompt = 40 + 20, 80 + 20  # quiet days of two honest subscribers
    verdicts.loc[[late, prompt], "verdict"] = "fraud"
    verdicts.loc[late, "came"] += pd.Timedelta(days=3)
    verdicts.to_csv(tmp_path / "known.csv", index=False)
    options = f"{CALLS} --known-state verdict --known-at came --draws 100 --chains 2"
    run = command("detect", tmp_path / "known.csv", options=options, out=tmp_path)
    p_fraud = run.table("decisions")["p_fraud"]
    assert p_fraud[prompt] == pytest.approx(1)
    assert p_fraud[late] < 0.5

    calls.to_csv(tmp_path / "new.csv", index=False)
    scored = command("score", tmp_path / "fit.nc", tmp_path / "new.csv", out=tmp_path)
    assert scored.table("decisions")["p_fraud"][prompt] < 0.5

    verdicts.drop(columns="came").to_csv(tmp_path / "new.csv", index=False)
    undated = command("score", tmp_path / "fit.nc", tmp_path / "new.csv", out=tmp_path)
    assert "no column 'came'" in undated.error


def test_failed_diagnostics_still_write_the_outputs(command, run, file, tmp_path, monkeypatch):
    failed = Diagnosis((Check("r_hat", "failed", "The chains disagree.", "Run longer."),))
    monkeypatch.setitem(vars(rc), "fit", lambda *_, **__: rc.load(run.out / "fit.nc"))
    monkeypatch.setattr(rc.HMMFit, "diagnose", lambda _: failed)
    fitted = command("detect", file, options=CALLS, out=tmp_path)
    assert fitted.status == 3
    assert "The chains disagree. Run longer." in fitted.stdout
    assert not fitted.summary["diagnostics"]["ok"]
    scored = command("score", tmp_path / "fit.nc", file, out=tmp_path)
    assert scored.status == 0
    assert "The chains disagree." in scored.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--value minuts", "Did you mean 'minutes'"),
        ("--cost pass:fraud=minuts --cost flag:normal=1", "Did you mean 'minutes'"),
        ("--cost pass:fruad=1 --cost flag:normal=1", "Did you mean 'fraud'"),
        ("--cost 'pass:fraud=log(minutes - 9)' --cost flag:normal=1", "NaN"),
        ("--cost fraud=1", "ACTION:STATE=EXPRESSION"),
        ("--truth state --states normal,theft", "'state', row 1"),
        ("--known-state state --states normal,theft", "'fraud'"),
        ("--emission gama", "Did you mean 'gamma'"),
        ("--covariates weekday", "'weekday'"),
        ("--every fortnight", "1W"),
        ("--states 0", "state"),
        ("--date-order mdy", "'13/01/2024' is not a date in the order mdy"),
    ],
)
def test_bad_input_is_refused_before_the_fit(command, file, tmp_path, no_fitting, options, message):
    assert (
        message in command("detect", file, options=f"{CALLS} {options}", out=tmp_path / "out").error
    )
    assert not (tmp_path / "out").exists()


def test_counted_rows_leave_the_users_own_count_alone(command, calls, tmp_path):
    """Each row is an order of two items, and a subscriber makes one for every ten minutes."""
    orders = calls.loc[calls.index.repeat((calls["minutes"] / 10).astype(int))].assign(count=2)
    orders.to_csv(tmp_path / "orders.csv.gz", index=False)
    options = (
        "--entity subscriber --time day --every 1W --absent zero --pooled --states quiet,busy "
        "--emission poisson --draws 20 --chains 1 --seed 1 "
        "--cost pass:busy=count --cost audit:quiet=row_count"
    )
    run = command("detect", tmp_path / "orders.csv.gz", options=options, out=tmp_path)
    decisions = run.table("decisions")
    assert decisions["row_count"].sum() == len(orders)
    items = 2 * decisions["row_count"]
    np.testing.assert_allclose(decisions["expected_cost_pass"], items * decisions["p_busy"])


def modules_loaded_by(*words):
    program = "import sys; from rarecast.cli import main; assert main() == 0; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_and_score_load_nothing_heavy(run, file, tmp_path):
    assert not modules_loaded_by("detect", "--help") & {"numpy", "pandas", "rich"}
    loaded = modules_loaded_by("score", run.out / "fit.nc", file, "--out", tmp_path)
    assert not loaded & {"pymc", "pytensor", "arviz", "arviz_stats", "matplotlib", "dask"}


@pytest.mark.slow
def test_the_demo_prints_commands_that_can_be_typed(command, tmp_path):
    run = command("demo", out=tmp_path / "a demo", report=True)
    typed = [shlex.split(line) for line in run.stdout.splitlines() if line.startswith("$ ")]
    assert run.status == 0
    assert [words[2] for words in typed] == ["watch"] * 5 + ["detect", "rare"]
    assert typed[-1][-1] == str(run.out / "adult")
    assert len(list(run.out.glob("*/report.html"))) >= 2
