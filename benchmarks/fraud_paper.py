"""The simulated experiment of Hollmén, Skubacz and Taniguchi, and the same with learning.

"Input dependent misclassification costs for cost-sensitive classifiers", section 3.
docs/papers.md says how the paper was read.
"""

import argparse

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import SHARED, show

STATES = ["normal", "fraud"]
MEANS = [3.2, 10.6]
TRUE_PRIOR = 0.01
COSTS = rc.Costs({"pass": {"fraud": "minutes"}, "flag": {"normal": "1 + 0.001 * minutes"}})
RULES = {"equal costs": "neutral", "fixed costs": "fixed", "decisions": "input"}


def simulate(random_seed, *, honest=10_000, fraudulent=100, days=100):
    """Daily minutes of subscribers who are honest throughout, or fraudulent throughout."""
    subscriber, day = np.divmod(np.arange((honest + fraudulent) * days), days)
    fraud = subscriber >= honest
    minutes = np.random.default_rng(random_seed).exponential(np.where(fraud, *MEANS[::-1]))
    frame = pd.DataFrame({"subscriber": subscriber, "day": day, "minutes": minutes, "fraud": fraud})
    return rc.Sequences.from_frame(frame, entity="subscriber", time="day", value="minutes")


def paper_model():
    """The parameters of the paper's appendix."""
    return rc.HMMFit.from_parameters(
        states=STATES,
        emission="exponential",
        mean=MEANS,
        transition=[[0.97, 0.03], [0.2, 0.8]],
        initial=[1, 0],
    )


def learned_model(calls, random_seed):
    """The same model, its parameters learned from the minutes alone."""
    model = rc.HMM(calls, states=STATES, emission="exponential", entity_level=False)
    return rc.fit(model, random_seed=random_seed, progressbar=False)


def evaluation(fit, calls):
    return rc.evaluate(rc.decide(fit.filter(calls), COSTS), truth="fraud", revenue="minutes")


def by_rule(table):
    """The profits of the paper's three rules, out of a table of baselines or a sweep."""
    named = table.assign(rule=table["rule"].map(RULES)).dropna(subset="rule")
    return named.filter(["prior", "rule", "profit"]).reset_index(drop=True)


def profit_by_prior(calls):
    """The paper's figure 2: `profit` for each assumed `prior` and `rule`."""
    return by_rule(evaluation(paper_model(), calls).sweep())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--learned-seeds", type=int, default=3)
    options = parser.parse_args()

    runs = pd.concat(profit_by_prior(simulate(seed)) for seed in range(options.seeds))
    profit = runs.groupby(["prior", "rule"])["profit"].mean()
    table = profit.unstack()[list(RULES.values())].round(3)
    path = SHARED / "reference/profit_by_prior.csv"
    if path.exists():
        reference = pd.read_csv(path, index_col=["prior", "rule"])
        distance = (profit - reference["mean"]).abs() / reference["sd"]
        table["furthest from the reference, in its sds"] = distance.groupby("prior").max().round(2)
    show(f"Profit by assumed prior, mean of {options.seeds} seeds", table.reset_index())

    rows = []
    for seed in range(options.learned_seeds):
        calls = simulate(seed)
        fit = learned_model(calls, seed)
        learned = by_rule(evaluation(fit, calls).baselines).set_index("rule")["profit"]
        rows.append({"seed": seed, **learned.round(4), "diagnosis ok": fit.diagnose().ok})
    show("Profit with learned parameters", rows)


if __name__ == "__main__":
    main()
