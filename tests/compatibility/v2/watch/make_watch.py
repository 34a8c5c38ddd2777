"""How the stores beside this file were made. Those of a released format are never made again."""

import shutil
from pathlib import Path

import pandas as pd

import rarecast as rc

HERE = Path(__file__).parent
COLUMNS = {"entity": ["carrier", "origin"], "time": "date", "value": "cancelled"}
COSTS = {"pass": {"fraud": "cancelled"}, "flag": {"normal": 3}}


def flights(first, last):
    rows = rc.datasets.flight_days()
    return rows[rows["carrier"].isin(["AA", "DL"]) & rows["date"].between(first, last)]


def go_on(watch):
    """A late day, a new day and a changed verdict. Gives the decisions and the cases after them."""
    watch.update(
        pd.concat([flights("2013-02-07", "2013-02-07"), flights("2013-02-11", "2013-02-11")])
    )
    watch.verdicts({"case": 1, "verdict": "normal"})
    return {"decisions": watch.decisions().query("date > '2013-02-05'"), "cases": watch.cases()}


if __name__ == "__main__":
    for baseline in "fixed", "tracking":
        store, copy = HERE / baseline, HERE / "copy"
        shutil.rmtree(store, ignore_errors=True)
        options = {"baseline": baseline, "draws": 50, "chains": 2, "random_seed": 1, "horizon": 5}
        history = flights("2013-01-15", "2013-02-06")
        options |= {"trials": "scheduled", "costs": COSTS, "capacity": 4}
        with rc.Watch.create(store, history, **COLUMNS, **options) as watch:
            watch.update(flights("2013-02-08", "2013-02-10"))
            watch.verdicts(watch.cases().head(2).assign(verdict="fraud"))
        with rc.Watch.open(shutil.copytree(store, copy)) as watch:
            for name, table in go_on(watch).items():
                table.to_csv(HERE / f"{baseline}.{name}.csv", index=False)
        shutil.rmtree(copy)
