"""What a run has to tell its user, in sentences."""

from rarecast.io.labels import cell_text
from rarecast.models.display import counted
from rarecast.models.hmm.data.time_grid import DAY
from rarecast.store.settings import Settings
from rarecast.store.times import starts
from rarecast.workflows.watch.run import Run

_GAPS_NAMED = 5


def when(settings: Settings, *periods: int) -> str:
    """A period by its start, or a stretch of them by the starts of its first and its last."""
    whole_days = settings.dated and settings.clock.length >= DAY
    texts = (cell_text(one.date() if whole_days else one) for one in starts(settings, periods))
    return " to ".join(dict.fromkeys(texts))


def _gap_notice(settings: Settings, gaps: list[tuple[int, int]]) -> list[str]:
    """A sentence that names the latest of these stretches with no rows, if there are any."""
    if not gaps:
        return []
    named = [when(settings, *gap) for gap in gaps[-_GAPS_NAMED:]]
    periods = counted(sum(last - first + 1 for first, last in gaps), "period")
    return [
        f"There is a gap in the data: no rows at all for {periods} "
        f"({'lastly ' * (len(gaps) > _GAPS_NAMED)}{', '.join(named)}). A gap is not read as zeros. "
        f"If a file was missed, give it within {counted(settings.horizon, 'period')}."
    ]


def notices(settings: Settings, run: Run) -> list[str]:
    """Whatever this run did that its user may not expect."""
    found, counts = _gap_notice(settings, run.gaps), run.ledger.counts
    if stale := counts.get("stale"):
        found.append(
            f"These rows were given before, so {counted(stale, 'row')} kept a later correction. "
            "To undo a correction, give the right row again in a file that differs from this one."
        )
    if respelt := counts.get("respelt"):
        found.append(
            f"{counted(respelt, 'name')} differed from a known entity's only in letter case or "
            "width, and went to that entity. A store made with --letter-case keep tells them apart."
        )
    if run.judge and (held := run.judge.counts["held"]):
        found.append(
            f"There is no row yet for {counted(held, 'verdict')}. Each counts once its row comes."
        )
    return found
