"""Hamilton's model of GNP, sampled to convergence by default and as a PyMC user would write it.

The model in `scan` has the same priors, and the same density, which is checked. Its recursion is
scaled and uses the structure of the 32 states, which is the quickest that `scan` allows.
"""

import json
import time
from itertools import product

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

import rarecast as rc
from benchmarks.common import ROOT, show
from rarecast.inference.diagnostics.mixing import mixing, scalars
from rarecast.models.hmm.declaration import declare_parameters

LAGS = 4
REFERENCE = json.loads((ROOT / "tests/reference/markov_switching.json").read_text())
GROWTH = np.array(REFERENCE["gnp"]["values"])


def in_scan(model: rc.HMM) -> pm.Model:
    history = np.array([*product([0, 1], repeat=LAGS + 1)])  # now, a quarter ago, and so on
    recent = np.lib.stride_tricks.sliding_window_view(GROWTH, LAGS + 1)[:, ::-1]
    with declare_parameters(model.spec, model.priors) as graph:
        weights = pt.concatenate([[1.0], -graph["ar"]])
        error = (recent @ weights)[:, None] - graph["mean"][history] @ weights
        density = pt.exp(pm.logp(pm.Normal.dist(0, graph["sd"]), error))
        moves = graph["transition"][history[:, 1:], history[:, :-1]]

        def step(emitted, predicted, move):
            joint = predicted * emitted
            scale = joint.sum()
            kept = (joint[::2] + joint[1::2]) / scale  # the oldest state is summed out
            return pt.concatenate([kept, kept]) * move, scale

        start = graph["initial"][history[:, -1]] * moves.prod(axis=1)
        _, scales = pytensor.scan(
            step, [density], [start, None], [moves[:, 0]], return_updates=False
        )
        pm.Potential("growth", pt.log(scales).sum())
    return graph


def row(name: str, compiling: float, sampling: float, posterior) -> dict[str, object]:
    table = mixing(*scalars(posterior.to_dataset()[["mean", "sd", "ar", "transition"]]))
    return {
        "Model": name,
        "Compiling, CPU s": compiling,
        "Sampling, CPU s": sampling,
        "Largest R-hat": f"{table['r_hat'].max():.3f}",
        "Least bulk ESS": round(table["ess_bulk"].min()),
    }


def main() -> None:
    quarters = rc.Sequences.from_frame(pd.DataFrame({"growth": GROWTH}), value="growth")
    model = rc.HMM(quarters, states=2, emission="normal", ar=LAGS, ar_form="mean", shared="sd")
    began = time.process_time()
    fit = rc.fit(model, random_seed=1, progressbar=False)
    name = f"`rc.fit` ({fit.method}), compiling included"
    rows = [row(name, np.nan, time.process_time() - began, fit.idata["posterior"])]

    graph, point = in_scan(model), model.pymc_model.initial_point()
    densities = [one.compile_logp(mode="FAST_COMPILE")(point) for one in (graph, model.pymc_model)]
    np.testing.assert_allclose(*densities, rtol=1e-10)
    began = time.process_time()
    compiled = nutpie.compile_pymc_model(graph)
    compiling = time.process_time() - began
    trace = nutpie.sample(compiled, draws=1000, tune=500, chains=4, seed=1, progress_bar=False)
    sampling = time.process_time() - began - compiling
    rows.append(row("`scan`, by nutpie", compiling, sampling, trace["posterior"]))
    rows[0]["Share of scan's sampling"] = rows[0]["Sampling, CPU s"] / sampling
    rows[0]["Share of scan's whole time"] = rows[0]["Sampling, CPU s"] / (sampling + compiling)
    show("Hamilton's model, 4 chains of 1,000 draws", rows)


if __name__ == "__main__":
    main()
