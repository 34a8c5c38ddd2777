"""The error that bad input raises, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 12


class InputError(ValueError):
    """Data or an option that rarecast cannot use. The message is one line and names the mend."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    names = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in names}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(map(repr, names[:_MOST_LISTED])) or "none"
    more = ", ..." if len(names) > _MOST_LISTED else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} The choices are {listed}{more}.")


def choose[T](kind: str, name: T, choices: Iterable[object]) -> T:
    """Return `name` if it is one of `choices`, and raise otherwise."""
    choices = list(choices)
    if name not in choices:
        raise unknown(kind, name, choices)
    return name


def bad_row(column: str, position: int, problem: str) -> InputError:
    """The error for one value. `position` counts from 0; the message counts data rows from 1."""
    return InputError(f"Column {column!r}, row {position + 1}: {problem}")
