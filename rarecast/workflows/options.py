"""The options of the workflows, as Python gives them. Each `Flag` says how a command does.

A dataclass lists the fields of its last base first, so bases go from least to most important.
"""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any


@dataclass(frozen=True)
class Flag:
    """How a field or a parameter is typed on the command line.

    It is named after the field, unless it has a `name` or is `positional`. `parse` makes the value
    from the text or, if the flag may be `repeated`, from the list of texts.
    """

    metavar: str | None
    help: str
    _: KW_ONLY
    name: str | None = None
    positional: bool = False
    repeated: bool = False
    parse: Callable[[Any], object] | None = None
    min: int | None = None
    max: int | None = None


def listed(given: Iterable[str] | None) -> list[str]:
    """The names in flags such as `A,B`. One that holds a comma goes in double quotes."""
    rows = (
        next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
        for text in given or ()
    )
    return [name.strip() for row in rows for name in row if name.strip()]


def columns_flag(text: str, metavar: str = "A,B") -> Flag:
    """A flag that names several columns."""
    return Flag(metavar, text, repeated=True, parse=listed)


def _states(text: str) -> int | list[str]:
    return int(text) if text.isdecimal() else listed([text])


class Format(StrEnum):
    """The format of the tables that a command writes."""

    csv = "csv"
    parquet = "parquet"


Names = str | Sequence[str] | None
FILE = Flag(
    "FILE",
    "CSV or TSV (compressed or not), xlsx, Parquet, or a folder of Parquet.",
    positional=True,
)
FIT = Flag("FIT", "The fit.nc that detect or rare wrote.", positional=True)
OUT = Flag("DIR", "The folder to write to.")


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """What settles an ambiguous file, as in `rarecast.read`."""

    date_order: Annotated[str | None, Flag("dmy|mdy|ymd", "How to read 01/02/2024.")] = None
    decimal: Annotated[str | None, Flag(".|,", "The decimal mark, as in 35.616.")] = None
    letter_case: Annotated[
        str | None, Flag("merge|keep", "For labels that differ only in letter case.")
    ] = None
    totals: Annotated[str | None, Flag("drop|keep", "For rows that look like totals.")] = None
    encoding: Annotated[str | None, Flag("NAME", "If it is not Unicode or Windows-1252.")] = None
    delimiter: Annotated[str | None, Flag("CHAR", "If it is not , ; | or a tab.")] = None
    sheet: Annotated[str | None, Flag("NAME", "The sheet of a workbook.")] = None


@dataclass(frozen=True, kw_only=True)
class Files(ReadingOptions):
    """A command's input and its output folder."""

    file: Annotated[Path, FILE]
    out: Annotated[Path, OUT]
    format: Annotated[Format | None, Flag(None, "Of the tables written. [default: csv]")] = None
    scheduler: Annotated[
        str | None, Flag("ADDRESS", "Run on this Dask cluster, such as tcp://head:8786.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """How the posterior is drawn."""

    draws: Annotated[int | None, Flag("N", "Draws kept in each chain.", min=1, max=10**6)] = None
    chains: Annotated[int, Flag("N", "Chains to run.", min=1, max=64)] = 4
    random_seed: Annotated[int | None, Flag("N", "Repeats a run.", name="--seed", min=0)] = None


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """How beliefs become actions. `costs` is a `Costs`, its mapping, or the flags' texts."""

    costs: Annotated[
        Mapping[str, Any] | Sequence[str] | object,
        Flag(
            "ACTION:STATE=EXPR",
            "What an action costs in a state, such as pass:fraud=minutes. Repeat it for each cost.",
            name="--cost",
            repeated=True,
        ),
    ] = None
    capacity: Annotated[int | None, Flag("N", "The most interventions a time step.", min=0)] = None
    truth: Annotated[str | None, Flag("COL", "True states, used only to evaluate.")] = None
    keep: Annotated[Names, columns_flag("Columns to copy to the decisions, such as an id.")] = None


@dataclass(frozen=True, kw_only=True)
class _ModelOptions:
    time: Annotated[str, Flag("COL", "Dates, timestamps or numbered steps.")]
    entity: Annotated[Names, columns_flag("The columns that say whose row it is.")] = None
    value: Annotated[Names, columns_flag("What is observed. Without it, rows are counted.")] = None
    states: Annotated[
        int | Sequence[str], Flag("NAMES|N", "The states' names, or how many.", parse=_states)
    ] = ("normal", "fraud")
    baseline: Annotated[
        str,
        Flag("fixed|tracking|auto", "Whether what is usual is fixed, or follows an entity's past."),
    ] = "fixed"
    direction: Annotated[
        str | None, Flag("up|down|both", "Which way an event moves the value. [default: up]")
    ] = None
    season: Annotated[
        str | Sequence[str | float],
        Flag("auto|none|1D,7D", "The seasons of a tracking baseline.", parse=str),
    ] = "auto"
    order: Annotated[
        str, Flag("increasing|decreasing", "How the mean runs from the first state on.")
    ] = "increasing"
    emission: Annotated[str, Flag("NAME", "The value's distribution.")] = "auto"
    trials: Annotated[str | None, Flag("COL", "What the value is counted out of.")] = None
    exposure: Annotated[str | None, Flag("COL", "What the value is proportional to.")] = None
    every: Annotated[
        str | float | None,
        Flag("STEP", "The time step: 1h, 1D, 1W, 1M and so on, or row.", parse=str),
    ] = None
    aggregate: Annotated[str | None, Flag("sum|count|mean", "Merges a step's rows.")] = None
    absent: Annotated[str, Flag("missing|zero", "What a step with no row means.")] = "missing"
    pooled: Annotated[bool, Flag(None, "Give entities no level of their own.")] = False
    covariates: Annotated[Names, columns_flag("Other columns that move the mean.")] = None
    prevalence: Annotated[float | None, Flag("P", "The rare state's share of steps.")] = None
    duration: Annotated[float | None, Flag("STEPS", "The rare state's mean length.")] = None
    known_state: Annotated[str | None, Flag("COL", "Verdicts that inform the model.")] = None
    known_at: Annotated[str | None, Flag("COL", "When each verdict came.")] = None
    method: Annotated[str, Flag("NAME", "The sampler: nuts, gibbs or metropolis.")] = "auto"


@dataclass(frozen=True, kw_only=True)
class DetectOptions(SamplingOptions, PolicyOptions, _ModelOptions):
    """Everything that `detect` takes but its files."""
