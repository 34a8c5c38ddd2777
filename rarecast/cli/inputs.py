"""From the words on a command line, and those saved in a fit, to a frame of typed columns."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from rarecast.cli.arguments import Files
from rarecast.inference.progress import log
from rarecast.io.columns import Reading
from rarecast.io.files import read_file
from rarecast.io.options import Options, Others, Role
from rarecast.models.errors import InputError


def listed(given: Iterable[str] | None) -> list[str]:
    """The names in options such as `A,B`. One that holds a comma goes in double quotes."""
    rows = (
        next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
        for text in given or ()
    )
    return [name.strip() for row in rows for name in row if name.strip()]


def by_column(flag: str, given: Iterable[str] | None, example: str) -> dict[str, list[str]]:
    """The lists in options such as `COL=A,B`, by column."""
    lists = {}
    for text in given or ():
        name, _, items = (part.strip() for part in text.partition("="))
        if not name or not listed([items]):
            raise InputError(f"{flag} {text!r} names no column and list. Write it like {example}.")
        if name in lists:
            raise InputError(f"{flag} is given twice for {name!r}. Keep one.")
        lists[name] = listed([items])
    return lists


def in_role(role: Role, *names: str | None) -> dict[str, Role]:
    """One role for each of the columns that were named."""
    return {name: role for name in names if name is not None}


def read_input(
    path: Path,
    roles: Mapping[str, Role],
    request: Files,
    *,
    saved: Mapping[str, Any] | None = None,
    others: Others = "keep",
    optional: Iterable[str] = (),
    known: Mapping[str, Iterable[str]] | None = None,
) -> Reading:
    """Read a file. What `request` leaves open is done as the `saved` settings of a fit did it."""
    roles, options = as_saved(roles, request, saved or {})
    log.info("Reading %s", path.name)
    return read_file(path, roles, options, optional=set(optional), known=known, others=others)


def as_saved(
    roles: Mapping[str, Role], request: Files, saved: Mapping[str, Any]
) -> tuple[dict[str, Role], Options]:
    """The roles and the reading options, completed from the `saved` settings of a fit."""
    earlier = saved.get("reading", {})
    options = {
        field.name: getattr(request, field.name) or earlier.get("options", {}).get(field.name)
        for field in fields(Options)
    }
    settled = earlier.get("roles", {})
    completed = {
        name: settled.get(name, role) if role in ("either", "ranked") else role
        for name, role in roles.items()
    }
    return completed, Options(**options)


def reading_settings(reading: Reading) -> dict[str, Any]:
    """What a fit saves, so that `score` reads its file in the same way."""
    return {"reading": {"roles": reading.roles, "options": asdict(reading.options)}}
