"""The options of `rare`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from rarecast.workflows.options import Flag, SamplingOptions, columns_flag, listed


def by_column(example: str, given: Iterable[str]) -> dict[str, list[str]]:
    """The lists in flags such as `COL=A,B`, by column."""
    lists = {}
    for text in given:
        name, _, items = (part.strip() for part in text.partition("="))
        if not name or not listed([items]):
            raise ValueError(f"{text!r} names no column and list. Write it like {example}.")
        if name in lists:
            raise ValueError(f"It is given twice for {name!r}. Keep one.")
        lists[name] = listed([items])
    return lists


def _by_column(metavar: str, text: str, example: str) -> Flag:
    return Flag(metavar, text, repeated=True, parse=partial(by_column, example))


def _whole_number(text: str) -> int:
    with suppress(ValueError):
        if (number := float(re.sub(r",(?=\d{3}\b)", "", text))).is_integer():
            return int(number)
    raise ValueError(f"{text!r} is not a whole number such as 2000000 or 2e6.")


@dataclass(frozen=True, kw_only=True)
class _TableOptions:
    keys: Annotated[Sequence[str], columns_flag("The columns to cross-classify by.", "A,B,C")]
    population_size: Annotated[
        int | None,
        Flag("N", "Without it or --weight, the file is the population.", parse=_whole_number),
    ] = None
    threshold: Annotated[int, Flag("N", "A population count below it is rare.", min=1)] = 5
    fdr: Annotated[float, Flag("P", "The tolerated share of false discoveries.")] = 0.05
    ordinal: Annotated[Sequence[str] | None, columns_flag("Keys whose levels have an order.")] = (
        None
    )
    levels: Annotated[
        Mapping[str, list[str]] | None,
        _by_column("COL=A,B,C", "A key's levels, in order if it is ordinal.", "size=small,large"),
    ] = None
    bin: Annotated[
        Mapping[str, list[str]] | None,
        _by_column("COL=EDGES", "Such as age=20,40,60.", "age=20,40,60"),
    ] = None
    count: Annotated[str | None, Flag("COL", "The records that each row stands for.")] = None
    weight: Annotated[str | None, Flag("COL", "Survey weights.")] = None
    model: Annotated[str, Flag("NAME", "auto, dirichlet, loglinear or network.")] = "auto"
    prior: Annotated[
        str | None, Flag("NAME|NUMBER", "Flattening: trybula, lidstone, tiny or a number.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class RareOptions(SamplingOptions, _TableOptions):
    """Everything that `rare` takes but its files."""
