"""Whether the latest periods still look like those that the fit saw.

Each period is summed up by its number of rows, its mean value and its share of rows that the model
takes for events. The median of the latest few periods is set beside the range that such medians
had in the fitted rows. The median lets a short event pass, and catches a change that lasts.
"""

import pandas as pd

from rarecast.models.display import figure
from rarecast.store.database import Database
from rarecast.store.tables import cell_name

_MARGIN = 0.25  # of the usual size, and half the usual range, beyond that range
_LEAST_SHARE = 0.02
_CROWD, _CROWDED_SHARE = 20, 0.25


def remember(db: Database) -> None:
    """Save what the rows that are kept look like, just after a fit."""
    periods = _periods(db, db.oldest)
    window = min(_window(db), len(periods))
    medians = periods.rolling(window).median()
    usual = {name: [medians[name].min(), medians[name].max()] for name in periods}
    most, fewest = periods["events"].max(), periods["rows"].min()
    db.note(usual=usual, most_events=most, fewest=fewest, fitted=db.newest)


def drift(db: Database) -> list[str]:
    """A sentence on each way in which the data has moved since the fit."""
    notes, window, found = db.notes, _window(db), []
    if db.newest <= notes["fitted"]:
        return []
    periods = _periods(db, db.newest - window + 1)
    latest, recent = periods.iloc[-1], periods.median()
    subjects = {
        "value": f"The mean of {db.settings.values[0]!r}",
        "events": "The share of rows that look like events",
    }
    for name, subject in subjects.items():
        (low, high), now, written = notes["usual"][name], recent[name], figure
        margin = max((high - low) / 2, _MARGIN * abs(high + low) / 2)
        moved = now > high + margin or now < low - margin
        if name == "events":  # fewer events than before is no fault
            moved, written = now > high + max(margin, _LEAST_SHARE), "{:.1%}".format
        if moved:
            found.append(
                f"The data has drifted from the fit. {subject} has lately been {written(now)}, "
                f"where it was {written(low)} to {written(high)} in the fitted rows. If the change "
                "is real, run with --refit."
            )
    crowded = latest["events"] > max(_CROWDED_SHARE, 1.5 * notes["most_events"])
    if latest["rows"] >= _CROWD and crowded and not found:
        found.append(
            f"In the latest period {latest['events']:.0%} of the rows look like events, far more "
            "than in any fitted period. Either one event has hit many entities, or the data has "
            "drifted from the fit, as it does when units change."
        )
    if not db.settings.every_row and latest["rows"] < notes["fewest"] / 2 >= _CROWD / 2:
        found.append(
            f"The latest period has only {latest['rows']:,.0f} rows, where every fitted period had "
            f"at least {notes['fewest']:,.0f}. Part of its data may be missing."
        )
    return found


def _window(db: Database) -> int:
    return max(db.settings.case_gap, 3)


def _periods(db: Database, first: int) -> pd.DataFrame:
    settings = db.settings
    value, per = settings.values[0], settings.trials or settings.exposure
    cell = cell_name(settings, value) if settings.cells[value] == "number" else "NULL"
    mean = f"total({cell}) / total({cell_name(settings, per)})" if per else f"avg({cell})"
    events = " + ".join(f"o{int(state)}" for state in settings.events)
    found = db.execute(
        f"SELECT total(place >= 0), {mean}, avg({events}) FROM scored WHERE period >= ? "
        "GROUP BY period ORDER BY period",
        (first,),
    )
    return pd.DataFrame(found.fetchall(), columns=["rows", "value", "events"], dtype=float)
