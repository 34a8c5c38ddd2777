"""What monitoring saves and finds at its default settings, beside simple rules.

Name cases to run some.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import SHARED, show
from rarecast.decisions.actions.evaluation.curves import ranking
from rarecast.models.hmm.simulation import walk

DATA = SHARED / "data"
CALLS = (
    "--entity subscriber --time day --value minutes "
    "--cost pass:fraud=minutes --cost 'flag:normal=20 + 0.001 * minutes'"
)
COSTS = rc.Costs.parse(["pass:fraud=minutes", "flag:normal=20 + 0.001 * minutes"])


def detect(file: Path, options: str, out: Path) -> dict:
    """The command's summary."""
    words = ["detect", str(file), *shlex.split(options), "--seed", "1", "--out", str(out)]
    ran = subprocess.run([sys.executable, "-m", "rarecast", *words], stdout=sys.stderr)
    if ran.returncode not in (0, 3):
        raise SystemExit(f"rarecast {shlex.join(words)} failed")
    return json.loads((out / "summary.json").read_text())


def diagnosis(summary: dict) -> str:
    return "passes" if summary["diagnostics"]["ok"] else "fails"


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


def savings(fit: rc.HMMFit | rc.TrackingFit, frame: pd.DataFrame) -> float:
    return rc.evaluate(rc.decide(fit.filter(fit.sequences(frame)), COSTS), truth="state").savings


def calls(out: Path) -> None:
    rows, fresh = [], [new_subscribers(seed) for seed in range(5)]
    for file, options in [
        ("calls", "--baseline auto"),
        ("calls_uneven_idle", "--baseline auto"),
        ("calls", "--covariates weekend"),
        ("calls", "--baseline tracking"),
    ]:
        summary = detect(DATA / f"{file}.parquet", f"{CALLS} {options} --truth state", out)
        evaluation, fit = summary["evaluation"], rc.load(out / "fit.nc")
        rules = ("equal costs", "threshold", "relative threshold")
        rows.append(
            {
                "Run": f"{file} `{options}`",
                "Baseline": "tracking" if isinstance(fit, rc.TrackingFit) else "fixed",
                "**Savings**": evaluation["savings"],
                "On new subscribers": np.mean([savings(fit, frame) for frame in fresh]),
                **{rule.capitalize(): evaluation["baselines"][rule]["savings"] for rule in rules},
                "AUC": evaluation["auc"],
                "Diagnosis": diagnosis(summary),
            }
        )
    show("Simulated subscribers, fitted without labels", rows)


def no_fraud(out: Path) -> None:
    rows = []
    for options in ("--baseline fixed", "--prevalence 0.01 --duration 5", "--baseline tracking"):
        summary = detect(DATA / "calls_no_fraud.parquet", f"{CALLS} {options}", out)
        flagged = f"{summary['interventions'] / summary['rows']:.3%}"
        rows.append(
            {"Options": f"`{options}`", "Flagged": flagged, "Diagnosis": diagnosis(summary)}
        )
    show("Subscribers among whom there is no fraud", rows)


def transactions(out: Path) -> None:
    """Real amounts, 2% of which are multiplied at random, and simulated compromised cards."""
    rng = np.random.default_rng(1)
    bought = pd.read_csv(DATA / "cdnow.csv.gz")
    shipped = pd.read_csv(DATA / "shipments_raw.csv.gz", encoding="latin1").rename(
        columns=str.lower
    )
    card = np.sort(rng.integers(300, size=30_000))
    spell = np.convolve(rng.random(len(card)) < 0.002, np.ones(10))[: len(card)] > 0
    sets = {
        "CDNOW purchases": (bought["customer_id"], bought["dollar_value"], None),
        "prices of shipped goods": (shipped["item description"], shipped["pack price"], None),
        "simulated cards": (card, rng.lognormal(rng.normal(3, 0.7, 300)[card], 0.7), spell),
    }
    rows = []
    for name, (entity, amount, spells) in sets.items():
        event = rng.random(len(entity)) < (0.02 if spells is None else 0.5 * spells)
        amount = amount * np.where(event, rng.lognormal(1.8, 0.5, len(entity)), 1)
        frame = pd.DataFrame({"entity": entity, "at": range(len(entity)), "amount": amount})
        sequences = rc.Sequences.from_frame(
            frame, entity="entity", time="at", value="amount", every="row"
        )
        fit = rc.fit(rc.TrackingHMM(sequences), random_seed=1, progressbar=False)
        logs = np.log(frame["amount"] + 0.01)
        medians = logs.groupby(entity).expanding().median().droplevel(0).sort_index()
        scores = {
            "**rarecast**": fit.filter(sequences).to_frame()["log_odds"],
            "Running median of logs": (logs - medians.groupby(entity).shift()).fillna(0),
        }
        found = {k: ranking(np.asarray(x), event).average_precision for k, x in scores.items()}
        rows.append(
            {"Amounts": name, "Rows an entity": logs.groupby(entity).size().mean(), **found}
        )
    show("Transactions with planted events", rows)


def ranked(scores: dict[str, pd.Series], event: pd.Series) -> list[dict[str, object]]:
    found = {rule: ranking(np.asarray(s, float), event.to_numpy()) for rule, s in scores.items()}
    return [
        {"Ranked by": rule, "AUC": r.auc, "Average precision": r.average_precision}
        for rule, r in found.items()
    ]


def cdnow(out: Path) -> None:
    """Fit to the first 39 weeks, and rank customers by whether they buy in the other 39."""
    purchases = pd.read_csv(DATA / "cdnow.csv.gz")
    early, file = purchases[purchases["date"] < 19970929], out / "early.csv"
    early.to_csv(file, index=False)
    options = "--entity customer_id --time date --every 1W --absent zero --states lapsed,active"
    summary = detect(file, options, out)
    weeks = pd.read_csv(out / "decisions.csv")
    latest = weeks.groupby("customer_id")["p_active"].last()
    bought = early.groupby("customer_id")["date"]
    later = latest.index.to_series().isin(purchases["customer_id"].drop(early.index))
    scores = {"P(active)": latest, "recency": bought.max(), "frequency": bought.size()}
    scores["usual level"] = weeks.groupby("customer_id")["usual_level"].last()
    show("Which customers buy again", ranked(scores, later))
    print(f"{later.mean():.1%} of {len(later):,} do. The diagnosis {diagnosis(summary)}.")


def earthquakes(out: Path) -> None:
    series = rc.Sequences.from_frame(rc.read(DATA / "earthquakes.csv"), time="year", value="count")
    model = rc.HMM(series, states=3, emission="poisson")
    fits = [rc.fit(model, random_seed=seed, progressbar=False) for seed in range(20)]
    means = pd.DataFrame(
        [fit.idata["posterior"]["mean"].mean(["chain", "draw"]).data for fit in fits]
    )
    passed = sum(fit.diagnose().ok for fit in fits)
    ranges = {f"State {k + 1}": f"{x.min():.1f} to {x.max():.1f}" for k, x in means.items()}
    show("Earthquakes from 20 seeds", [{"Pass the diagnosis": passed, **ranges}])


CASES = {case.__name__: case for case in (calls, no_fraud, transactions, cdnow, earthquakes)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            CASES[name](Path(folder))
