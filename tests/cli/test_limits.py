"""Each request here would take many gigabytes or hours. It must be refused within far less."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")

DETECT = "detect days.csv --entity who --time day --value amount"
COST = f"{DETECT} --cost flag:normal=1 --cost pass:fraud="
WIDE = ",".join(f"k{key}" for key in range(61))
REFUSALS = {
    "states": (f"{DETECT} --states 1000000000", "32 states.*Merge"),
    "categories": (f"{DETECT} --value code", "limit is 200.*Merge"),
    "covariate levels": (f"{DETECT} --covariates code", "limit is 50.*Merge"),
    "fine steps": (f"{DETECT} --every 1s --absent zero", "limit is 50,000,000.*longer step"),
    "stray date": (
        "detect stray.csv --entity who --time day --value amount --absent zero",
        "'day', row 7: 9024-01-01.*Correct or drop",
    ),
    "long cost": (f"{COST}{'1+' * 50_000}1", "limit is 2,000.*column"),
    "deep cost": (f"{COST}{'(' * 900}1{')' * 900}", "50 deep.*column"),
    "huge power": (f"{COST}9**9**9**9", "infinite"),
    "draws": (f"{DETECT} --draws 1000000000", "--draws.*1000000"),
    "chains": (f"{DETECT} --chains 1000000", "--chains.*64"),
    "keys": (f"rare wide.csv --keys {WIDE}", "limit is 60.*Keep"),
    "dense cells": ("rare wide.csv --keys k0,k1,k2,k3,k4,k5 --model loglinear", "(?i)network"),
    "exact draws": ("rare wide.csv --keys k0,k1 --model dirichlet --draws 1000000", "fewer"),
    "population": ("rare wide.csv --keys k0 --population-size 1e30", r"up to 1e\+15"),
    "stray cell": ("rare stray.xlsx --keys who", "column XFD and row 1,048,576.*Delete"),
}

CAPPED = """
import contextlib, io, json, resource, sys
import rarecast.workflows.detect, rarecast.workflows.rare
from rarecast.cli import main

with open("/proc/self/statm") as sizes:
    room = int(sizes.read().split()[5]) * resource.getpagesize() + 2 * 2**30
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for name, words in json.load(sys.stdin).items():
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = main([*words, "--out", "out"])
    print(json.dumps([name, [status, said.getvalue().splitlines()[-1]]]), flush=True)
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """What one process answers to them all, within 2 GB of memory and a minute of CPU."""
    folder, rng = tmp_path_factory.mktemp("limits"), np.random.default_rng(0)
    who, day = np.divmod(np.arange(3000), 100)
    days = pd.DataFrame({"who": who, "day": (np.datetime64("2024-01-01") + day).astype(str)})
    days = days.assign(amount=rng.exponential(5, 3000), code=[f"c{row}" for row in range(3000)])
    days.to_csv(folder / "days.csv", index=False)
    days.loc[6, "day"] = "9024-01-01"
    days.to_csv(folder / "stray.csv", index=False)
    wide = pd.DataFrame(rng.integers(500, size=(3000, 61)), columns=WIDE.split(","))
    wide.to_csv(folder / "wide.csv", index=False)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"] = "who", "a", "."
    book.save(folder / "stray.xlsx")

    requests = json.dumps({name: shlex.split(words) for name, (words, _) in REFUSALS.items()})
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], input=requests, cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (folder / "out").exists()
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("name", REFUSALS)
def test_past_a_limit_comes_a_refusal_that_names_the_way_out(answers, name):
    status, message = answers[name]
    assert status == 2
    assert re.search(REFUSALS[name][1], message), message
