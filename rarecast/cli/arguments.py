"""Each command's arguments, as a dataclass that Typer fills in and `commands.run` carries out.

A dataclass lists the fields of its last base first, so bases go from least to most important.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import rarecast

app = typer.Typer(add_completion=False, rich_markup_mode=None)


class Format(StrEnum):
    """The format of the tables that a command writes."""

    csv = "csv"
    parquet = "parquet"


def _option(metavar: str, text: str, *flags: str, **limits: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, **limits)


def _whole_number(text: str) -> int:
    with suppress(ValueError):
        if (number := float(re.sub(r",(?=\d{3}\b)", "", text))).is_integer():
            return int(number)
    raise typer.BadParameter(f"{text!r} is not a whole number such as 2000000 or 2e6.")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rarecast {rarecast.__version__}")
        raise typer.Exit


@app.callback()
def _rarecast(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Bayesian decisions about rare events.

    Exit status: 0 done, 2 bad input, 3 outputs written but diagnostics failed.
    """


_FILE = typer.Argument(
    metavar="FILE", help="CSV or TSV (compressed or not), xlsx, Parquet, or a folder of Parquet."
)
_FIT = typer.Argument(metavar="FIT", help="The fit.nc that detect or rare wrote.")
_OUT = _option("DIR", "The folder to write to.")


@dataclass(frozen=True, kw_only=True)
class Files:
    """How the input is read and the output written."""

    format: Annotated[Format | None, typer.Option(help="Of the tables written. [default: csv]")] = (
        None
    )
    date_order: Annotated[str | None, _option("dmy|mdy|ymd", "Settles 01/02/2024.")] = None
    decimal: Annotated[str | None, _option(".|,", "The decimal mark. Settles 35.616.")] = None
    letter_case: Annotated[
        str | None, _option("merge|keep", "For labels that differ only in case.")
    ] = None
    totals: Annotated[
        str | None, _option("drop|keep", "For rows that look like totals or notes.")
    ] = None
    encoding: Annotated[str | None, _option("NAME", "If not Unicode or Windows-1252.")] = None
    delimiter: Annotated[str | None, _option("CHAR", "If not , ; | or a tab.")] = None
    sheet: Annotated[str | None, _option("NAME", "The sheet of a workbook.")] = None
    scheduler: Annotated[
        str | None, _option("ADDRESS", "Run on this Dask cluster, such as tcp://head:8786.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How the posterior is drawn."""

    draws: Annotated[int | None, _option("N", "Draws kept in each chain.", min=1, max=10**6)] = None
    chains: Annotated[int, _option("N", "Chains to run.", min=1, max=64)] = 4
    seed: Annotated[int | None, _option("N", "Repeats a run.", min=0)] = None


@dataclass(frozen=True, kw_only=True)
class Acting:
    """How beliefs become actions, and how those are judged."""

    cost: Annotated[
        list[str] | None,
        _option("ACTION:STATE=EXPR", "Such as pass:fraud=minutes. Give one for each cost."),
    ] = None
    capacity: Annotated[int | None, _option("N", "Most interventions a time step.", min=0)] = None
    truth: Annotated[str | None, _option("COL", "True states, used only to evaluate.")] = None


@dataclass(frozen=True, kw_only=True)
class _Monitoring:
    file: Annotated[Path, _FILE]
    out: Annotated[Path, _OUT]
    time: Annotated[str, _option("COL", "Dates, timestamps or numbered steps.")]
    entity: Annotated[list[str] | None, _option("A,B", "Whose row it is.")] = None
    value: Annotated[
        list[str] | None, _option("A,B", "What is observed. Without it, rows are counted.")
    ] = None
    states: Annotated[str, _option("NAMES|N", "Names, or how many.")] = "normal,fraud"
    order: Annotated[
        str, _option("increasing|decreasing", "How the mean runs from the first state on.")
    ] = "increasing"
    emission: Annotated[str, _option("NAME", "The value's distribution.")] = "auto"
    trials: Annotated[str | None, _option("COL", "What the value is counted out of.")] = None
    exposure: Annotated[str | None, _option("COL", "What the value is proportional to.")] = None
    every: Annotated[str | None, _option("STEP", "Such as 1h, 1D, 1W or 1M.")] = None
    aggregate: Annotated[str | None, _option("sum|count|mean", "Merges a step's rows.")] = None
    absent: Annotated[str, _option("missing|zero", "A step with no row.")] = "missing"
    pooled: Annotated[bool, typer.Option("--pooled", help="Give entities no own level.")] = False
    covariates: Annotated[list[str] | None, _option("A,B", "What else moves the mean.")] = None
    prevalence: Annotated[float | None, _option("P", "The rare state's share of steps.")] = None
    duration: Annotated[float | None, _option("STEPS", "Its mean length.")] = None
    known_state: Annotated[str | None, _option("COL", "Verdicts that inform the model.")] = None
    known_at: Annotated[str | None, _option("COL", "When each verdict came.")] = None
    method: Annotated[str, _option("NAME", "nuts, gibbs or metropolis.")] = "auto"


@app.command("detect")
@dataclass(frozen=True, kw_only=True)
class Detect(Files, Sampling, Acting, _Monitoring):
    """Watch entities over time, and choose whom to act on.

    Fits a hidden Markov model. Writes decisions.csv, report.html, summary.json, fit.nc and
    checkpoint.nc.
    """


@dataclass(frozen=True, kw_only=True)
class _Counting:
    file: Annotated[Path, _FILE]
    out: Annotated[Path, _OUT]
    keys: Annotated[list[str], _option("A,B,C", "The columns to cross-classify by.")]
    population_size: Annotated[
        int | None,
        _option("N", "Without it or --weight, the file is the population.", parser=_whole_number),
    ] = None
    threshold: Annotated[int, _option("N", "A population count below it is rare.", min=1)] = 5
    fdr: Annotated[float, _option("P", "The tolerated share of false discoveries.")] = 0.05
    ordinal: Annotated[list[str] | None, _option("A,B", "Keys whose levels have an order.")] = None
    levels: Annotated[
        list[str] | None, _option("COL=A,B,C", "A key's levels, in order if it is ordinal.")
    ] = None
    bin: Annotated[list[str] | None, _option("COL=EDGES", "Such as age=20,40,60.")] = None
    count: Annotated[str | None, _option("COL", "The records that each row stands for.")] = None
    weight: Annotated[str | None, _option("COL", "Survey weights.")] = None
    model: Annotated[str, _option("NAME", "auto, dirichlet, loglinear or network.")] = "auto"
    prior: Annotated[
        str | None, _option("NAME|NUMBER", "Flattening: trybula, lidstone, tiny or a number.")
    ] = None


@app.command("rare")
@dataclass(frozen=True, kw_only=True)
class Rare(Files, Sampling, _Counting):
    """Find rare combinations of categories, and the disclosure risk.

    Writes cells.csv, records.csv, report.html, summary.json and fit.nc.
    """


@dataclass(frozen=True, kw_only=True)
class _Scoring:
    fit: Annotated[Path, _FIT]
    file: Annotated[Path, _FILE]
    out: Annotated[Path, _OUT]
    resume: Annotated[Path | None, _option("CHECKPOINT", "Continue from an earlier run.")] = None


@app.command("score")
@dataclass(frozen=True, kw_only=True)
class Score(Files, Acting, _Scoring):
    """Score new rows with a saved fit.

    Reuses the fit's columns, costs, thresholds and reading options, except those given here.
    Writes summary.json, and either decisions.csv and checkpoint.nc or records.csv.
    """


@app.command("report")
@dataclass(frozen=True, kw_only=True)
class Report:
    """Write the HTML report of a saved fit."""

    fit: Annotated[Path, _FIT]
    out: Annotated[Path, _option("FILE", "The page to write.")]


@app.command("demo")
@dataclass(frozen=True, kw_only=True)
class Demo:
    """Run both jobs on real data: flight cancellations and a census sample."""

    out: Annotated[Path, _OUT] = Path("rarecast-demo")


def parse(words: list[str]) -> object:
    """The request that the words make, or an exit status if they asked for help or the version."""
    return typer.main.get_command(app).main(words, "rarecast", standalone_mode=False)
