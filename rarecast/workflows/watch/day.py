"""`rarecast watch`: one run on a store, and the day's files."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarecast.models.errors import InputError
from rarecast.models.frames import names
from rarecast.store import database, drift
from rarecast.store.verdicts import Verdict
from rarecast.workflows.folder import Folder
from rarecast.workflows.options import Format, PolicyOptions, ReadingOptions
from rarecast.workflows.outcome import Outcome
from rarecast.workflows.policy import Policy
from rarecast.workflows.watch.first_run import first_run
from rarecast.workflows.watch.outputs import point_latest, write_day
from rarecast.workflows.watch.reading import later_rows, read_verdicts, without
from rarecast.workflows.watch.run import Run, Store, revised

# The options that may change at a refit. The others shape the rows, and so the store.
_OF_A_FIT = (
    "draws",
    "chains",
    "random_seed",
    "method",
    "prevalence",
    "duration",
    "direction",
    "season",
    "pooled",
    "emission",
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the command was given. `options` holds those that make a store, if they were typed."""

    store: Path
    file: Path | None
    verdicts: Path | None
    refit: bool
    out: Path | None
    format: Format | None
    max_gap: int | None
    options: Mapping[str, Any]
    reading: ReadingOptions


def watch(request: Request) -> Outcome:
    """Take the verdicts and the file, fit if need be, and write the day's outputs.

    The outputs are in place before the transaction commits. So a run that is stopped can always
    be run again, and no decision is stored without having been written out.
    """
    files = [
        f"decisions.{request.format or 'csv'}",
        "cases.csv",
        "rejects.csv",
        "report.html",
        "summary.json",
    ]
    inputs = [request.file] if request.file else []
    if request.out:
        Folder(request.out, files, inputs)  # a bad folder is found before the fit
    first = None
    if not database.exists(request.store):
        if request.file is None or not request.options:
            raise InputError(
                f"{str(request.store)!r} holds no store. To make one, give a file of history and "
                "the options of detect, such as --entity, --time and --value."
            )
        Folder(request.store, [database.FILE], inputs)
        first = first_run(request.file, {**request.options, **vars(request.reading)})
    store, own = Store(request.store, new=first is not None), None
    try:
        with store.db.transaction(new=first and first[0]):
            if not first:
                _revise(store, request)
            with store.run(first) as run:
                _take(store, run, request, first is not None)
            day = drift.notes_of(store.db).get("days", 0) + 1
            own = None if request.out else request.store / "runs" / f"{day:05}"
            outcome = write_day(
                store, run, Folder(request.out or own or Path(), files, inputs), request.verdicts
            )
            drift.save_notes(store.db, days=day)
    except Exception:
        if own:
            shutil.rmtree(own, ignore_errors=True)
        raise
    finally:
        store.db.connection.close()
    if own:
        point_latest(request.store, own)
    return outcome


def _revise(store: Store, request: Request) -> None:
    """Apply the options that were typed on a later run. Most may only repeat the first run's."""
    settings, typed = store.db.settings, dict(request.options)
    given = PolicyOptions(costs=typed.pop("costs", None), capacity=typed.pop("capacity", None))
    chosen = Policy.of(given, {"costs": settings.costs, "capacity": settings.capacity})
    policy = {name: chosen.settings()[name] for name in ("costs", "capacity")}
    if chosen.costs:  # they can read only the columns that the store has
        numbers = [name for name, kind in settings.cells.items() if kind == "number"]
        chosen.costs.check(settings.states, pd.DataFrame(columns=numbers, dtype=float))
    options = dict(settings.options)
    saved: dict[str, Any] = options | {"horizon": settings.horizon, "case_gap": settings.case_gap}
    for name, value in typed.items():
        same = value == saved.get(name) or (
            isinstance(value, list)
            and isinstance(saved.get(name), str | list)
            and value == list(names(saved[name]))
        )
        if same or (name, value) == ("baseline", "auto"):
            continue
        flag = "--seed" if name == "random_seed" else f"--{name.replace('_', '-')}"
        if name not in _OF_A_FIT or not request.refit:
            mend = "add --refit" if name in _OF_A_FIT else "make another store"
            raise InputError(
                f"The store was made with {flag} {saved.get(name)!r}, not {value!r}. Leave the "
                f"option out, or {mend}."
            )
        options[name] = value
    if (policy["costs"], policy["capacity"], options) != (
        settings.costs,
        settings.capacity,
        settings.options,
    ):
        revised(store, **policy, options=options)


def _take(store: Store, run: Run, request: Request, is_first: bool) -> None:
    """Verdicts go first, so that one on a case covers only the rows that its author saw."""
    settings, verdicts, causes = store.db.settings, list[Verdict](), list[str | None]()
    if request.verdicts:
        judged, verdicts = read_verdicts(request.verdicts, settings, request.reading)
        causes = run.take(verdicts)
    if request.file and not is_first:
        run.add(later_rows(request.file, settings, request.reading), request.max_gap)
        again = [i for i, cause in enumerate(causes) if cause and verdicts[i].case is None]
        for place, cause in zip(
            again, run.take([verdicts[i] for i in again]) if again else [], strict=True
        ):
            causes[place] = cause  # its entity may have come with this file
    if request.verdicts:
        run.rejects.append(without(judged, np.array(causes, object)).rejects)
    if request.refit and (request.verdicts or not is_first):
        run.adopt(store.fit_again())
