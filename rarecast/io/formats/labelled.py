"""Stata and SPSS files, whose numbers may be codes with labels, and may be declared missing."""

from collections import Counter
from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from rarecast.io import layout, sources
from rarecast.io.labels import cell_text
from rarecast.io.options import Role
from rarecast.models.errors import InputError

if TYPE_CHECKING:
    from pyreadstat import metadata_container


def read(path: Path, roles: Mapping[str, Role], optional: Collection[str]) -> pa.Table:
    """A file's columns, with labels for codes, and with user-missing values missing.

    Codes stay numbers where the role is numbers or times, or where it is open and some value has
    no label, as with an age whose only label is "90 and over".
    """
    frame, described = _read(path, dates_as_pandas_datetime=True)
    names, columns = layout.column_names(list(frame), roles, optional), []
    for name, (saved, values) in zip(names, frame.items(), strict=True):
        role, given = roles.get(name), described.variable_value_labels.get(saved, {})
        codes = values.dropna().unique()
        labelled = role == "labels" or all(code in given for code in codes)
        if given and labelled and role not in ("numbers", "times"):
            texts = _texts(sorted(codes), given)
            levels = pd.Categorical(values.map(texts), list(texts.values()), ordered=True)
            values = pd.Series(levels) if role != "labels" else values.map(texts)
        columns.append(pa.array(values, from_pandas=True))
    return pa.table(columns, names=names)


def write_copy(source: Path, target: Path, cells: Mapping[int, pd.Series]) -> None:
    """Copy a file with new `cells`, by column and row. New text takes new, labelled codes."""
    frame, described = _read(source, user_missing=True, disable_datetime_conversion=True)
    labels, formats = dict(described.variable_value_labels), described.original_variable_types
    is_stata = source.suffix.lower() == ".dta"
    missing = dict(described.missing_user_values if is_stata else described.missing_ranges)
    for place, new in cells.items():
        name = frame.columns[place]
        values, texts = frame[name].astype(object), new.dropna()
        is_text = described.readstat_variable_types[name] == "string"
        if len(texts) and not is_text:
            kept = values.drop(new.index).dropna().unique()
            given = {code: text for code, text in labels.get(name, {}).items() if code in kept}
            taken = [code for code in kept if not isinstance(code, str)]
            bounds = [span["hi"] for span in missing.get(name, ()) if isinstance(span, dict)]
            first = int(max([0, *taken, *(bound for bound in bounds if bound < 2**30)])) + 1
            # New codes rise as the old ones did, so that bands stay in order.
            old = pd.to_numeric(values[texts.index], errors="coerce")
            rising = old.groupby(texts).min().sort_values().index
            codes = {text: code for code, text in given.items()}
            codes = {text: code for code, text in enumerate(rising, first)} | codes
            labels[name] = given | {codes[text]: text for text in rising}
            formats, texts = {k: v for k, v in formats.items() if k != name}, texts.map(codes)
        values[new.index] = "" if is_text else None
        values[texts.index] = texts.astype(object)
        whole = described.readstat_variable_types[name].startswith("int")
        frame[name] = values if whole or is_text else values.infer_objects()
    shared = {
        "file_label": described.file_label or "",
        "column_labels": described.column_names_to_labels,
        "variable_value_labels": labels,
        "variable_format": formats,
    }
    if is_stata:
        _library().write_dta(frame, target, missing_user_values=missing, **shared)
    else:
        _library().write_sav(
            frame,
            target,
            compress=source.suffix.lower() == ".zsav",
            note=described.notes or None,
            missing_ranges=missing,
            variable_measure=described.variable_measure,
            variable_display_width=described.variable_display_width,
            **shared,
        )


def _texts(codes: list[object], given: Mapping[object, str]) -> dict[object, str]:
    """Each code's label. Codes that share a label keep their numbers, so that they stay apart."""
    texts = {code: given.get(code) or cell_text(code) for code in codes}
    uses = Counter(texts.values())
    return {c: text if uses[text] == 1 else f"{text} ({cell_text(c)})" for c, text in texts.items()}


def _library() -> ModuleType:
    try:
        return import_module("pyreadstat")
    except ImportError:
        raise InputError(
            "Stata and SPSS files need pyreadstat. Run: pip install 'rarecast[stata]'"
        ) from None


def _read(path: Path, **how: bool) -> "tuple[pd.DataFrame, metadata_container]":
    library = _library()
    reader = library.read_dta if path.suffix.lower() == ".dta" else library.read_sav
    with sources.opening(path, library.ReadstatError, UnicodeError):
        frame, described = reader(path, **how)
    return frame, described
