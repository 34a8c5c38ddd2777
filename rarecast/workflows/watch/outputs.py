"""The files that a run of `rarecast watch` writes, and what it tells the terminal."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd

from rarecast.decisions.actions.decide import decide
from rarecast.decisions.actions.evaluation import evaluate
from rarecast.inference.progress import log
from rarecast.models.arrays import Json
from rarecast.models.display import counted, figure
from rarecast.models.errors import InputError
from rarecast.reports.watch import day_report
from rarecast.store import cases, drift
from rarecast.store.database import Database
from rarecast.store.scoring import Prices
from rarecast.store.settings import Settings
from rarecast.workflows.export import write_summary, write_table
from rarecast.workflows.folder import Folder
from rarecast.workflows.outcome import ROWS_SHOWN, Outcome
from rarecast.workflows.watch.notices import notices, when
from rarecast.workflows.watch.reading import stacked
from rarecast.workflows.watch.run import Run, Store, gaps_in

_ROW_COUNTS = "new", "late", "corrected", "repeated"
_IDENTITIES = {
    "step": "its entity and period",
    "time": "its entity and time",
    "id": "its entity, time and {!r}",
    "content": "all its values, so a correction is one more row (--keep an id instead)",
}


def write_day(
    store: Store, run: Run, folder: Folder, verdicts: Path | None, before: tuple[int, int] | None
) -> Outcome:
    """Write the files of a run, which was given this file of `verdicts`.

    `before` is the latest period and the latest case that the store had before it, if any.
    """
    db, settings, scorer = store.db, store.db.settings, store.scorer
    log.info("Writing to %s", folder.path)
    decisions, rejects = run.ledger.scored.to_frame(), stacked(run.rejects)
    found = cases.summaries(db, scorer.prices, recent=True)
    table, queue = cases.cases_table(settings, found), found[found["queued"]]
    earliest = db.newest - settings.horizon
    recent = db.execute("SELECT period FROM periods WHERE period >= ?", (earliest,))
    gaps = sorted({*run.gaps, *gaps_in([period for (period,) in recent])})
    drifted, unread = drift.drift(db), _unread_verdicts(store, folder, verdicts)
    warnings = [*drifted, *notices(settings, run), *unread]
    if len(rejects) > sum(run.ledger.counts[kind] for kind in _ROW_COUNTS):
        warnings.append(f"{counted(len(rejects), 'line')} could not be used. {rejects['cause'][0]}")
    if not run.fitted and (problems := scorer.fit.settings.get("problems")):
        failed = f"The fit in use failed {counted(len(problems), 'check')}, so consider --refit."
        warnings.append(f"{failed} {problems[0]}")
    flagged = decisions["action"] != scorer.prices.actions[scorer.prices.default]
    summary = {
        "command": "watch",
        "outputs": folder.names,
        "period": when(settings, db.newest),
        "follow_up": _follow_up(db, run, queue, *before) if before else None,
        "horizon": settings.horizon,
        "baseline": settings.options["baseline"],
        "baseline_reason": scorer.fit.settings.get("baseline_reason"),
        "fit": db.fit,
        "states": settings.states,
        "costs": settings.costs,
        "capacity": settings.capacity,
        "rows": len(decisions),
        "received": {kind: run.ledger.counts[kind] for kind in _ROW_COUNTS},
        "new_entities": run.ledger.counts["entities"],
        "rejects": len(rejects),
        "verdicts": run.judge.counts["taken"] + run.judge.counts["held"] if run.judge else 0,
        "gaps": [[when(settings, period) for period in gap] for gap in gaps],
        "actions": {a: int((decisions["action"] == a).sum()) for a in scorer.prices.actions},
        "interventions": int(flagged.sum()),
        "cases": {status: int((found["status"] == status).sum()) for status in cases.STATUSES},
        "expected_gain": float(queue["expected_gain"].sum()),
        "past_alerts": cases.track_record(db),
        "drift": drifted,
        "warnings": warnings,
        "evaluation": _evaluation(settings, scorer.prices, run, decisions),
        "diagnostics": run.fitted and run.fitted.diagnostics,
    }
    facts = {
        "baseline": f"{summary['baseline']} (fit {db.fit})",
        "a period": str(settings.clock),
        "horizon": counted(settings.horizon, "period"),
        "a row is known by": _IDENTITIES[settings.identity].format(settings.id_column),
    }
    with folder.writing() as staging:
        write_table(staging / folder.names[0], decisions)
        write_table(staging / "cases.csv", table)
        write_table(staging / "rejects.csv", rejects)
        write_summary(staging / "summary.json", summary)
        page = day_report(db, found, rejects, summary, facts)
        (staging / "report.html").write_text(page, "utf-8", "replace")
        path = (folder.path / "cases.csv").absolute()
        db.note(cases_file=[str(path), _digest(staging / "cases.csv")])
    return _outcome(summary, facts if run.fitted else {}, table[found["queued"]], folder)


def _follow_up(db: Database, run: Run, queue: pd.DataFrame, period: int, case: int) -> str | None:
    """The headline of a run that brought no new period, whose cases were announced before."""
    if db.newest > period:
        return None
    subject = f"{when(db.settings, period)} again"
    if late := run.ledger.late_periods:
        subject = f"Late rows for {when(db.settings, min(late), max(late))}"
    more = counted((queue["case"] > case).sum(), "more case")
    return f"{subject}: {more}, and {len(queue):,} in the queue"


def _outcome(summary: Json, setup: dict[str, str], queue: pd.DataFrame, folder: Folder) -> Outcome:
    received = ", ".join(f"{n:,} {kind}" for kind, n in summary["received"].items() if n)
    scored = f"{summary['rows']:,} scored, {summary['interventions']:,} flagged"
    facts = {"Rows": f"{received or 'none given'}; {scored}"}
    if summary["new_entities"]:
        facts["New entities"] = f"{summary['new_entities']:,}"
    if summary["rejects"]:
        facts["Rejected"] = f"{counted(summary['rejects'], 'row')}; rejects.csv has the causes"
    if summary["verdicts"]:
        facts["Verdicts"] = f"{summary['verdicts']:,} taken"
    gain = figure(summary["expected_gain"])
    facts["Expected gain"] = f"{gain} in the queue, if the model is right"
    past = summary["past_alerts"]
    if past["confirmed"] + past["dismissed"]:
        facts["Past alerts"] = f"{past['confirmed']:,} confirmed, {past['dismissed']:,} dismissed"
    facts |= {name.capitalize(): fact for name, fact in setup.items()}
    new, still = summary["cases"]["new"], summary["cases"]["open"]
    headline = f"{summary['period']}: {counted(new, 'new case')}, and {still:,} still open"
    leading = queue.drop(columns=["peak", "verdict", "action", "rows", "probability", "at_stake"])
    caption = "First in the queue" + f", of {len(queue):,} in cases.csv" * (len(queue) > ROWS_SHOWN)
    shown = summary["follow_up"] or headline, facts, caption, leading[:ROWS_SHOWN]
    return Outcome(*shown, folder, summary["diagnostics"], summary["warnings"])


def _evaluation(settings: Settings, prices: Prices, run: Run, decisions: pd.DataFrame) -> object:
    """The figures of `evaluate` for the rows that this run scored, if they have a true state."""
    if settings.truth is None:
        return None
    data = run.ledger.scored.cells([settings.truth, *settings.values, *prices.columns])
    if data[settings.truth].isna().all():
        return None
    belief = decisions[settings.outputs[: len(settings.states)]].set_axis(settings.states, axis=1)
    made = decide(belief, settings.costs, data=data, entity=settings.entity, time=settings.time)
    made.capacity = settings.capacity  # which binds the baselines too
    made.chosen = pd.Index(prices.actions).get_indexer(decisions["action"])
    truth = data[settings.truth]
    is_flags = truth.dtype.kind in "if" and (settings.aggregate or truth.max() <= 1)
    if is_flags and len(settings.states) == 2:
        truth = (truth > 0).astype("boolean").mask(truth.isna())
    try:
        return evaluate(made, truth).to_dict()
    except InputError as error:  # the truth only judges, so it cannot stop the morning's run
        log.warning("Warning: the decisions were not evaluated. %s", error)
        return None


def _unread_verdicts(store: Store, folder: Folder, verdicts: Path | None) -> list[str]:
    """Keep a cases.csv that someone has typed into, and say so if it was not given as verdicts."""
    path, written = store.db.notes.get("cases_file", ("", ""))
    target = folder.path / "cases.csv"
    edited = Path(path) if path and _digest(Path(path)) not in (written, None) else None
    if (digest := _digest(target)) and digest != written:
        kept = Path(shutil.copyfile(target, target.with_name(f"cases-edited-{digest[:8]}.csv")))
        edited = kept if edited and edited.samefile(target) else edited
    if edited is None or verdicts is not None:
        return []
    return [f"{edited} has been edited. If it holds verdicts, give it with --verdicts."]


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def point_latest(store: Path, run: Path) -> None:
    """Make `latest` lead to a run's folder. Where there are no links, it is a copy."""
    latest, link = store / "latest", store / f".latest-{run.name}"
    try:
        link.unlink(missing_ok=True)
        link.symlink_to(run.relative_to(store), target_is_directory=True)
        link.replace(latest)
    except OSError:
        with suppress(OSError):
            link.unlink()
        shutil.copytree(run, latest, dirs_exist_ok=True)
