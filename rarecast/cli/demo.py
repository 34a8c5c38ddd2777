"""`demo`: both jobs on the shipped data, by the commands that a user would type."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rarecast.workflows.options import OUT

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_SHARE = 0.05
_KEYS = ["sex", "race", "marital", "workclass", "education", "age"]
_SEED = 1


def command(out: Annotated[Path, OUT] = Path("rarecast-demo")) -> int:
    """Run both jobs on real data: flight cancellations and a census sample."""
    from rarecast import datasets
    from rarecast.cli import main
    from rarecast.models.display import printable
    from rarecast.workflows.folder import Folder

    population = datasets.adult()
    sample = population.sample(frac=_SAMPLE_SHARE, random_state=_SEED)
    files = {"flight_days.csv": datasets.flight_days(), "adult_sample.csv": sample}
    with Folder(out, list(files)).writing() as staging:
        for name, frame in files.items():
            frame.to_csv(staging / name, index=False)

    def show(title: str, name: str, file: str, folder: str, options: str) -> int:
        words = [name, str(out / file), *options.split(), "--seed", str(_SEED)]
        words += ["--out", str(out / folder)]
        print(f"\n{title}\n$ rarecast {printable(shlex.join(words))}\n", flush=True)
        return main(words)

    monitoring = show(
        "1. On which days of 2013 were New York's airlines disrupted?",
        "detect",
        "flight_days.csv",
        "flights",
        "--entity carrier,origin --time date --value cancelled --trials scheduled "
        "--states normal,disrupted --pooled",
    )
    rarity = show(
        f"2. Who in a {_SAMPLE_SHARE:.0%} sample of census records could be singled out?",
        "rare",
        "adult_sample.csv",
        "adult",
        f"--keys {','.join(_KEYS)} --ordinal age --population-size {len(population)}",
    )
    print(f"\n{_truth(population, sample)}")
    return max(monitoring, rarity)


def _truth(population: "pd.DataFrame", sample: "pd.DataFrame") -> str:
    """The figures that `rare` estimates, counted in the population that it never saw."""
    sample_uniques = sample.index[~sample.duplicated(_KEYS, keep=False)]
    counts = population.groupby(_KEYS, observed=True).transform("size")[sample_uniques]
    return (
        f"Here the population is known. In truth {(counts == 1).sum():,} of the sample's records "
        f"are unique in it, and the expected matches are {(1 / counts).sum():,.0f}."
    )
