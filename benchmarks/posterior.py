"""A whole fit: its effective draws a second beside `scan`, and its growth with the rows.

A full run of `scan` would take hours, so it is estimated. It samples the same density as the kernel
does, so NUTS needs as many gradients for an effective draw. A short run gives the cost of each.
"""

import sys
import time

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import rarecast as rc
from benchmarks.common import show
from benchmarks.peers import Case, scan_log_likelihood
from rarecast.models.hmm.declaration import declare_parameters

PARAMETERS = ["mean", "transition", "initial"]


def model_of(case: Case) -> rc.HMM:
    who = np.arange(case.values.size) // case.steps
    frame = pd.DataFrame({"who": who, "x": case.values.ravel()})
    sequences = rc.Sequences.from_frame(frame, entity="who", value="x")
    return rc.HMM(sequences, states=case.states, emission="exponential", entity_level=False)


def least_ess(idata) -> float:
    ess = az.ess(idata, var_names=PARAMETERS, method="bulk")
    return min(float(ess[name].min()) for name in PARAMETERS)


def default_fit(case: Case) -> tuple[rc.HMMFit, float, float]:
    """The fit, and its CPU and wall seconds from the frame on."""
    cpu, wall = time.process_time(), time.perf_counter()
    fit = rc.fit(model_of(case), random_seed=1, progressbar=False)
    return fit, time.process_time() - cpu, time.perf_counter() - wall


def nuts(declared: pm.Model, start: dict, **lengths: int):
    """The trace, and the CPU seconds of one gradient."""
    compiled = nutpie.compile_pymc_model(declared, initial_points=start, jitter_rvs=set())
    began = time.process_time()
    trace = nutpie.sample(compiled, chains=2, seed=1, progress_bar=False, **lengths)
    seconds = time.process_time() - began
    groups = ("warmup_sample_stats", "sample_stats")
    return trace, seconds / sum(int(trace[group]["n_steps"].sum()) for group in groups)


def efficiency() -> None:
    case = Case()
    fit, seconds, _ = default_fit(case)
    model, posterior = fit.model, fit.idata["posterior"]
    with declare_parameters(model.spec, model.priors) as scanned:
        chain = {name: scanned[name] for name in PARAMETERS}
        pm.Potential("x", scan_log_likelihood(case, **chain))
    start = {name: posterior[name].mean(["chain", "draw"]).data for name in model.priors}

    trace, kernel_gradient = nuts(model.pymc_model, start, tune=300, draws=400)
    _, scan_gradient = nuts(scanned, start, tune=10, draws=10, maxdepth=3)
    point = model.pymc_model.initial_point()
    densities = [declared.compile_logp()(point) for declared in (model.pymc_model, scanned)]
    np.testing.assert_allclose(*densities, rtol=1e-10)

    per_gradient = least_ess(trace) / int(trace["sample_stats"]["n_steps"].sum())
    rates = {
        f"the default ({fit.method}), search and tuning included": least_ess(fit.idata) / seconds,
        "NUTS on the kernel, after warm-up": per_gradient / kernel_gradient,
        "NUTS on scan, after warm-up": per_gradient / scan_gradient,
    }
    least = per_gradient / scan_gradient
    show(
        f"Least bulk ESS at the paper's size; NUTS takes {1 / per_gradient:.0f} gradients for one",
        [{"sampler": k, "ESS a CPU second": v, "times scan": v / least} for k, v in rates.items()],
    )


def growth() -> None:
    rows = []
    for entities in (1_010, 10_100, 101_000):
        case = Case(entities=entities)
        size = case.values.size
        fit, cpu, wall = default_fit(case)
        began = time.process_time()
        rc.decide(fit.filter(fit.model.sequences, draws=20)).to_frame()
        rows.append(
            {
                "rows": f"{size:,}",
                "fit, CPU s": cpu,
                "fit, wall s": wall,
                "least bulk ESS": round(least_ess(fit.idata)),
                "filter and decide, CPU s": time.process_time() - began,
            }
        )
    show("Ten times the rows", rows)


if __name__ == "__main__":
    default_fit(Case(entities=100))  # loads the kernels
    for name in sys.argv[1:] or ["efficiency", "growth"]:
        {"efficiency": efficiency, "growth": growth}[name]()
