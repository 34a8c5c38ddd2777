"""The verdict on a fit: a list of checks, each in plain words."""

from dataclasses import asdict, dataclass
from typing import Literal, override

import pandas as pd
import xarray as xr

from rarecast.models.display import Card, Displayed


@dataclass(frozen=True)
class Check:
    """One question asked of a fit. One that could not be asked is skipped, never passed."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    finding: str
    advice: str = ""

    @classmethod
    def judge(cls, name: str, *, ok: bool, finding: str, advice: str) -> "Check":
        """A check that ran. It keeps its `advice`, which says what to try, only if it failed."""
        return cls(name, "passed", finding) if ok else cls(name, "failed", finding, advice)

    def __str__(self) -> str:
        return f"{self.finding} {self.advice}".strip()


@dataclass(frozen=True, repr=False)
class Diagnosis(Displayed):
    """Whether to trust a fit, and why."""

    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """True if no check failed."""
        return not self.problems

    @property
    def checked(self) -> bool:
        """False if every check was skipped, so that `ok` says nothing."""
        return any(check.status != "skipped" for check in self.checks)

    @property
    def problems(self) -> list[str]:
        """Each failed check: what was found and what to try."""
        return [str(check) for check in self.checks if check.status == "failed"]

    @property
    def skipped(self) -> list[str]:
        """Each check that could not run, with the reason."""
        return [f"{check.name}: {check}" for check in self.checks if check.status == "skipped"]

    def to_frame(self) -> pd.DataFrame:
        """One row a check: `name`, `status`, `finding` and `advice`."""
        return pd.DataFrame([asdict(check) for check in self.checks])

    def to_xarray(self) -> xr.Dataset:
        """The same, along the dimension `name`."""
        return xr.Dataset.from_dataframe(self.to_frame().set_index("name"))

    @override
    def card(self) -> Card:
        title = "no check failed" if self.ok else f"{len(self.problems)} failed"
        title = title if self.checked else "nothing was checked"
        return Card(f"Diagnosis: {title}", {f"{c.name} ({c.status})": c for c in self.checks})
