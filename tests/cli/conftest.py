import contextlib
import io
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.cli import main

COSTS = "--cost pass:fraud=minutes --cost 'flag:normal=20 + 0.1 * Line Fee (USD)'"
CALLS = "--entity subscriber --time day --value minutes --emission exponential --pooled --seed 1"


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text("utf-8"))

    def table(self, name, **options):
        return pd.read_csv(self.out / f"{name}.csv", **options)

    @property
    def error(self):
        """The one line that a refusal ends with."""
        assert self.status == 2
        assert not self.stdout
        assert self.stderr.count("Error: ") == 1
        assert self.stderr.splitlines()[-1].startswith("Error: ")
        return self.stderr.splitlines()[-1]


@pytest.fixture(scope="session")
def command():
    """Runs a command in this process. It draws the report of a table only if asked."""

    def command(name, *paths, options="", out, report=False):
        words = [name, *map(str, paths), *shlex.split(options), "--out", str(out)]
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.redirect_stdout(io.StringIO()) as stdout,
            contextlib.redirect_stderr(io.StringIO()) as stderr,
        ):
            if not report:
                patch.setitem(vars(rc), "report", lambda _, path, **__: path.write_text("page"))
            return Run(main(words), stdout.getvalue(), stderr.getvalue(), out)

    return command


@pytest.fixture(scope="session")
def flights(command, tmp_path_factory):
    """`detect` on the flight days. Beside its folder lies days.csv."""
    folder = tmp_path_factory.mktemp("flights")
    rc.datasets.flight_days().to_csv(folder / "days.csv", index=False)
    options = (
        "--entity carrier,origin --time date --value cancelled --trials scheduled "
        "--states normal,disrupted --pooled --seed 1"
    )
    return command("detect", folder / "days.csv", options=options, out=folder / "out", report=True)


@pytest.fixture(scope="session")
def calls():
    """Thirty subscribers over forty days, a third of whom have six days of fraud."""
    rng = np.random.default_rng(0)
    subscriber, day = np.divmod(np.arange(30 * 40), 40)
    fraud = (subscriber % 3 == 0) & (day >= subscriber) & (day < subscriber + 6)
    return pd.DataFrame(
        {
            "subscriber": subscriber,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "minutes": rng.exponential(np.where(fraud, 150, 5)).round(4) + 0.125,
            "Line Fee (USD)": 10,
            "state": np.where(fraud, "fraud", "normal"),
        }
    )


@pytest.fixture(scope="session")
def file(calls, tmp_path_factory):
    path = tmp_path_factory.mktemp("calls") / "calls.csv"
    calls.to_csv(path, index=False, date_format="%d/%m/%Y")
    return path


@pytest.fixture(scope="session")
def run(command, file):
    options = f"{CALLS} {COSTS} --truth state --capacity 2 --draws 400 --chains 2"
    return command("detect", file, options=options, out=file.parent / "out")


@pytest.fixture
def no_fitting(monkeypatch):
    monkeypatch.setitem(vars(rc), "fit", lambda *_, **__: pytest.fail("The fit started."))
