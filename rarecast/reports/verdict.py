"""Whether to trust a result: the one judgement that a report and the terminal both give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rarecast.inference.diagnostics.diagnosis import Diagnosis

type Level = Literal["bad", "open", "wary", "good"]

_TITLES: dict[Level, str] = {
    "bad": "Do not act on these results yet",
    "open": "These results are unchecked",
    "wary": "Use these results with care",
    "good": "No check found a fault",
}
_OF_DRAWS = ("r_hat", "ess_bulk", "ess_tail")


@dataclass(frozen=True)
class Verdict:
    """The `problems` that forbid acting, and the `cautions` that only call for care."""

    level: Level
    problems: list[str]
    cautions: list[str]

    @classmethod
    def of(
        cls, diagnosis: Diagnosis | None, cautions: Sequence[str], harms: Sequence[str] = ()
    ) -> "Verdict":
        """From a fit's checks, if there is a fit, and what else was found."""
        problems = [*harms, *(diagnosis.problems if diagnosis else ())]
        of_draws = [c for c in (diagnosis.checks if diagnosis else ()) if c.name in _OF_DRAWS]
        level: Level = "good" if diagnosis and diagnosis.checked else "open"
        if of_draws and all(check.status == "skipped" for check in of_draws):
            level, cautions = "open", [f"The draws were not checked. {of_draws[-1]}", *cautions]
        elif cautions and diagnosis:
            level = "wary"
        return cls("bad" if problems else level, problems, list(cautions))

    @property
    def title(self) -> str:
        """The verdict in a few words."""
        return _TITLES[self.level]
