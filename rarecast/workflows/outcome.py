"""What a finished command tells the terminal and `summary.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from rarecast.inference.fit import Fit
from rarecast.inference.progress import log
from rarecast.models.arrays import Json
from rarecast.workflows.folder import Folder

ROWS_SHOWN = 5


@dataclass(frozen=True)
class Outcome:
    """A headline, a few facts, and the leading rows under their caption.

    `diagnostics` is the verdict of a fit that this command made. `cautions` are the other reasons
    for care that its report gives, and `harms` the other reasons not to act.
    """

    headline: str
    facts: Mapping[str, str]
    caption: str
    leading: pd.DataFrame
    folder: Folder
    diagnostics: Json | None = None
    cautions: Sequence[str] = ()
    harms: Sequence[str] = ()

    @property
    def problems(self) -> list[str]:
        """What each failed check found."""
        return list(self.diagnostics["problems"]) if self.diagnostics else []

    @property
    def verdict(self) -> dict[str, str]:
        """The checks, as one more fact."""
        if self.diagnostics is None:
            return {}
        statuses = [check["status"] for check in self.diagnostics["checks"]]
        counts = {status: statuses.count(status) for status in ("failed", "passed", "skipped")}
        return {"Checks": ", ".join(f"{n} {status}" for status, n in counts.items() if n)}


def diagnose(fit: Fit) -> Json:
    """The fit's diagnosis as JSON. Its problems are saved too, for `score` to recall."""
    log.info("Checking the fit")
    diagnosis = fit.diagnose()
    fit.settings["problems"] = diagnosis.problems
    checks = [asdict(check) for check in diagnosis.checks]
    return {"ok": diagnosis.ok, "problems": diagnosis.problems, "checks": checks}
