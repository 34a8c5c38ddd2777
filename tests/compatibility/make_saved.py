"""Saves a small fit of each family, a checkpoint, and the decisions that they give on new rows.

`python -m tests.compatibility.make_saved v1` made the folder v1 through the commands. The folder of
a released version is never made again: it stands for the files that users keep.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import rarecast as rc
from rarecast.cli import main

CALLS = "--entity subscriber --time day --cost pass:fraud=minutes --cost flag:normal=20"
PEOPLE = "--keys sex,race,age --bin age=30,45,60 --ordinal age --population-size 3000"
COMMANDS = {
    "hmm_pooled": f"detect {CALLS} --value minutes,channel --pooled --capacity 2",
    "hmm_levels": f"detect {CALLS} --value minutes --covariates weekend --prevalence 0.05 "
    "--known-state verdict --known-at came",
    "dirichlet": f"rare {PEOPLE} --threshold 40 --model dirichlet",
    "loglinear": f"rare {PEOPLE} --threshold 40 --model loglinear",
    "network": f"rare {PEOPLE} --threshold 40 --model network",
    "stack": f"rare {PEOPLE} --threshold 40",
}


def score(folder, name, out):
    """What the fit called `name` decides on the new rows, from its checkpoint if it has one."""
    is_hmm = name.startswith("hmm")
    words = ["score", folder / f"{name}.nc", folder / ("calls.csv" if is_hmm else "people.csv")]
    if (checkpoint := folder / f"{name}.checkpoint.nc").exists():
        words += ["--resume", checkpoint]
    assert main([*map(str, words), "--out", str(out)]) == 0
    return out / ("decisions.csv" if is_hmm else "records.csv")


def calls():
    """Thirty days to fit, on the last of which a verdict is awaited, and four days to score."""
    rng = np.random.default_rng(1)
    subscriber, day = np.divmod(np.arange(12 * 34), 34)
    fraud = (subscriber % 3 == 0) & (day >= 3 * subscriber + 1) & (day < 3 * subscriber + 7)
    mean = rng.lognormal(2, 0.4, 12)[subscriber] * np.where(fraud, 12, 1)
    frame = pd.DataFrame(
        {
            "subscriber": [f"{number:03}" for number in subscriber],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "minutes": (rng.gamma(3, mean / 3) * (rng.random(len(day)) > 0.2)).round(2),
            "channel": np.where(rng.random(len(day)) < 0.2 + 0.6 * fraud, "abroad", "home"),
            "verdict": np.where((subscriber == 1) & (day == 29), "fraud", None),
        }
    )
    frame["came"] = (frame["day"] + pd.Timedelta(days=1)).where(frame["verdict"].notna())
    return frame[day < 30], frame[day >= 30]


def people():
    """Adult records to fit, and others to score, among them one of a level never seen."""
    adult = rc.datasets.adult()[["sex", "race", "age"]].astype({"race": str})
    new = adult[300:1000].drop_duplicates("race").reset_index(drop=True)
    new.loc[len(new)] = ["Female", "Not stated", 50]
    return adult[:300], pd.concat([new, adult[1000:1020]])


def save_own_model(fitted, path):
    table = rc.Table.from_frame(fitted, ["sex", "race"])
    p = np.random.default_rng(1).dirichlet(table.counts + 0.5, (2, 20))
    posterior = xr.Dataset({"p": (("chain", "draw", "cell"), p)})
    fit = rc.TableFit.from_idata(xr.DataTree.from_dict({"posterior": posterior}), table)
    fit.settings["test"] = {"population_size": 3000, "threshold": 40}
    fit.save(path)


def make(folder, scratch):
    folder.mkdir()
    data = {"detect": calls(), "rare": people()}
    data["detect"][1].to_csv(folder / "calls.csv", index=False)
    data["rare"][1].to_csv(folder / "people.csv", index=False)
    for name, line in COMMANDS.items():
        command, *options = f"{line} --draws 10 --chains 2 --seed 1".split()
        data[command][0].to_csv(scratch / "fitted.csv", index=False)
        # So few draws fail the checks, which is status 3.
        assert main([command, str(scratch / "fitted.csv"), *options, "--out", str(scratch)]) != 2
        shutil.copy(scratch / "fit.nc", folder / f"{name}.nc")
        if name == "hmm_levels":
            shutil.copy(scratch / "checkpoint.nc", folder / f"{name}.checkpoint.nc")
    save_own_model(data["rare"][0], folder / "own.nc")
    for name in [*COMMANDS, "own"]:
        shutil.copy(score(folder, name, scratch), folder / f"{name}.expected.csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(__file__).with_name(sys.argv[1]), Path(scratch))
