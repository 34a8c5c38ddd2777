"""The tracking model on eight labelled panels, beside simple rules and other detectors.

Name cases to run some. `peers` needs river, and `Rscript` with the package surveillance.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import SHARED, show
from rarecast.models.hmm.tracking import defaults
from rarecast.models.hmm.tracking.model import chain_density
from rarecast.models.hmm.tracking.rows import Rows
from rarecast.models.hmm.tracking.specification import Pinned
from rarecast.models.hmm.tracking.tracker import Tracker

sys.path.append(str(SHARED / "tools"))
from panels import DIRECTION, load, rules, score

load = cache(load)
ROLES = {"entity": "entity", "time": "time", "value": "value"}


def tracked(frame: pd.DataFrame, direction: str, **roles: str) -> pd.DataFrame:
    """The beliefs of the default model."""
    sequences = rc.Sequences.from_frame(frame, **ROLES, **roles)
    fit = rc.fit(rc.TrackingHMM(sequences, direction=direction), random_seed=1, progressbar=False)
    return fit.filter(sequences).to_frame().assign(passes=fit.diagnose().ok)


@cache
def unlabelled(name: str) -> pd.DataFrame:
    return tracked(load(name), DIRECTION[name])


@cache
def rule_scores(name: str) -> pd.DataFrame:
    return pd.DataFrame(rules(load(name), DIRECTION[name]))


def by_panel(title: str, columns: dict[str, dict[str, float]], first: str) -> None:
    table = pd.DataFrame(columns)
    table["mean"] = table.mean(axis=1, skipna=False)
    table = table.map(lambda x: "" if np.isnan(x) else f"{x:.3f}")
    show(title, table.rename_axis(first).reset_index())


def accuracy() -> None:
    by_rule = pd.DataFrame(
        {name: rule_scores(name).apply(lambda x, n=name: score(load(n), x)) for name in DIRECTION}
    )
    best, columns, flags = by_rule.mean(axis=1).idxmax(), {}, {}
    for name in DIRECTION:
        belief, label = unlabelled(name), load(name)["label"]
        own, flagged = score(load(name), belief["log_odds"]), belief["p_rare"] > 0.5
        columns[name] = {
            "**rarecast**": own,
            f"the best single rule ({best})": by_rule[name][best],
            "the best rule for each panel": by_rule[name].max(),
            "rarecast less that rule": own - by_rule[name].max(),
        }
        flags[name] = {
            "labelled as events": label.mean(),
            "flagged": flagged.mean(),
            "of those flagged, labelled": label[flagged].mean(),
        }
    by_panel("Average precision without labels", columns, "Ranked by")
    by_panel("Rows flagged", flags, "Share of rows")
    print("Failed diagnoses:", [name for name in DIRECTION if not unlabelled(name)["passes"][0]])


def left_out() -> None:
    """Tune each pinned constant by itself on seven panels, and score the eighth."""
    names, default = list(DIRECTION), Pinned()
    sequences = {name: rc.Sequences.from_frame(load(name), **ROLES) for name in names}
    models = {name: rc.TrackingHMM(sequences[name], direction=DIRECTION[name]) for name in names}

    @cache
    def precision(name: str, pinned: Pinned) -> float:
        model = models[name]
        rows, spec = Rows.of(model.sequences, model.spec), replace(model.spec, pinned=pinned)
        spec = defaults.settle(spec, rows, model.sample, "auto", "auto")
        tracker = Tracker(spec, chain_density(spec, model.sample).mode)
        out = tracker.advance(tracker.starts(len(model.sequences.entities)), rows)
        return score(load(name), out[np.argsort(rows.position), 1])

    def best(constant: str, others: list[str]) -> float:
        values = [getattr(default, constant) * factor for factor in (1, 0.5, 2)]
        tried = {x: replace(default, **{constant: x}) for x in values}
        return max(values, key=lambda x: sum(precision(name, tried[x]) for name in others))

    columns = {}
    for name in names:
        others = [other for other in names if other != name]
        constants = vars(default).keys() - {"clustered"}  # which only transactions use
        tuned = Pinned(**{constant: best(constant, others) for constant in constants})
        columns[name] = {
            "the defaults": precision(name, default),
            "tuned on the other seven": precision(name, tuned),
        }
    by_panel("Each panel left out of the tuning", columns, "Constants")


def verdicts() -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier

    halves = {
        "half of the events": lambda p: p["time"] <= p["time"][p["label"] == 1].median(),
        "half of each entity's rows": lambda p: (
            p.groupby("entity").cumcount() < p.groupby("entity")["time"].transform("size") / 2
        ),
    }
    for title, first_half in halves.items():
        columns = {}
        for name, direction in DIRECTION.items():
            panel = load(name)
            early, label = first_half(panel), panel["label"].astype(int)
            known = panel.assign(verdict=label.map({0: "normal", 1: "rare"}).where(early))
            features, boosted = rule_scores(name), np.zeros(len(panel))
            if label[early].any():
                booster = HistGradientBoostingClassifier(random_state=1)
                boosted = booster.fit(features[early], label[early]).decision_function(features)
            rankings = {
                "**with verdicts**": tracked(known, direction, known_state="verdict")["log_odds"],
                "without": unlabelled(name)["log_odds"],
                "gradient boosting on the rules": boosted,
            }
            # The first half is ranked last and unlabelled, which leaves it out of the score.
            later = panel.assign(label=label.mask(early, 0))
            found = {k: score(later, np.where(early, -np.inf, x)) for k, x in rankings.items()}
            columns[name] = found | {"gain": found["**with verdicts**"] - found["without"]}
        by_panel(f"Verdicts on the first {title}", columns, "Average precision on the rest")


FARRINGTON = """
suppressMessages(library(surveillance))
paths <- commandArgs(TRUE)
panel <- read.csv(paths[1])
panel$score <- 0
for (rows in split(seq_len(nrow(panel)), panel$entity)) {
  series <- sts(observed = panel$value[rows], frequency = 52)
  for (years in 1:5) {
    weeks <- (52 * years + 4):(if (years < 5) 52 * (years + 1) + 3 else length(rows))
    weeks <- weeks[weeks >= 52 * years + 4 & weeks <= length(rows)]
    if (!length(weeks)) next
    found <- suppressWarnings(farringtonFlexible(series, control = list(
      range = weeks, b = years, w = 3, noPeriods = 10, pastWeeksNotIncluded = 26,
      weightsThreshold = 2.58, pThresholdTrend = 1, thresholdMethod = "nbPlugin",
      alpha = 0.01, limit54 = c(0, 4))))
    expected <- found@control$expected
    room <- pmax(upperbound(found) - expected, 0.5)
    panel$score[rows[weeks]] <- (observed(found) - expected) / room
  }
}
write.csv(panel["score"], paths[2], row.names = FALSE)
"""


def farrington(panel: pd.DataFrame) -> pd.Series:
    """The exceedance score, with Noufaily's settings and as many past years as there are."""
    with tempfile.TemporaryDirectory() as folder:
        script, given, scores = (Path(folder, name) for name in ("run.R", "in.csv", "out.csv"))
        script.write_text(FARRINGTON)
        panel.to_csv(given, index=False)
        subprocess.run(["Rscript", script, given, scores], check=True, stdout=sys.stderr)
        return pd.read_csv(scores)["score"].fillna(0)


def river_scores(panel: pd.DataFrame, direction: str) -> np.ndarray:
    """Holt-Winters errors in units of their running spread, which is river's recipe for series."""
    from river import anomaly, time_series

    step, day = panel["time"].diff().median(), pd.Timedelta("1D")
    period, scores = day // step if step < day else 7 if step == day else 0, []
    for _, values in panel.groupby("entity", sort=False, observed=True)["value"]:
        seasonal = {"beta": 0.001, "gamma": 0.1, "seasonality": period} if period else {}
        model = time_series.HoltWinters(alpha=0.05, **seasonal)
        spread = anomaly.GaussianScorer(grace_period=5)
        for seen, value in enumerate(values.ffill().bfill()):
            z = 0.0
            if seen > max(period, 2):
                error, usual = value - model.forecast(1)[0], spread.gaussian
                z = (error - usual.mu) / (usual.sigma + 1e-9) if usual.n_samples >= 5 else 0.0
                spread.learn_one(None, error)
            model.learn_one(value)
            scores.append(abs(z) if direction == "both" else z)
    return np.array(scores)


def peers() -> None:
    columns = {
        name: {
            "**rarecast**": score(load(name), unlabelled(name)["log_odds"]),
            "river": score(load(name), river_scores(load(name), direction)),
        }
        for name, direction in DIRECTION.items()
    }
    by_panel("Beside river", columns, "Average precision")
    rows = []
    for name, every in (("outbreaks", 1), ("deaths", 5)):
        panel = load(name)
        chosen = pd.factorize(panel["entity"])[0] % every == 0
        part = panel[chosen].reset_index(drop=True)
        early = part.groupby("entity", observed=True).cumcount() < 55  # it needs a year's history
        later = part.assign(label=part["label"].astype(int).mask(early, 0))
        rankings = {
            "rarecast": unlabelled(name)["log_odds"][chosen],
            "Farrington": farrington(part),
        }
        found = {k: score(later, np.where(early, -np.inf, x)) for k, x in rankings.items()}
        rows.append({"Panel": name, "Series": part["entity"].nunique(), **found})
    show("Beside Farrington's method", rows)


def as_frame(values: np.ndarray, step: str) -> pd.DataFrame:
    entities, steps = values.shape
    times = np.tile(pd.date_range("2015-01-05", periods=steps, freq=step), entities)
    entity = np.repeat(range(entities), steps)
    return pd.DataFrame({"entity": entity, "time": times, "value": values.ravel()})


def quiet() -> None:
    """Series with a trend and seasons, and no events; then one with a lasting shift."""
    rng, rows = np.random.default_rng(1), []
    for label, step, steps, periods in [
        ("daily, 3 years: week and year", "D", 1096, (7, 365.25)),
        ("daily, 1 year: week", "D", 365, (7,)),
        ("weekly, 10 years: year", "7D", 522, (52.18,)),
        ("hourly, 12 weeks: day and week", "h", 2016, (24, 168)),
    ]:
        t = np.arange(steps)
        mean = rng.lognormal(4, 1, (20, 1)) * (1 + t / steps)
        for period in periods:
            mean = mean * (1 + 0.3 * np.sin(2 * np.pi * (t / period + rng.random((20, 1)))))
        row: dict[str, object] = {"Series, and their seasons": label}
        for noise, values in {
            "Poisson counts": rng.poisson(mean),
            "sparse counts": rng.poisson(mean / 300),
            "gamma amounts": rng.gamma(5, mean / 5),
        }.items():
            row[noise] = f"{(tracked(as_frame(values, step), 'both')['p_rare'] > 0.5).mean():.2%}"
        rows.append(row)
    show("Rows flagged where there are no events", rows)
    rows = []
    for shift in (4, 10, 100):
        values = rng.normal(1000, 1, (20, 800))
        values[0, 400:] += shift
        flags = np.flatnonzero(tracked(as_frame(values, "D"), "both")["p_rare"][400:800] > 0.5) + 1
        rows.append({"Shift in sd": shift, "First row flagged": flags[0], "Last": flags[-1]})
    show("A lasting shift of level", rows)


def speed() -> None:
    rng, rows = np.random.default_rng(1), []
    tracked(as_frame(rng.poisson(9, (3, 50)), "D"), "up")  # compiles, or loads the kernels
    for entities, steps, step in ((10_000, 100, "D"), (100, 10_000, "h")):
        mean = rng.lognormal(3, 1, (entities, 1)) * (1.5 + np.sin(np.arange(steps) * np.pi / 12))
        frame, seconds = as_frame(rng.poisson(mean), step), {}
        for name, work in (("rarecast", tracked), ("the rules", rules)):
            began = time.process_time()
            work(frame, "up")
            seconds[name] = time.process_time() - began
        ratio = seconds["rarecast"] / seconds["the rules"]
        rows.append({"Entities": f"{entities:,}", **seconds, "Ratio": ratio})
    show("CPU seconds to fit and score a million rows", rows)


CASES = {case.__name__: case for case in (accuracy, left_out, verdicts, peers, quiet, speed)}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
