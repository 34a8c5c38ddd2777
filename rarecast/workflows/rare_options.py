"""The options of `rare` and `protect`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from rarecast.workflows.options import Flag, SamplingOptions, columns_flag, listed

Lists = Mapping[str, list[str]] | None
Columns = Sequence[str] | None


def _lists(example: str, given: Iterable[str]) -> dict[str, list[str]]:
    """The lists in flags such as `COL=A,B`, by column."""
    lists = {}
    for text in given:
        name, _, items = (part.strip() for part in text.partition("="))
        if not name or not listed([items]):
            raise ValueError(f"{text!r} names no column and value. Write it like {example}.")
        if name in lists:
            raise ValueError(f"It is given twice for {name!r}. Keep one.")
        lists[name] = listed([items])
    return lists


def _numbers(example: str, given: Iterable[str]) -> dict[str, list[float]]:
    lists = _lists(example, given)
    try:
        return {name: [float(item) for item in items] for name, items in lists.items()}
    except ValueError:
        raise ValueError(f"Its values must be numbers, as in {example}.") from None


def _importances(given: Iterable[str]) -> dict[str, float]:
    lists = _numbers("age=3", given)
    if any(len(items) > 1 for items in lists.values()):
        raise ValueError("Give one number for each key, as in age=3 or age=0.5.")
    return {name: items[0] for name, items in lists.items()}


def _whole_number(text: str) -> int:
    with suppress(ValueError):
        if (number := float(re.sub(r",(?=\d{3}\b)", "", text))).is_integer():
            return int(number)
    raise ValueError(f"{text!r} is not a whole number such as 2000000 or 2e6.")


_POPULATION = "The size of the population. Without it or --weight, the file is the population."
_THRESHOLD = Flag("N", "A record is rare if fewer people than this share its keys.", min=1)
_LEVELS = Flag(
    "KEY=A,B,C",
    "All the levels of a key, in order if it is ordinal.",
    repeated=True,
    parse=partial(_lists, "size=small,large"),
)
_BIN = Flag(
    "KEY=EDGES",
    "Cut a numeric key into bands, as in age=20,40,60.",
    repeated=True,
    parse=partial(_numbers, "age=20,40,60"),
)
_MISSING = Flag(
    "level|wildcard",
    "Whether a missing key is a value of its own (the default of rare) or matches any value "
    "(the default of protect).",
)
_MISSING_CODE = Flag(
    "KEY=A,B",
    "Values of a key that mean missing, as in age=-9,999.",
    repeated=True,
    parse=partial(_lists, "age=-9,999"),
)
_IMPORTANCE = Flag(
    "KEY=W",
    "The cost of blanking one value of a key. [default: 1]",
    repeated=True,
    parse=_importances,
)
_RECODE = Flag(
    "FILE|bands",
    "Allow coarser keys where they save more than they lose: the groups in FILE, and bands of "
    "the ordinal keys. The word bands allows those alone.",
)


@dataclass(frozen=True, kw_only=True)
class _TableOptions:
    keys: Annotated[
        Sequence[str],
        columns_flag(
            "The columns whose combination may be rare, such as those that an intruder could know.",
            "A,B,C",
        ),
    ]
    population_size: Annotated[int | None, Flag("N", _POPULATION, parse=_whole_number)] = None
    threshold: Annotated[int, _THRESHOLD] = 5
    fdr: Annotated[
        float,
        Flag("P", "The false discovery rate: the share of the cells called rare that may not be."),
    ] = 0.05
    ordinal: Annotated[Columns, columns_flag("The keys whose levels have an order.")] = None
    levels: Annotated[Lists, _LEVELS] = None
    bin: Annotated[Mapping[str, list[float]] | None, _BIN] = None
    count: Annotated[str | None, Flag("COL", "The number of records that each row stands for.")] = (
        None
    )
    weight: Annotated[
        str | None,
        Flag("COL", "Survey weights. Their sum is the population size, unless that is given."),
    ] = None
    missing: Annotated[str | None, _MISSING] = None
    missing_code: Annotated[Lists, _MISSING_CODE] = None
    household: Annotated[
        str | None,
        Flag("COL", "Each record's household, for the risk that any member is identified."),
    ] = None
    sensitive: Annotated[
        Columns, columns_flag("Columns for which to measure how surely the keys reveal them.")
    ] = None
    model: Annotated[
        str, Flag("NAME", "dirichlet, loglinear, network, or auto for a mixture of the last two.")
    ] = "auto"
    prior: Annotated[
        str | None,
        Flag(
            "NAME|NUMBER",
            "A count to add to every cell: trybula, lidstone, tiny or a number. Without "
            "--model, it selects dirichlet.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class RareOptions(SamplingOptions, _TableOptions):
    """Everything that `rare` takes but its files."""


@dataclass(frozen=True, kw_only=True)
class _RuleOptions:
    max_risk: Annotated[
        float | None,
        Flag("P", "The largest chance of being rare that a record may keep. [default: 0.1]"),
    ] = None
    harm: Annotated[
        float | None,
        Flag(
            "H",
            "In place of --max-risk, how many blanks it is worth to avoid releasing one rare "
            "record.",
        ),
    ] = None
    k: Annotated[
        int | None,
        Flag("K", "Also blank until at least K records of the file match each record.", min=1),
    ] = None
    importance: Annotated[Mapping[str, float] | None, _IMPORTANCE] = None
    recode: Annotated[str | None, _RECODE] = None


@dataclass(frozen=True, kw_only=True)
class ProtectOptions(RareOptions, _RuleOptions):
    """Everything that `protect` takes but its files."""

    threshold: Annotated[int, _THRESHOLD] = 3
