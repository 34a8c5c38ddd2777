"""A small fit of every kind that a release could save, and the numbers that each one scores.

It uses public names only, so that it runs on the release itself. With that release installed,
`python -m tests.compatibility.variety v1` saved the fits in v1/variety, which never change.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import rarecast as rc

FEW = {"draws": 4, "tune": 30, "chains": 2, "random_seed": 1, "progressbar": False}
AMOUNTS = ["exponential", "gamma", "lognormal"]

# The arguments of `Sequences.from_frame`, and those of `HMM`.
HMMS = {
    **{name: ({"value": "amount"}, {"emission": name}) for name in AMOUNTS},
    **{
        f"hurdle_{name}": ({"value": "minutes"}, {"emission": f"hurdle_{name}"}) for name in AMOUNTS
    },
    "normal": ({"value": "change"}, {"emission": "normal", "states": 3, "order": "decreasing"}),
    "student_t": ({"value": "change"}, {"emission": "student_t", "shared": ["sd"]}),
    "poisson": ({"value": "calls", "exposure": "hours"}, {"emission": "poisson"}),
    "negative_binomial": ({"value": "calls"}, {"emission": "negative_binomial"}),
    "binomial": ({"value": "answered", "trials": "tries"}, {"emission": "binomial"}),
    "categorical": ({"value": "channel"}, {"emission": "categorical"}),
    "two_columns": ({"value": ["calls", "amount"]}, {}),
    "levels": ({"value": "calls"}, {"entity_level": True, "prevalence": 0.1, "duration": 3}),
    "covariates": ({"value": "amount"}, {"covariates": ["hours", "channel", "weekend"]}),
    "transitions": ({"value": "calls"}, {"transition_covariates": ["hours", "channel"]}),
    "known_states": ({"value": "calls", "known_state": "verdict", "known_at": "came"}, {}),
    "weekly_sums": ({"value": "calls", "every": "1W", "aggregate": "sum", "absent": "zero"}, {}),
}
GIVEN = {
    "states": ["normal", "rare"],
    "emission": "poisson",
    "mean": [3, 12],
    "transition": [[0.9, 0.1], [0.3, 0.7]],
    "initial": [1, 0],
    "level_sd": 0.3,
    "slope": {"hours": 0.1},
}

AGES = {"bins": {"age": [30, 45, 60]}, "ordinal": "age"}
IMPOSSIBLE = {"structural_zeros": {"sex": "Male", "relationship": "Wife"}}
# The arguments of `Table.from_frame`, and the model of that table.
TABLES = {
    "dirichlet": (AGES | IMPOSSIBLE, rc.Dirichlet),
    "dirichlet_weights": (AGES | {"weight": "weight"}, rc.Dirichlet),
    "loglinear_clumps": (AGES, lambda table: rc.LogLinear(table, clumps=True)),
    "loglinear_learned": (AGES | IMPOSSIBLE, lambda table: rc.LogLinear(table, clumps=False)),
    "loglinear_paper": (
        AGES,
        lambda table: rc.LogLinear(table, [("sex", "relationship"), "age"], prior="lidstone"),
    ),
    "network_clumps": (AGES, lambda table: rc.Network(table, clumps=True)),
    "network_plain": ({"ordinal": "age"}, lambda table: rc.Network(table, clumps=False)),
    "stack_weights": (AGES | {"weight": "weight"}, rc.Stack),
}


def subscribers():
    """Four weeks to fit, at the end of which a verdict is awaited, and a week to score."""
    rng = np.random.default_rng(1)
    subscriber, day = np.divmod(np.arange(4 * 35), 35)
    rare = (day >= 7 * subscriber + 4) & (day < 7 * subscriber + 11)
    amount = rng.gamma(3, np.where(rare, 9, 1)).round(2) + 0.01
    frame = pd.DataFrame(
        {
            "subscriber": [f"{number:03}" for number in subscriber],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "amount": amount,
            "minutes": amount * (rng.random(len(day)) > 0.2),
            "change": rng.normal(np.where(rare, 4, 0)).round(2),
            "calls": rng.poisson(np.where(rare, 12, 3)),
            "hours": rng.integers(1, 4, len(day)) / 2,
            "tries": 10,
            "answered": rng.binomial(10, np.where(rare, 0.8, 0.2)),
            "channel": np.where(rng.random(len(day)) < 0.2 + 0.6 * rare, "abroad", "home"),
            "verdict": np.where((day % 9 == 0) & (day > 0), np.where(rare, "rare", "normal"), None),
        }
    )
    frame["came"] = (frame["day"] + pd.Timedelta(days=2)).where(frame["verdict"].notna())
    return frame[day < 28], frame[day >= 28]


def people():
    frame = rc.datasets.adult()[["sex", "relationship", "age"]][:200]
    return frame.assign(weight=np.where(frame["sex"] == "Male", 20.0, 8.0))


def sequences(fit, frame):
    if fit.method == "given":
        return rc.Sequences.from_frame(frame, entity="subscriber", time="day", value="calls")
    return fit.sequences(frame)


def scores(path):
    """What the saved fit says, by the quantity's name."""
    fit = rc.load(path)
    if isinstance(fit, rc.TableFit):
        cells = rc.rare_cells(fit, population_size=3000, threshold=10).to_frame()
        return {name: cells[name].to_numpy() for name in ["p_rare", "p_unique", "surprise"]}
    new = sequences(fit, subscribers()[1])
    return {
        "resumed": fit.filter(new, resume=path.with_suffix(".checkpoint")).probabilities[:, -1],
        "smoothed": fit.smooth(new).probabilities[:, -1],
        "log_likelihood": [fit.log_likelihood(new)],
    }


def fits():
    for name, (columns, options) in HMMS.items():
        data = rc.Sequences.from_frame(subscribers()[0], entity="subscriber", time="day", **columns)
        yield name, rc.fit(rc.HMM(data, **options), **FEW)
    yield "given", rc.HMMFit.from_parameters(**GIVEN)
    for name, (options, model) in TABLES.items():
        table = rc.Table.from_frame(people(), ["sex", "relationship", "age"], **options)
        yield name, rc.fit(model(table), **FEW)


def save_in_parts(fit, path):
    """The checkpoint as a folder, as data in partitions leaves it."""
    import dask.dataframe as dd

    belief = fit.filter(fit.sequences(dd.from_pandas(subscribers()[0], 2)))
    with tempfile.TemporaryDirectory() as scratch:
        rc.decide(belief).to_parquet(Path(scratch, "decisions"), checkpoint=path)


def make(folder):
    folder.mkdir()
    expected = []
    for name, fit in fits():
        fit.save(path := folder / f"{name}.nc")
        checkpoint = path.with_suffix(".checkpoint")
        if name == "levels":
            save_in_parts(fit, checkpoint)
        elif isinstance(fit, rc.HMMFit):
            fit.filter(sequences(fit, subscribers()[0])).checkpoint.save(checkpoint)
        for quantity, values in scores(path).items():
            expected.append(pd.DataFrame({"fit": name, "quantity": quantity, "value": values}))
    pd.concat(expected).to_csv(folder / "scores.csv", index=False, float_format="%.10g")


if __name__ == "__main__":
    make(Path(__file__).with_name(sys.argv[1]) / "variety")
