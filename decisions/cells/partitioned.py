"""Scores for rows that come in partitions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from rarecast.decisions.cells.records import score_rows
from rarecast.inference import formats
from rarecast.inference.tables.fit import TableFit
from rarecast.models.partitions import Origins, dask_origins, dask_partitions

if TYPE_CHECKING:
    from rarecast.decisions.cells.rare import RareCells


def scorer(
    result: "RareCells", origins: Origins, *, fitted: bool
) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """The function that scores one partition. It carries the tested cells, and no model or rows."""
    bare = cast("TableFit", formats.from_contents(formats.contents_of(result.fit)))
    portable = replace(result, fit=bare)
    vars(portable)["statistics"] = result.statistics
    return partial(_score, portable, origins, fitted)


def score_dask(result: "RareCells", frame: Any, *, fitted: bool) -> Any:
    """`score_rows` of a Dask DataFrame, as another that is yet to be computed."""
    from dask.dataframe import from_delayed

    score = scorer(result, dask_origins(frame), fitted=fitted)
    scored = dask_partitions(frame).map(score).map(partial(pd.DataFrame.reset_index, drop=True))
    return from_delayed(scored.tasks, meta=score(frame._meta), verify_meta=False)


def _score(result: "RareCells", origins: Origins, fitted: bool, rows: pd.DataFrame) -> pd.DataFrame:
    with origins.naming(rows.index):
        scored = score_rows(result, rows.reset_index(drop=True), fitted=fitted)
    return scored.set_axis(rows.index).astype({"reason": "str"})
