"""The HMM's gradient, filter and checkpoint beside peers, on one core. It needs the `bench` extra.

Name tables to run only those: gradients, filter, checkpoint, agreement, and peers, which is slow
and so runs only if named. A table's contenders take turns, so that a busy spell slows them alike.
"""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import rarecast as rc
from benchmarks import peers
from benchmarks.common import SHARED, show
from benchmarks.peers import Case

ONE_SERIES = Case(entities=1, steps=1_000_000)
CASES = {
    "the paper's model": Case(),
    "3 states": Case(states=3),
    "8 states": Case(states=8),
    "lengths from 10 to 100": Case(ragged=True),
    "own emission (Weibull)": Case(weibull=True),
    "one series of a million rows": ONE_SERIES,
}


def race(case, *calls):
    """Each call's least CPU time in nanoseconds a row, over some seconds of turns."""
    best = np.full(len(calls), np.inf)
    for _ in range(20):
        for i, call in enumerate(calls):
            spent = 0
            while spent < 0.1:
                began = time.process_time()
                call()
                spent += (took := time.process_time() - began)
                best[i] = min(best[i], took)
    return 1e9 * best / np.isfinite(case.values).sum()


def checked_race(case, *calls):
    answers = [np.append(*call()) for call in calls]
    for answer in answers[1:]:
        np.testing.assert_allclose(answer, answers[0], 1e-7, 1e-5)
    return race(case, *calls)


def gradients():
    rows = []

    def add(work, against, case, *calls):
        own, other = checked_race(case, *calls)
        figures = {"ns a row": own, "its ns a row": other, "times as fast": other / own}
        rows.append({"gradient": work, "against": against, **figures})

    for name in ("the paper's model", "own emission (Weibull)", "one series of a million rows"):
        add(name, "PyMC scan", CASES[name], peers.rarecast(CASES[name]), peers.scan(CASES[name]))
    both = (peers.switching_regression(Case(), tool) for tool in (peers.rarecast, peers.scan))
    add("switching regression", "PyMC scan", Case(), *both)
    both = (peers.rarecast(Case(states=3, zero=zero)) for zero in (0.0, 1e-50))
    add("3 states, exact zeros", "1e-50 for each zero", Case(), *both)
    show("HMM gradients", rows)


def all_peers():
    rows = []
    for name, case in CASES.items():
        tools = (peers.rarecast, peers.scan, peers.pymc_extras, peers.dynamax, peers.hmmlearn)
        calls = {tool.__name__: call for tool in tools if (call := tool(case))}
        own, *others = times = checked_race(case, *calls.values())
        figures = dict(zip(calls, times, strict=True))
        rows.append({"ns a row": name, **figures, "times the fastest peer": min(others) / own})
    show("HMM gradients beside every peer", rows)


def sequences_of(case):
    who = np.arange(case.values.size) // case.steps
    frame = pd.DataFrame({"who": who, "x": case.values.ravel()})
    return rc.Sequences.from_frame(frame, entity="who", value="x")


def filters():
    import jax

    rows = []
    for name, case in {"10,100 entities": Case(), "one series": ONE_SERIES}.items():
        chain = {key: getattr(case, key) for key in ("states", "mean", "initial", "transition")}
        fit = rc.HMMFit.from_parameters(emission="exponential", **chain)
        run, x = peers.dynamax_filter(case), jax.numpy.asarray(case.values, "float64")
        compiled = jax.jit(lambda *arguments, run=run: run(*arguments).filtered_probs)
        ours = partial(fit.filter, sequences_of(case))
        theirs = partial(compiled, case.mean, case.transition, x)
        np.testing.assert_allclose(ours().probabilities, theirs().reshape(-1, 2), atol=1e-9)
        own, other = race(case, ours, lambda theirs=theirs: theirs().block_until_ready())
        figures = {"fit.filter": own, "dynamax, compiled": other, "times as fast": other / own}
        rows.append({"ns a row, one draw": name, **figures})
    show("HMM filter", rows)


def checkpoint():
    """A fit with levels to 30 subscribers, which then scores 10,000 entities."""
    calls = pd.read_parquet(SHARED / "data" / "calls.parquet")
    some = calls[calls["subscriber"].isin(calls["subscriber"].unique()[:30])]
    data = rc.Sequences.from_frame(some, entity="subscriber", time="day", value="minutes")
    fit = rc.fit(rc.HMM(data, entity_level=True), random_seed=1, progressbar=False)
    exact, rows = fit.filter(data, draws=10**6).probabilities, []
    copies = [some.assign(subscriber=some["subscriber"].astype(str) + f"-{i}") for i in range(334)]
    for name, draws in {"200 in turn": 200, f"{fit.belief_draws} balanced": None}.items():
        many = fit.sequences(pd.concat(copies[:: 10 if draws else 1]))  # a tenth takes as long
        began = time.process_time()
        saved = fit.filter(many, draws=draws).checkpoint
        seconds = (time.process_time() - began) * 1e6 / len(many)
        with tempfile.TemporaryDirectory() as folder:
            saved.save(path := Path(folder, "checkpoint.nc"))
            size = path.stat().st_size / len(saved.entities) / 1000
        error = float(np.sqrt(((fit.filter(data, draws=draws).probabilities - exact) ** 2).mean()))
        figures = {"kB an entity": size, "CPU s a million rows": seconds, "RMS error of p": error}
        rows.append({"draws": name, "levels": fit.spec.level_points, **figures})
    show("HMM checkpoint with entity levels", rows)


def agreement():
    """depmixS4's answers on its own reaction times, at its parameters."""
    frame = pd.read_csv(SHARED / "data" / "speed.csv")
    frame["trial"] = frame.groupby("series").cumcount()
    # depmixS4's covariate governs the move out of its row, and rarecast's the move into it.
    frame["payoff"] = ((frame["Pacc"] - frame["Pacc"].mean()) / frame["Pacc"].std()).shift(
        fill_value=0
    )
    rows = []
    for name in ("missing", "multi_cov"):
        theirs = json.loads((SHARED / "reference" / f"speed2_{name}_depmixS4.json").read_text())
        p, data, value = np.array(theirs["pars"]), frame, ["rt", "corr"]
        if name == "missing":
            data, value = frame.assign(rt=frame["rt"].mask(frame.index % 10 == 4)), "rt"
            given = {"emission": "normal", "transition": p[2:6].reshape(2, 2)}
            given |= {"mean": p[6::2], "sd": p[7::2]}
        else:
            given = {"emission": {"rt": "normal", "corr": "categorical"}}
            given |= {"transition": expit(p[[3, 7], None] * [-1, 1])}
            given |= {"transition_slope": {"payoff": [p[5], -p[9]]}}
            given |= {"mean_rt": p[10::4], "sd_rt": p[11::4]}
            given |= {"probabilities_corr": {"inc": p[12::4], "cor": p[13::4]}}
        fit = rc.HMMFit.from_parameters(states=2, initial=p[:2], **given)
        data = rc.Sequences.from_frame(data, entity="series", time="trial", value=value)
        errors = {"log-likelihood": abs(fit.log_likelihood(data) - theirs["loglik"])}
        for kind, belief in {"filtered": fit.filter, "smoothed": fit.smooth}.items():
            errors[kind] = float(abs(belief(data).probabilities - np.array(theirs[kind])).max())
        assert max(errors.values()) < 1e-8, errors
        model = "missing values" if name == "missing" else "two responses, a covariate on the moves"
        rows.append({"largest difference from depmixS4": model, **errors})
    show("HMM agreement", rows)


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    tables = {"gradients": gradients, "filter": filters, "checkpoint": checkpoint}
    tables |= {"agreement": agreement}
    for name in sys.argv[1:] or tables:
        (tables | {"peers": all_peers})[name]()


if __name__ == "__main__":
    main()
