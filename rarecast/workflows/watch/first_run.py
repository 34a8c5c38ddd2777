"""From a history and the options of `detect` to a fit and a store's settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from rarecast.decisions.actions.decision import decide_rows
from rarecast.decisions.actions.evaluation.truth import find_event_states
from rarecast.inference.formats.sequences_v2 import write_clock
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import as_pandas, names
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.sequences import sequences_of
from rarecast.models.hmm.data.time_grid import DAY, SECOND
from rarecast.models.hmm.specification import state_names
from rarecast.store import incoming
from rarecast.store.scoring import row_filter
from rarecast.store.settings import Settings
from rarecast.store.times import instants, zone_of
from rarecast.workflows.detect import columns_of, fit_model, reader_of
from rarecast.workflows.inputs import Reader
from rarecast.workflows.options import DetectOptions, ReadingOptions
from rarecast.workflows.outcome import diagnose
from rarecast.workflows.policy import Policy
from rarecast.workflows.watch.options import WatchOptions
from rarecast.workflows.watch.reading import Screened, read_rows, without

_HORIZON = 30
_UNIX_TIME = 1e8  # numbers from here up are taken to count seconds


@dataclass(frozen=True)
class Fitted:
    """A fit, and its diagnosis as JSON."""

    fit: MonitorFit
    diagnostics: dict[str, Any]


def fitted(frame: pd.DataFrame, options: DetectOptions, clock: Clock | None = None) -> Fitted:
    """Fit a model to rows, and check it."""
    options = replace(options, keep=None, truth=None)  # the store carries these columns itself
    fit = fit_model(sequences_of(frame, columns_of(options), clock), options)
    return Fitted(fit, diagnose(fit))


def first_run(history: object, given: Mapping[str, Any]) -> tuple[Settings, Fitted, Screened]:
    """Read a file or a frame, set aside its unusable rows, and fit a model to the rest."""
    groups = DetectOptions, ReadingOptions, WatchOptions
    allowed = [[one.name for one in fields(group)] for group in groups]
    for name in given:
        choose("option", name, [name for group in allowed for name in group])
    if not given.get("time"):
        raise InputError("The first run needs the column of times. Name it with --time.")
    typed = [{name: given[name] for name in group if name in given} for group in allowed]
    options, lengths = DetectOptions(**{"baseline": "auto", **typed[0]}), WatchOptions(**typed[2])
    for name, length in {**vars(lengths), "capacity": options.capacity}.items():
        least = int(name == "horizon")
        if length is not None and not (isinstance(length, Integral) and int(length) >= least):
            raise InputError(f"{name} must be a whole number of at least {least}, not {length!r}.")

    reader = reader_of(options, ReadingOptions(**typed[1]))
    if not options.value:  # "count" then means the count that is made
        reader = replace(reader, roles={n: r for n, r in reader.roles.items() if n != "count"})
    states = list(state_names(options.states))
    reading = read_rows(history, reader, [options.known_state, options.truth], states)
    settings = _settings(options, reader.settled(reading), reading.frame, states)
    reading = without(reading, incoming.causes(settings, reading.frame, None))
    reading = without(reading, _strays(reading.frame[settings.time]))
    if reading.frame.empty:
        first = (
            f" The first is refused because: {reading.rejects['cause'].iloc[0]}"
            if len(reading.rejects)
            else ""
        )
        raise InputError(f"The history has no row that can be used.{first}")

    settings, frame = _identified(settings, reading.frame)
    made = fitted(frame, options)
    given_types = {} if isinstance(history, str | Path) else as_pandas(history).dtypes
    settings = replace(
        _with_periods(settings, made.fit, frame[settings.time], lengths),
        types={
            name: str(kind)
            for name, kind in dict(given_types).items()
            if kind.kind in "iufM" and reader.roles.get(name) in ("labels", "verbatim")
        },
        outputs=list(row_filter(made.fit).outputs),
        events=_events(made.fit, settings, frame),
        options=settings.options | {"baseline": "fixed" if made.fit.kind == "hmm" else "tracking"},
    )
    made.fit.settings.update(reader.settled(reading).settings())
    return settings, made, reading


def _settings(
    options: DetectOptions, reader: Reader, frame: pd.DataFrame, states: list[str]
) -> Settings:
    """What is known before the fit. The rest is filled in after it."""
    columns, policy = columns_of(options), Policy.of(options, {})
    if policy.costs is not None:  # names an unknown state or column
        made = {name: 1.0 for name in columns.value if name not in frame}
        policy.costs.check(states, frame.iloc[:0].assign(**made))
    cells: dict[str, Literal["number", "label"]] = {
        name: "number" if frame[name].dtype.kind in "biuf" and role != "verbatim" else "label"
        for name, role in reader.roles.items()
        if name in frame and name not in (*columns.entity, columns.time, columns.known_at)
    }
    if columns.aggregate == "count":
        cells |= dict.fromkeys(columns.value, "number")
    if columns.time in policy.cost_columns:
        raise InputError(
            f"A cost cannot read the time {columns.time!r}. Copy it to another column."
        )
    plain = {
        n: list(x) if isinstance(x, tuple) else x for n, x in vars(options).items() if n != "costs"
    }
    return Settings(
        entity=list(columns.entity),
        time=options.time,
        values=list(columns.value),
        trials=columns.trials,
        exposure=columns.exposure,
        covariates=[name for name in names(options.covariates) if name in cells],
        known_state=columns.known_state,
        truth=options.truth,
        keep=[name for name in names(options.keep) if name in cells],
        cells=cells,
        aggregate=columns.aggregate,
        absent=columns.absent,
        every_row=options.every == "row",
        identity="step",
        id_column=None,
        period={},
        zone=zone_of(frame[options.time].dropna()),
        types={},
        horizon=0,
        max_gap=0,
        case_gap=0,
        retention=0,
        states=states,
        outputs=[],
        events=[],
        costs=policy.settings()["costs"],
        capacity=policy.capacity,
        reading={"roles": dict(reader.roles), "options": asdict(reader.options)},
        options=plain,
    )


def _strays(times: pd.Series) -> np.ndarray:
    """The cause for each of a few rows whose times lie far beyond all the others."""
    time, causes = instants(times)[0], np.full(len(times), None)
    distinct = np.unique(time)
    if len(distinct) < 10:
        return causes
    gaps, few = np.diff(distinct), max(2, len(time) // 200)
    usual = np.median(gaps)
    longest = (
        max(10 * usual, 30 * DAY)
        if times.dtype.kind == "M"
        else max(30 * usual, np.ptp(distinct) / 4)
    )
    for cut in np.flatnonzero(gaps > longest):
        later = time > distinct[cut]
        if later.sum() <= few:
            causes[later] = "It is far in the future of the other rows. Correct its time."
        elif (~later).sum() <= few and gaps[cut] > np.ptp(np.quantile(time, [0.01, 0.99])):
            causes[~later] = "It is far in the past of the other rows. Correct its time."
    return causes


def _identified(settings: Settings, frame: pd.DataFrame) -> tuple[Settings, pd.DataFrame]:
    """What tells rows apart, as far as the history shows, and the history with each row once."""
    moment = [*settings.entity, settings.time]
    if not (settings.aggregate or settings.every_row):
        # Many rows that disagree are no corrections: the fit then asks for `aggregate`.
        once = frame.drop_duplicates(moment, keep="last")
        return settings, once if len(once) >= 0.9 * len(frame.drop_duplicates()) else frame
    for name in settings.keep:
        if (
            settings.cells[name] == "label"
            and frame[name].notna().all()
            and frame[name].nunique() >= 0.99 * len(frame)
        ):
            once = frame.drop_duplicates([*moment, name], keep="last")
            return replace(settings, identity="id", id_column=name), once
    # Dates alone, or whole numbers, are too coarse to tell events apart, whatever the history.
    time, shift = instants(frame[settings.time])
    coarse = not ((time + shift) % (DAY if frame[settings.time].dtype.kind == "M" else 1)).any()
    tied = frame.duplicated(moment).any() or (coarse and len(np.unique(time)) < len(time) / 2)
    return replace(settings, identity="content" if tied else "time"), frame


def _with_periods(
    settings: Settings, fit: MonitorFit, times: pd.Series, given: WatchOptions
) -> Settings:
    """With the periods' clock, and the lengths that were not given."""
    clock = fit.spec.clock
    assert clock is not None
    days, usual = 1.0, _HORIZON
    if settings.every_row and times.dtype.kind == "M":
        clock = Clock("time", DAY)
    elif settings.every_row and times.min() >= _UNIX_TIME:
        clock = Clock("number", DAY // SECOND * 1000 ** round(np.log10(times.max() / 1e9) / 3))
    elif settings.every_row:  # nothing says how long a unit is
        clock, usual = Clock("number", 1), max(_HORIZON, int(np.ptp(times)) // 10)
    elif clock.kind != "number":
        days = clock.length / DAY
    horizon = int(given.horizon or max(usual, 7 / days))
    case_gap = max(7, round(1 / days)) if days <= 1 else 3
    return replace(
        settings,
        period=write_clock(clock),
        horizon=horizon,
        max_gap=min(horizon, max(2, int(183 / days)))
        if clock.kind != "number"
        else horizon,  # less than a mistyped year
        case_gap=int(case_gap if given.case_gap is None else given.case_gap),
        retention=int(np.ptp(clock.steps(times))) + 2 * horizon,
    )


def _events(fit: MonitorFit, settings: Settings, frame: pd.DataFrame) -> list[int]:
    """The states in which acting pays, on the history's rows."""
    rows = fit.sequences(frame.iloc[:100_000]).frame
    even = pd.DataFrame(1 / len(fit.states), rows.index, list(fit.states))
    return np.flatnonzero(find_event_states(decide_rows(even, settings.costs, data=rows))).tolist()
