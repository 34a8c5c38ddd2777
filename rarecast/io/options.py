"""What the reader is told: the role of each named column, and how to settle what is ambiguous."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from rarecast.models.dates import ORDERS
from rarecast.models.errors import InputError, choose
from rarecast.models.periods import PERIODS

# "either" is numbers if most values are numbers, and labels otherwise, as suits a covariate.
# "ranked" is numbers or dates only if all are, as suits an ordinal key with a level such as "3+".
# "verbatim" is found by its name, and keeps its values exactly.
type Role = Literal["labels", "numbers", "times", "either", "ranked", "verbatim"]
# What becomes of the columns that have no role.
type Others = Literal["keep", "drop", "infer"]
# By column, the labels of an earlier file, whose spelling a later one must follow.
type Known = Mapping[str, Iterable[str]] | None

_CHOICES = {
    "date_order": (*ORDERS, *PERIODS, "number"),
    "decimal": (".", ","),
    "letter_case": ("merge", "keep"),
    "totals": ("drop", "keep"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `rarecast.read`. None leaves the matter to what the file shows."""

    date_order: str | None = None
    decimal: str | None = None
    letter_case: str | None = None
    totals: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                choose(name.replace("_", " "), getattr(self, name), choices)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"{self.delimiter!r} cannot be a delimiter. Give one such as ';'.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"Unknown encoding {self.encoding!r}. Give a name such as utf-8 or cp1251."
            ) from None


def settle(option: str, *values: str) -> str:
    """How to give an option, worded for both the command line and Python."""
    flags = " or ".join(f"--{option.replace('_', '-')} {value}" for value in values)
    return f"{flags} ({option}= in Python)"
