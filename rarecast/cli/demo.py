"""`demo`: the jobs on the shipped data, by the commands that a user would type."""

import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rarecast.workflows.options import OUT, Flag

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_SHARE = 0.05
_KEYS = ["sex", "race", "marital", "workclass", "education", "age"]
_SEED = 1
_FLIGHTS = (
    "--entity carrier,origin --time date --value cancelled --trials scheduled "
    "--states normal,disrupted"
)
_COSTS = "--cost pass:disrupted=cancelled --cost flag:normal=3 --capacity 10"
_FIRST_DAY = "2013-12-05"
_CONFIRMED_FROM = 10  # cancellations at a case's peak
_DATA_ONLY = Flag(
    None, "Only write the data: a history, a file for each later day, and a census sample."
)


def command(
    out: Annotated[Path, OUT] = Path("rarecast-demo"),
    data_only: Annotated[bool, _DATA_ONLY] = False,
) -> int:
    """Run the commands on real data: flight cancellations and a census sample."""
    from rarecast import datasets
    from rarecast.models.display import printable
    from rarecast.workflows.folder import Folder

    population, flights = datasets.adult(), datasets.flight_days()
    sample = population.sample(frac=_SAMPLE_SHARE, random_state=_SEED)
    later = flights["date"] >= _FIRST_DAY
    files = {"history.csv": flights[~later], "flight_days.csv": flights, "adult_sample.csv": sample}
    days = {f"{day:%Y-%m-%d}.csv": rows for day, rows in flights[later].groupby("date")}
    for folder, frames in (out, files), (out / "days", days):
        with Folder(folder, list(frames)).writing() as staging:
            for name, frame in frames.items():
                frame.to_csv(staging / name, index=False)
    if data_only:
        print(f"Wrote {', '.join(files)} and {len(days)} daily files in days/ to {printable(out)}")
        return 0

    status = _mornings(out)
    title = "2. On which days of the whole year were the airlines disrupted?"
    options = f"{_FLIGHTS} --pooled --seed {_SEED} --out"
    monitoring = _show(title, "detect", out / "flight_days.csv", options, out / "flights")
    title = f"3. Who in a {_SAMPLE_SHARE:.0%} sample of census records could be singled out?"
    keys = f"--keys {','.join(_KEYS)} --ordinal age"
    options = f"{keys} --population-size {len(population)} --seed {_SEED} --out"
    rarity = _show(title, "rare", out / "adult_sample.csv", options, out / "adult")
    print(f"\n{_truth(population, sample)}")
    print(f"\nThe last morning's report is {printable(out / 'demo-store/latest/report.html')}")
    return max(status, monitoring, rarity)


def _show(title: str, *parts: str | Path) -> int:
    """Print a command under its title, and run it. A path is one word, whatever it holds."""
    from rarecast.cli import main
    from rarecast.models.display import printable

    words = [word for x in parts for word in (x.split() if isinstance(x, str) else [str(x)])]
    print(f"\n{title}\n$ rarecast {printable(shlex.join(words))}\n", flush=True)
    return main(words)


def _mornings(out: Path) -> int:
    """A week of `watch` in December 2013, with a missed file and an analyst's verdicts."""
    import pandas as pd

    store = out / "demo-store"
    shutil.rmtree(store, ignore_errors=True)  # an earlier demo's
    title = "1. Which of New York's airlines are disrupted? The first run fits eleven months."
    options = f"{_FLIGHTS} {_COSTS} --seed {_SEED}"
    statuses = [_show(title, "watch", out / "history.csv", "--store", store, options)]
    if not (store / "latest").exists():
        return statuses[0]

    def morning(title: str, day: int, *more: str | Path) -> None:
        file = out / f"days/2013-12-{day:02}.csv"
        statuses.append(_show(title, "watch", file, "--store", store, *more))

    morning("Each later run needs only the day's file and the store.", 5)
    cases = pd.read_csv(store / "latest/cases.csv").query("status in ['new', 'open']")
    cases["verdict"] = (cases["seen"] >= _CONFIRMED_FROM).map({True: "disrupted", False: "normal"})
    cases.to_csv(out / "verdicts.csv", index=False)
    morning(
        "An analyst types verdicts into cases.csv. Here a rule stands in for one, and confirms "
        f"each case with at least {_CONFIRMED_FROM} cancellations.",
        *(6, "--verdicts", out / "verdicts.csv"),
    )
    morning("The file of 7 December is missed.", 8)
    morning("It comes late, and the days after it are scored again.", 7)
    return max(statuses)


def _truth(population: "pd.DataFrame", sample: "pd.DataFrame") -> str:
    """The figures that `rare` estimates, counted in the population that it never saw."""
    sample_uniques = sample.index[~sample.duplicated(_KEYS, keep=False)]
    counts = population.groupby(_KEYS, observed=True).transform("size")[sample_uniques]
    return (
        f"Here the population is known. In truth {(counts == 1).sum():,} of the sample's records "
        f"are unique in it, and the expected matches are {(1 / counts).sum():,.0f}."
    )
