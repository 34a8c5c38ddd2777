"""The options of the workflows, as Python gives them. Each `Flag` says how a command does.

A dataclass lists the fields of its last base first, so bases go from least to most important.
"""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

if TYPE_CHECKING:
    from rarecast.decisions.actions.costs import CostsLike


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
    parse: Callable[..., object] | None = None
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
    "A CSV, Excel, Parquet, Stata or SPSS file, or a folder of Parquet files.",
    positional=True,
)
FIT = Flag("FIT", "The fit.nc that detect or rare wrote.", positional=True)
OUT = Flag("DIR", "The folder to write to.")


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """What settles an ambiguous file, as in `rarecast.read`."""

    date_order: Annotated[
        str | None,
        Flag(
            "dmy|mdy|ymd",
            "How to read 01/02/2024. For times such as 202405, give year-month, year-week, "
            "epi-week, year-quarter, year-day, fiscal-year or number.",
        ),
    ] = None
    decimal: Annotated[str | None, Flag(".|,", "The decimal mark, if 35.616 could be either.")] = (
        None
    )
    letter_case: Annotated[
        str | None, Flag("merge|keep", "What to do with labels such as Air and AIR.")
    ] = None
    totals: Annotated[
        str | None, Flag("drop|keep", "What to do with rows of totals or footnotes.")
    ] = None
    encoding: Annotated[
        str | None, Flag("NAME", "The text's encoding, if it is not Unicode or Windows-1252.")
    ] = None
    delimiter: Annotated[
        str | None, Flag("CHAR", "What splits the columns, if not , ; | or a tab.")
    ] = None
    sheet: Annotated[str | None, Flag("NAME", "The sheet of a workbook.")] = None


@dataclass(frozen=True, kw_only=True)
class Files(ReadingOptions):
    """A command's input and its output folder."""

    file: Annotated[Path, FILE]
    out: Annotated[Path, OUT]
    format: Annotated[
        Format | None, Flag(None, "The format of the tables that are written. [default: csv]")
    ] = None
    scheduler: Annotated[
        str | None, Flag("ADDRESS", "Run on this Dask cluster, such as tcp://head:8786.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """How the posterior is drawn."""

    draws: Annotated[
        int | None,
        Flag(
            "N",
            "Posterior draws to keep in each chain. By default the model chooses.",
            min=1,
            max=10**6,
        ),
    ] = None
    chains: Annotated[int, Flag("N", "Separate runs of the sampler.", min=1, max=64)] = 4
    random_seed: Annotated[
        int | None, Flag("N", "A seed, so that the run can be repeated.", name="--seed", min=0)
    ] = None


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """How beliefs become actions. `costs` is a `Costs`, its mapping, or the flags' texts."""

    costs: Annotated[
        "CostsLike | Sequence[str] | None",
        Flag(
            "ACTION:STATE=EXPR",
            "What an action costs in a state, as a number or arithmetic on columns: "
            "pass:fraud=amount, or flag:normal=20. Repeat it for each cost. The action pass "
            "means doing nothing. With no costs, the likeliest state wins.",
            name="--cost",
            repeated=True,
        ),
    ] = None
    capacity: Annotated[
        int | None,
        Flag("N", "The most rows to act on in a time step or, with --every row, in a day.", min=0),
    ] = None
    truth: Annotated[
        str | None,
        Flag(
            "COL",
            "The true states, by name or as 0 and 1. They only score the decisions, and the "
            "model never sees them.",
        ),
    ] = None
    keep: Annotated[Names, columns_flag("Columns to copy to the decisions, such as an id.")] = None


@dataclass(frozen=True, kw_only=True)
class _ModelOptions:
    time: Annotated[str, Flag("COL", "The column of dates, timestamps or numbered steps.")]
    entity: Annotated[
        Names,
        columns_flag("The columns that say whose row it is. Without it, the file is one series."),
    ] = None
    value: Annotated[
        Names,
        columns_flag(
            "The column or columns to watch. Without it, the rows of each step are counted."
        ),
    ] = None
    states: Annotated[
        int | Sequence[str],
        Flag(
            "NAMES|N",
            "The names of the hidden states, the usual one first, or their number.",
            parse=_states,
        ),
    ] = ("normal", "fraud")
    baseline: Annotated[
        str,
        Flag(
            "fixed|tracking|auto",
            "Whether what is usual is fixed, or tracks each entity's own level and seasons. "
            "auto chooses from the data, and says why.",
        ),
    ] = "fixed"
    direction: Annotated[
        str | None,
        Flag(
            "up|down|both", "Which way an event moves the value. both needs tracking. [default: up]"
        ),
    ] = None
    season: Annotated[
        str | Sequence[str | float],
        Flag("auto|none|1D,7D", "The lengths of a tracking baseline's seasons.", parse=str),
    ] = "auto"
    order: Annotated[
        str,
        Flag(
            "increasing|decreasing",
            "The order of the states' means. decreasing is the same as --direction down.",
        ),
    ] = "increasing"
    emission: Annotated[
        str,
        Flag(
            "NAME",
            "The value's distribution on a fixed baseline, such as poisson, negative_binomial, "
            "gamma, lognormal or normal.",
        ),
    ] = "auto"
    trials: Annotated[str | None, Flag("COL", "The total that the value is counted out of.")] = None
    exposure: Annotated[
        str | None, Flag("COL", "A size or a period that the value's mean is proportional to.")
    ] = None
    every: Annotated[
        str | float | None,
        Flag(
            "STEP",
            "The time step, such as 15min, 1h, 1D, 1W or 1M. With row, each row is judged by "
            "itself. By default it is found from the times.",
            parse=str,
        ),
    ] = None
    aggregate: Annotated[
        str | None, Flag("sum|count|mean", "How to merge an entity's rows within one step.")
    ] = None
    absent: Annotated[
        str,
        Flag(
            "missing|zero", "Whether a step with no row is unknown, or means that nothing happened."
        ),
    ] = "missing"
    pooled: Annotated[
        bool, Flag(None, "On a fixed baseline, give all entities the same usual level.")
    ] = False
    covariates: Annotated[
        Names,
        columns_flag(
            "Other columns that move the mean or, with tracking, that help it learn from "
            "verdicts. weekend is worked out from the dates."
        ),
    ] = None
    prevalence: Annotated[
        float | None,
        Flag(
            "P",
            "The assumed share of steps that are events. A fixed baseline otherwise learns it, "
            "and tracking takes 0.01.",
        ),
    ] = None
    duration: Annotated[
        float | None,
        Flag("STEPS", "The assumed mean length of an event. By default it is learned."),
    ] = None
    known_state: Annotated[
        str | None,
        Flag("COL", "A column of verdicts for the model to learn from: a state's name, or empty."),
    ] = None
    known_at: Annotated[str | None, Flag("COL", "The column that says when each verdict came.")] = (
        None
    )
    method: Annotated[str, Flag("NAME", "The sampler: nuts, gibbs or metropolis.")] = "auto"


@dataclass(frozen=True, kw_only=True)
class DetectOptions(SamplingOptions, PolicyOptions, _ModelOptions):
    """Everything that `detect` takes but its files."""
