"""Protection of samples from known populations, beside sdcMicro's local suppression.

It needs `Rscript` with sdcMicro. Each sample's figures are kept in `--results`, so a run that is
stopped goes on where it left off. Delete the folder to start afresh. `--large` protects 100,000
records with 12 keys instead.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import rarecast as rc
from benchmarks.common import SHARED, peak_gigabytes, show

ADULT = ["sex", "race", "marital", "workclass", "education", "age"]
# The file, the share sampled, the keys, and the ordinal ones among them.
CASES = {
    "Adult 2%": ("adult", 0.02, ADULT, ["age"]),
    "Adult 5%": ("adult", 0.05, ADULT, ["age"]),
    "Adult 10%": ("adult", 0.1, ADULT, ["age"]),
    "shipments 10%": (
        "shipments",
        0.1,
        ["mode", "product_group", "year", "country", "vendor"],
        ["year"],
    ),
    "flights 1%": (
        "flights",
        0.01,
        ["origin", "month", "carrier", "hour", "dest"],
        ["month", "hour"],
    ),
}
SDCMICRO = """
suppressMessages(library(sdcMicro))
given <- read.csv("given.csv"); ours <- read.csv("ours.csv")
theirs <- localSuppression(given, keyVars = names(given), k = 3)$xAnon
write.csv(theirs, "theirs.csv", row.names = FALSE)
cat(min(freqCalc(ours, names(ours))$fk))
"""


def true_counts(everyone: pd.DataFrame, released: pd.DataFrame) -> np.ndarray:
    """For each released record, the people who agree with it on the keys that it has left."""
    counts, has = np.full(len(released), len(everyone)), released.notna()
    for _, rows in has.groupby(list(has)).indices.items():
        if keys := list(has.columns[has.iloc[rows[0]]]):
            wanted = released.iloc[rows][keys].astype(int)
            people = everyone[keys].merge(wanted.drop_duplicates()).value_counts().reset_index()
            counts[rows] = wanted.merge(people, how="left")["count"]
    return counts


def outcome(everyone: pd.DataFrame, released: pd.DataFrame) -> dict[str, float]:
    counts = true_counts(everyone, released)
    return {
        "blanks": int(released.isna().sum().sum()),
        "unique": int((counts == 1).sum()),
        "rare": int((counts < 3).sum()),
        "matches": (1 / counts).sum(),
    }


def timed(work, *given, **options):
    began = time.process_time()
    return work(*given, **options), time.process_time() - began


def ours(fit, sample: pd.DataFrame, everyone: pd.DataFrame, **options):
    safe, seconds = timed(rc.protect, fit, sample, population_size=len(everyone), **options)
    predicted = {
        "predicted unique": safe.after.population_uniques,
        "predicted rare": safe.at_risk[1],
    }
    return safe.to_frame(), outcome(everyone, safe.to_frame()) | predicted | {"seconds": seconds}


def measure(name: str, seed: int) -> list[dict[str, object]]:
    """The figures of one sample, a row for each method."""
    file, share, keys, ordinal = CASES[name]
    everyone = pd.read_parquet(SHARED / "data" / f"{file}.parquet")[keys]
    # Both tools get the same numbers, in which an unknown value is a level like any other.
    everyone = everyone.apply(lambda key: pd.factorize(key, sort=True, use_na_sentinel=False)[0])
    size = round(share * len(everyone))
    sample = everyone.iloc[np.random.default_rng(seed).choice(len(everyone), size, replace=False)]
    model = rc.Stack(rc.Table.from_frame(sample, keys, ordinal=ordinal))
    fit, fit_seconds = timed(rc.fit, model, random_seed=seed, progressbar=False)

    risk = rc.disclosure_risk(fit, population_size=len(everyone))
    _, default = ours(fit, sample, everyone)
    _, lenient = ours(fit, sample, everyone, max_risk=0.2)
    anonymous, with_k = ours(fit, sample, everyone, k=3)
    bins = {ordinal[-1]: range(0, everyone[ordinal[-1]].max(), 5)}
    _, what_if_seconds = timed(risk.what_if, bins=bins)
    default |= {"fit seconds": fit_seconds, "what_if seconds": what_if_seconds}
    with tempfile.TemporaryDirectory() as folder:
        sample.to_csv(Path(folder, "given.csv"), index=False)
        anonymous.to_csv(Path(folder, "ours.csv"), index=False)
        said = subprocess.check_output(["Rscript", "-e", SDCMICRO], cwd=folder, text=True)
        theirs = outcome(everyone, pd.read_csv(Path(folder, "theirs.csv")))
    with_k["least count"] = float(said.split()[-1])
    methods = {"sdcMicro, k = 3": theirs, "default": default}
    methods |= {"--max-risk 0.2": lenient, "--k 3": with_k}
    return [{"sample": name, "seed": seed, "method": m, **row} for m, row in methods.items()]


def covered(runs: pd.DataFrame, measure: str) -> str:
    pairs = zip(runs[measure], runs[f"predicted {measure}"], strict=True)
    return f"{sum(lower <= truth <= upper for truth, (_, lower, upper) in pairs)} of {len(runs)}"


def summarise(runs: pd.DataFrame) -> None:
    theirs = runs[runs["method"].str.startswith("sdc")].groupby("sample")["blanks"].mean()
    left = [
        {
            "Sample": name,
            "Runs": len(own),
            "Method": method,
            "Blanks": round(own["blanks"].mean()),
            "Of sdcMicro's": f"{own['blanks'].mean() / theirs[name]:.0%}",
            "Left with F = 1": own["unique"].mean(),
            "Left with F < 3": own["rare"].mean(),
            "Sum of 1/F": own["matches"].mean(),
        }
        for (name, method), own in runs.groupby(["sample", "method"], sort=False)
    ]
    show("Protection beside sdcMicro", left)
    trust = []
    for name, own in runs[runs["method"] == "default"].groupby("sample", sort=False):
        with_k = runs[(runs["sample"] == name) & (runs["method"] == "--k 3")]
        trust.append(
            {
                "Sample": name,
                "Predicted F < 3": np.mean([mean for mean, *_ in own["predicted rare"]]),
                "True F < 3": own["rare"].mean(),
                "Covered, F < 3": covered(own, "rare"),
                "Covered, F = 1": covered(own, "unique"),
                "3-anonymous by sdcMicro": f"{(with_k['least count'] >= 3).sum()} of {len(with_k)}",
                "protect / fit time": own["seconds"].sum() / own["fit seconds"].sum(),
                "what_if / fit time": own["what_if seconds"].sum() / own["fit seconds"].sum(),
            }
        )
    show("The risk that protection predicts, and its time", trust)


def large(people: int = 2_000_000, records: int = 100_000) -> None:
    """Adult, resampled with a tenth of its values swapped, and a region as the twelfth key."""
    rng = np.random.default_rng(0)
    adult = pd.read_parquet(SHARED / "data" / "adult.parquet")
    keys = [*ADULT, "occupation", "relationship", "country", "hours", "income"]
    codes = np.column_stack([pd.factorize(adult[key], sort=True)[0] for key in keys])
    rows = rng.integers(len(adult), size=(people, len(keys)))
    rows = np.where(rng.random(rows.shape) < 0.1, rows, rows[:, :1])
    everyone = pd.DataFrame(codes[rows, np.arange(len(keys))].astype(np.int8), columns=keys)
    everyone["region"] = rng.integers(8, size=people, dtype=np.int8)
    sample = everyone[:records]
    model = rc.Stack(rc.Table.from_frame(sample, list(sample), ordinal=["age", "hours"]))
    fit, fit_seconds = timed(rc.fit, model, random_seed=0, progressbar=False)
    _, row = ours(fit, sample, everyone)
    figures = {
        "Blanks": row["blanks"],
        "Predicted F < 3": str(row["predicted rare"]),
        "True F < 3": row["rare"],
        "Fit, CPU s": fit_seconds,
        "protect, CPU s": row["seconds"],
        "Peak GB": peak_gigabytes(),
    }
    show("Protecting 100,000 records with 12 keys", [figures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--results", type=Path, default=Path("build/protect"))
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    # Kernels are compiled or loaded here, so that no time includes that.
    few = rc.Table.from_frame(rc.datasets.adult().head(200), ADULT[:3])
    rc.protect(rc.fit(rc.Stack(few), draws=20, tune=20, progressbar=False), population_size=2000)
    if options.large:
        return large()
    options.results.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in range(options.samples):
        for name in options.cases:
            file = options.results / f"{name}-{seed}.json"
            if not file.exists():
                file.write_text(json.dumps(measure(name, seed)))
            rows += json.loads(file.read_text())
    return summarise(pd.DataFrame(sorted(rows, key=lambda row: options.cases.index(row["sample"]))))


if __name__ == "__main__":
    main()
