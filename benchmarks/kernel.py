"""The HMM's log-density and gradient beside its peers, on one core. It needs the `bench` extra.

Each measurement has a process of its own, so that its memory is its own. Name cases to run some.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.common import best_seconds, peak_gigabytes, show
from benchmarks.peers import Case

CASES = {
    "2 states": Case(),
    "3 states": Case(states=3),
    "4 states": Case(states=4),
    "8 states": Case(states=8),
    "ragged": Case(ragged=True),
    "own emission": Case(weibull=True),
    "one series": Case(entities=1, steps=1_000_000),
}
TOOLS = (peers.rarecast, peers.scan, peers.pymc_extras, peers.dynamax, peers.hmmlearn)


def apart(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measure(tool, case):
    rows, began = np.isfinite(case.values).sum(), time.process_time()
    call = tool(case)
    if call is None:
        return None
    answer = np.append(*call())
    first, first_call = time.process_time() - began, time.process_time()
    call()
    once = time.process_time() - first_call
    warm = min(
        once, best_seconds(call, 30) if once < 0.1 else best_seconds(call, 2) if once < 2 else once
    )
    return answer, {
        "ns a row": 1e9 * warm / rows,
        "first call, s": first,
        "peak GB": peak_gigabytes(),
    }


def gradients(name):
    results = {tool.__name__: apart(measure, tool, CASES[name]) for tool in TOOLS}
    results = {tool: result for tool, result in results.items() if result}
    for tool, (answer, _) in results.items():
        np.testing.assert_allclose(answer, results["rarecast"][0], 1e-7, 1e-5, err_msg=tool)
    table = pd.DataFrame([{"tool": tool, **figures} for tool, (_, figures) in results.items()])
    show(name, table.assign(**{"times slower": table["ns a row"] / table["ns a row"][0]}))


def filters():
    import jax

    import rarecast as rc
    from rarecast.inference.hmm.filtering.passes import filter_pass

    case = Case()
    frame = pd.DataFrame(
        {"who": np.arange(case.values.size) // case.steps, "x": case.values.ravel()}
    )
    sequences = rc.Sequences.from_frame(frame, entity="who", value="x")
    chain = {name: getattr(case, name) for name in ("states", "mean", "initial", "transition")}
    fit = rc.HMMFit.from_parameters(emission="exponential", **chain)
    evidence, (draw,) = fit.likelihood(sequences), fit._draws(1)
    run, x = peers.dynamax_filter(case), jax.numpy.asarray(case.values, "float64")
    theirs = jax.jit(lambda *arguments: run(*arguments).filtered_probs)
    expected = theirs(case.mean, case.transition, x).reshape(-1, 2)
    np.testing.assert_allclose(fit.filter(sequences).probabilities, expected, atol=1e-10)

    exponent, out = -case.values[:100].copy(), np.empty((100, case.steps))
    seconds = {
        "rarecast, each draw": best_seconds(lambda: filter_pass(evidence.arrays(draw)), 30),
        "rarecast, with checking and packing the rows": best_seconds(lambda: fit.filter(sequences)),
        "dynamax": best_seconds(lambda: theirs(case.mean, case.transition, x).block_until_ready()),
        "floor: NumPy's exp in cache": best_seconds(
            lambda: [np.exp(exponent, out) for _ in range(101)]
        ),
    }
    show(
        "filter", [{"work": k, "ns a row": 1e9 * v / case.values.size} for k, v in seconds.items()]
    )


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name in sys.argv[1:] or [*CASES, "filter"]:
        if name == "filter":
            apart(filters)
        else:
            gradients(name)


if __name__ == "__main__":
    main()
