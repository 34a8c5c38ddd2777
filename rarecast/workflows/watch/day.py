"""`rarecast watch`: one run on a store, and the day's files."""

import shutil
from dataclasses import replace

import pandas as pd

from rarecast.models.arrays import Json
from rarecast.models.errors import InputError
from rarecast.store import cases, database
from rarecast.workflows.folder import Folder
from rarecast.workflows.options import PolicyOptions, ReadingOptions
from rarecast.workflows.outcome import Outcome
from rarecast.workflows.policy import Policy
from rarecast.workflows.watch.first_run import first_run
from rarecast.workflows.watch.options import Request
from rarecast.workflows.watch.outputs import point_latest, write_day
from rarecast.workflows.watch.reading import later_rows, read_verdicts
from rarecast.workflows.watch.run import Run, Store

# The options that may change at a refit. The others shape the rows, and so the store.
_OF_THE_SAMPLER = "method", "draws", "chains", "random_seed"
_OF_A_FIT = *_OF_THE_SAMPLER, "prevalence", "duration", "direction", "season", "pooled", "emission"


def watch(request: Request, options: dict[str, object], reading: ReadingOptions) -> Outcome:
    """Take the verdicts and the file, fit if need be, and write the day's outputs.

    `options` holds those of `WatchOptions` that were typed.

    The outputs are in place before the transaction commits. So a run that is stopped can always
    be run again, and no decision is stored without having been written out.
    """
    decisions = f"decisions.{request.format or 'csv'}"
    files = [decisions, "cases.csv", "rejects.csv", "report.html", "summary.json"]
    inputs, first, own = [request.file] if request.file else [], None, None
    if request.out:
        Folder(request.out, files, inputs)  # a bad folder is found before the fit
    if not database.exists(request.store):
        if request.file is None or not options:
            raise InputError(
                f"{str(request.store)!r} holds no store. To make one, give a file of history and "
                "the options of detect, such as --entity, --time and --value."
            )
        Folder(request.store, [database.FILE], inputs)
        first = first_run(request.file, options | vars(reading))
        request = replace(request, file=None, refit=request.refit and bool(request.verdicts))
    store = Store(request.store, new=first is not None)
    db = store.db
    try:
        with db.transaction(new=first.settings if first else None):
            if not first:
                _revise(db, options, request.refit)
            before = None if first else (db.newest, cases.latest(db))
            with store.run(first) as run:
                _take(store, run, request, reading)
            day = db.notes.get("days", 0) + 1
            out = request.out or (own := request.store / "runs" / f"{day:05}")
            outcome = write_day(store, run, Folder(out, files, inputs), request.verdicts, before)
            db.note(days=day)
    except Exception:
        if own:
            shutil.rmtree(own, ignore_errors=True)
        raise
    finally:
        db.connection.close()
    if own:
        point_latest(request.store, own)
    return outcome


def _revise(db: database.Database, typed: Json, refit: bool) -> None:
    """Apply the options that were typed on a later run. Most may only repeat the first run's."""
    settings, typed = db.settings, dict(typed)
    given = PolicyOptions(costs=typed.pop("costs", None), capacity=typed.pop("capacity", None))
    policy = Policy.of(given, {"costs": settings.costs, "capacity": settings.capacity})
    if policy.costs:  # they can read only the columns that the store has
        numbers = [name for name, kind in settings.cells.items() if kind == "number"]
        policy.costs.check(settings.states, pd.DataFrame(columns=numbers, dtype=float))
    options = dict(settings.options)
    saved = options | {"horizon": settings.horizon, "case_gap": settings.case_gap}
    for name, value in typed.items():
        # Python may have given one column by its name, where a flag gives a list.
        if value in (saved.get(name), [saved.get(name)]) or (name, value) == ("baseline", "auto"):
            continue
        if name not in _OF_A_FIT or not refit:
            flag = "--seed" if name == "random_seed" else f"--{name.replace('_', '-')}"
            mend = "add --refit" if name in _OF_A_FIT else "make another store"
            raise InputError(
                f"The store was made with {flag} {saved.get(name)!r}, not {value!r}. Leave the "
                f"option out, or {mend}."
            )
        options[name] = value
    if (revised := replace(settings, **policy.settings(), options=options)) != settings:
        db.revise(revised, db.fit)


def _take(store: Store, run: Run, request: Request, reading: ReadingOptions) -> None:
    """Verdicts go first, so that one on a case covers only the rows that its author saw."""
    if request.verdicts:
        lines, verdicts = read_verdicts(request.verdicts, store.db.settings, reading)
        causes = run.take(verdicts)
    if request.file:
        run.add(later_rows(request.file, store.db.settings, reading), request.max_gap)
    if request.verdicts:
        again = [i for i, verdict in enumerate(verdicts) if causes[i] and verdict.case is None]
        if again and request.file:  # their entities may have come with this file
            causes[again] = run.take([verdicts[i] for i in again])
        run.rejects.append(lines.without(causes).rejects)
    if request.refit:
        run.adopt(store.fit_again())
