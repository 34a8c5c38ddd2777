"""From a history and the options of `detect` to a fit and a store's settings."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from inspect import signature
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rarecast.decisions.actions.evaluation.truth import find_event_states
from rarecast.inference.formats.sequences_v2 import write_clock
from rarecast.inference.hmm.monitor import MonitorFit
from rarecast.inference.sampling import at_least
from rarecast.models.arrays import Json, Objects
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import as_pandas, names
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.sequences import sequences_of
from rarecast.models.hmm.data.time_grid import DAY, SECOND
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
from rarecast.workflows.watch.reading import Screened, read_rows

_HORIZON = 30
_UNIX_TIME = 1e8  # numbers from here up are taken to count seconds


class Fitted(NamedTuple):
    """A fit, and its diagnosis as JSON."""

    fit: MonitorFit
    diagnostics: Json


class FirstRun(NamedTuple):
    """What a store is made from."""

    settings: Settings
    fitted: Fitted
    history: Screened


def fitted(frame: pd.DataFrame, options: DetectOptions, clock: Clock | None = None) -> Fitted:
    """Fit a model to rows, and check it."""
    options = replace(options, keep=None, truth=None)  # the store carries these columns itself
    fit = fit_model(sequences_of(frame, columns_of(options), clock), options)
    return Fitted(fit, diagnose(fit))


def first_run(history: object, given: Mapping[str, object]) -> FirstRun:
    """Read a file or a frame, set aside its unusable rows, and fit a model to the rest."""
    for name in given:
        choose("option", name, [one.name for one in fields(WatchOptions) + fields(ReadingOptions)])
    if not given.get("time"):
        raise InputError("The first run needs the column of times. Name it with --time.")
    options = _picked(WatchOptions, {"baseline": "auto", **given})
    for name, least in {"horizon": 1, "case_gap": 0, "capacity": 0}.items():
        if getattr(options, name) is not None:
            at_least(least, name, getattr(options, name))

    reader = reader_of(options, _picked(ReadingOptions, given))
    if not options.value:  # "count" then means the count that is made
        reader = replace(reader, roles={n: r for n, r in reader.roles.items() if n != "count"})
    reading = read_rows(history, reader)
    settings = _settings(options, reader := reader.settled(reading), reading.frame)
    reading = reading.without(incoming.causes(settings, reading.frame, None))
    reading = reading.without(_strays(reading.frame[settings.time]))
    if reading.frame.empty:
        first = (f" The first is refused because: {why}" for why in reading.rejects["cause"])
        raise InputError(f"The history has no row that can be used.{next(first, '')}")

    settings, frame = _identified(settings, reading.frame)
    made = fitted(frame, options)
    fit, policy = made.fit, replace(Policy.of(options), truth=None)
    fit.settings.update(reader.settings())
    rehearsed = policy.rehearse(fit.sequences(frame.iloc[:100_000]), fit.states)
    given_types = {} if isinstance(history, str | Path) else as_pandas(history).dtypes
    settings = replace(
        _with_periods(settings, fit, frame[settings.time], options),
        types={
            name: str(kind)
            for name, kind in given_types.items()
            if kind.kind in "iufM" and reader.roles.get(name) in ("labels", "verbatim")
        },
        outputs=list(row_filter(fit).outputs),
        events=np.flatnonzero(find_event_states(rehearsed)).tolist(),
        options=settings.options | {"baseline": "fixed" if fit.kind == "hmm" else "tracking"},
    )
    return FirstRun(settings, made, reading)


def _picked[T](group: Callable[..., T], given: Mapping[str, object]) -> T:
    """A dataclass of options, from those of the `given` ones that it has."""
    return group(**{name: given[name] for name in signature(group).parameters if name in given})


def _settings(options: WatchOptions, reader: Reader, frame: pd.DataFrame) -> Settings:
    """What is known before the fit. The rest is filled in after it."""
    columns, policy, states = columns_of(options), Policy.of(options), list(reader.states)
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
    kept = {one.name: getattr(options, one.name) for one in fields(DetectOptions)}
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
        every_row=columns.by_row,
        zone=zone_of(frame[options.time].dropna()),
        states=states,
        costs=policy.settings()["costs"],
        capacity=policy.capacity,
        reading=reader.settings()["reading"],
        options={name: value for name, value in kept.items() if name != "costs"},
    )


def _strays(times: pd.Series) -> Objects:
    """The cause for each of a few rows whose times lie far beyond all the others."""
    time, causes = instants(times)[0], np.full(len(times), None)
    distinct = np.unique(time)
    if len(distinct) < 10:
        return causes
    gaps, few = np.diff(distinct), max(2, len(time) // 200)
    longest = max(30 * np.median(gaps), np.ptp(distinct) / 4)
    if times.dtype.kind == "M":
        longest = max(10 * np.median(gaps), 30 * DAY)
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
        ids = frame[name]
        if settings.cells[name] == "label" and not ids.hasnans and ids.nunique() >= 0.99 * len(ids):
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
    half_a_year = max(2, int(183 / days))  # which is less than a mistyped year
    return replace(
        settings,
        period=write_clock(clock),
        horizon=horizon,
        max_gap=horizon if clock.kind == "number" else min(horizon, half_a_year),
        case_gap=int(case_gap if given.case_gap is None else given.case_gap),
        retention=int(np.ptp(clock.steps(times))) + 2 * horizon,
    )
