"""One way to show a model, fit or result, as text and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

import pandas as pd

_ROWS_SHOWN = 12


@dataclass(frozen=True)
class Card:
    """What an object says of itself: a title, a few facts, and perhaps a table."""

    title: str
    facts: Mapping[str, object]
    table: pd.DataFrame | None = None


def printable(text: object) -> str:
    """Text with its control characters spelt out, so that it cannot drive a terminal."""
    if (written := str(text)).isprintable():
        return written
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in written)


def figure(number: float) -> str:
    """A number to three significant digits, or to the unit."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" and "1,200 rows"."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


class Displayed(ABC):
    """Gives a class both reprs from its `card`. A dataclass needs `repr=False` to keep them."""

    @abstractmethod
    def card(self) -> Card:
        """What the object says of itself."""

    def __repr__(self) -> str:
        card = self.card()
        lines = [card.title, *(f"  {name}: {fact}" for name, fact in card.facts.items())]
        if card.table is not None:
            lines += card.table.to_string(max_rows=_ROWS_SHOWN, float_format=_short).split("\n")
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        card = self.card()
        facts = "".join(
            f"<li>{escape(name)}: {escape(str(fact))}</li>" for name, fact in card.facts.items()
        )
        table = ""
        if card.table is not None:
            table = card.table.to_html(max_rows=_ROWS_SHOWN, float_format=_short, border=0)
        # The two classes keep MathJax from reading dollar signs in users' text as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<strong>{escape(card.title)}</strong><ul>{facts}</ul>{table}</div>"
        )


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1e4 else f"{number:.4g}"
