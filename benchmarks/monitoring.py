"""What monitoring saves and finds at its default settings, beside simple rules.

Name cases to run some. The commands are timed by the wall clock, so run nothing beside them.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import SHARED, show
from rarecast.decisions.actions.curves import ranking
from rarecast.models.hmm.simulation import walk

DATA = SHARED / "data"
CALLS = (
    "--entity subscriber --time day --value minutes --seed 1 "
    "--cost pass:fraud=minutes --cost 'flag:normal=20 + 0.001 * minutes'"
)
COSTS = rc.Costs.parse(["pass:fraud=minutes", "flag:normal=20 + 0.001 * minutes"])


def detect(file: Path, options: str, out: Path) -> tuple[dict, dict[str, object]]:
    """The command's summary, and what it cost."""
    words = ["detect", str(file), *shlex.split(options), "--out", str(out)]
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "rarecast", *words], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise SystemExit(f"rarecast {shlex.join(words)} failed")
    summary = json.loads((out / "summary.json").read_text())
    return summary, {
        "diagnosis": "passes" if summary["diagnostics"]["ok"] else "fails",
        "wall s": round(time.perf_counter() - began),
        "CPU s": round(usage.ru_utime + usage.ru_stime),
        "peak GB": round(usage.ru_maxrss / 1e6, 2),
    }


def new_subscribers(seed: int) -> pd.DataFrame:
    """Other people on the days of calls.parquet, under the law that its labels show."""
    days = pd.read_parquet(DATA / "calls.parquet").sort_values(["subscriber", "day"])
    rng, who = np.random.default_rng(seed), pd.factorize(days["subscriber"])[0]
    begins = np.where(days["subscriber"].duplicated(), 0, -1)
    transition = np.array([[[0.998, 0.002], [0.2, 0.8]]])
    fraud = walk(np.array([0.99, 0.01]), transition, begins, rng.random(len(days))) == 1
    level = rng.lognormal(2.3, 1, who.max() + 1)[who]
    mean = level * np.where(days["weekend"], 0.6, 1) * np.where(fraud, 4, 1)
    active = fraud | (rng.random(len(days)) > 0.3)
    minutes = rng.gamma(2, mean / 2) * active
    return days.assign(minutes=minutes, state=np.where(fraud, "fraud", "normal"))


def savings(fit: rc.HMMFit, frame: pd.DataFrame) -> float:
    return rc.evaluate(rc.decide(fit.filter(fit.sequences(frame)), COSTS), truth="state").savings


def calls(out: Path) -> None:
    rows, fresh = [], [new_subscribers(seed) for seed in range(5)]
    for file, options in [
        ("calls", ""),
        ("calls_uneven_idle", ""),
        ("calls", "--covariates weekend"),
    ]:
        summary, cost = detect(DATA / f"{file}.parquet", f"{CALLS} {options} --truth state", out)
        evaluation, fit = summary["evaluation"], rc.load(out / "fit.nc")
        others = [savings(fit, frame) for frame in fresh]
        rules = ("equal costs", "fixed costs", "threshold", "relative threshold")
        rows.append(
            {
                "run": f"{file} {options}".strip(),
                "savings": evaluation["savings"],
                "on new subscribers": np.mean(others),
                "their sd": np.std(others, ddof=1),
                **{rule: evaluation["baselines"][rule]["savings"] for rule in rules},
                **{name: evaluation[name] for name in ("auc", "calibration_error")},
                **cost,
            }
        )
    show("Simulated subscribers, fitted without labels", rows)


def no_fraud(out: Path) -> None:
    rows = []
    for options in ("", "--prevalence 0.01 --duration 5"):
        summary, cost = detect(DATA / "calls_no_fraud.parquet", f"{CALLS} {options}", out)
        flagged = summary["interventions"] / summary["rows"]
        problems = " ".join(summary["diagnostics"]["problems"])
        rows.append({"options": options, "flagged": f"{flagged:.3%}", **cost, "problems": problems})
    show("Subscribers among whom there is no fraud", rows)


def ranked(scores: dict[str, pd.Series], event: pd.Series) -> list[dict[str, object]]:
    found = {rule: ranking(np.asarray(s, float), event.to_numpy()) for rule, s in scores.items()}
    return [
        {"ranked by": rule, "AUC": r.auc, "average precision": r.average_precision}
        for rule, r in found.items()
    ]


def tweets(out: Path) -> None:
    options = "--entity entity --time timestamp --value value --every 1h --aggregate sum"
    file = DATA / "nab_tweets.csv.gz"
    _, cost = detect(file, f"{options} --states normal,burst --seed 1", out)
    hours = pd.read_csv(out / "decisions.csv", parse_dates=["timestamp"])
    labels = pd.read_csv(file, parse_dates=["timestamp"])
    labels = labels.groupby(["entity", labels["timestamp"].dt.floor("h")])["anomaly"].max()
    event = hours.join(labels, on=["entity", "timestamp"])["anomaly"] == 1
    past = hours.groupby("entity")["value"].transform(lambda x: x.expanding().mean().shift())
    scores = {
        "P(burst)": hours["p_burst"],
        "the count": hours["value"],
        "the count over its series' earlier mean": (hours["value"] / (past + 1)).fillna(0),
    }
    show(
        f"Tweets by hour: {event.mean():.1%} of {len(event):,} are labelled", ranked(scores, event)
    )
    show("Its run", [{"flagged": f"{(hours['action'] == 'burst').mean():.1%}", **cost}])


def cdnow(out: Path) -> None:
    """Fit to the first 39 weeks, and rank customers by whether they buy in the other 39."""
    purchases = pd.read_csv(DATA / "cdnow.csv.gz")
    early, file = purchases[purchases["date"] < 19970929], out / "early.csv"
    early.to_csv(file, index=False)
    options = "--entity customer_id --time date --every 1W --absent zero --states lapsed,active"
    _, cost = detect(file, f"{options} --seed 1", out)
    weeks = pd.read_csv(out / "decisions.csv")
    latest = weeks.groupby("customer_id")["p_active"].last()
    bought = early.groupby("customer_id")["date"]
    later = latest.index.to_series().isin(purchases["customer_id"].drop(early.index))
    scores = {"P(active)": latest, "recency": bought.max(), "frequency": bought.size()}
    scores["usual level"] = weeks.groupby("customer_id")["usual_level"].last()
    show(f"CDNOW: {later.mean():.1%} of {len(later):,} customers buy again", ranked(scores, later))
    show("Its run", [{"rows": f"{len(weeks):,}", **cost}])


def earthquakes(out: Path) -> None:
    series = rc.Sequences.from_frame(rc.read(DATA / "earthquakes.csv"), time="year", value="count")
    model = rc.HMM(series, states=3, emission="poisson")
    fits = [rc.fit(model, random_seed=seed, progressbar=False) for seed in range(20)]
    means = pd.DataFrame(
        [fit.idata["posterior"]["mean"].mean(["chain", "draw"]).data for fit in fits]
    )
    passed = sum(fit.diagnose().ok for fit in fits)
    show(f"Earthquakes from 20 seeds; {passed} pass", means.agg(["min", "max"]).reset_index())


CASES = {case.__name__: case for case in (calls, no_fraud, tweets, cdnow, earthquakes)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            CASES[name](Path(folder))
