import contextlib
import io
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import rarecast as rc
from rarecast.cli import main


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
    """Runs a command in this process. Reports are slow, so it draws a real one only if asked."""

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


@pytest.fixture
def no_fitting(monkeypatch):
    monkeypatch.setitem(vars(rc), "fit", lambda *_, **__: pytest.fail("The fit started."))
