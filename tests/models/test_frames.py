"""`from_frame` gives the same from each library, and from each way of typing the columns."""

from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rarecast as rc

ARROW = pa.table(
    {
        "shop": ["NA", "007", "NA", "007", "007"],
        "day": [date(2024, 1, day) for day in (1, 1, 4, 2, 2)],
        "sold": [3, None, 5, 1, 2],
        "open": [True, False, None, True, True],
    }
)
FRAMES = {
    "arrow": lambda: ARROW,
    "arrow dictionary": lambda: ARROW.set_column(0, "shop", ARROW["shop"].dictionary_encode()),
    "polars": lambda: pl.from_arrow(ARROW),
    "polars categorical": lambda: pl.from_arrow(ARROW).cast({"shop": pl.Categorical}),
    "pandas": lambda: ARROW.to_pandas(date_as_object=False).set_axis([9, 9, 2, 1, 0]),
    "pandas nullable": lambda: ARROW.to_pandas(date_as_object=False).convert_dtypes(),
    "pandas on arrow": lambda: ARROW.to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_sequences(kind):
    sequences = rc.Sequences.from_frame(
        FRAMES[kind](), entity="shop", time="day", value="sold", aggregate="sum", absent="zero"
    )
    frame = sequences.frame.astype({"shop": str, "sold": float})
    sold = frame.pivot(index="shop", columns="day", values="sold")
    assert sold.columns.day.tolist() == [1, 2, 3, 4]
    assert sold.fillna(-1).T.to_dict("list") == {"007": [-1, 3, 0, 0], "NA": [3, 0, 0, 5]}


@pytest.mark.parametrize("kind", FRAMES)
def test_tables(kind):
    table = rc.Table.from_frame(FRAMES[kind](), ["shop", "open", "day"], ordinal=["day"])
    assert table.shape == (2, 3, 3)
    assert sorted(table.counts) == [1, 1, 1, 2]
    assert set(table.levels["shop"]) == {"007", "NA"}
