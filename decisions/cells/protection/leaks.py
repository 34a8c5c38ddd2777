"""Columns that are released as they were, and from which a blanked key can be read back."""

from itertools import product

import numpy as np
import pandas as pd

from rarecast.decisions.cells.protection.result import Protection
from rarecast.models.arrays import Ints


def leaks(safe: Protection) -> list[str]:
    """A caution for each such column, as a code is beside its name, or a town beside its region."""
    released, keys = safe.to_frame(), safe.by_key.index
    blanked = safe.changes.dropna(subset="row").groupby("key")["row"]
    codes = {name: _codes(released[name]) for name in released.columns.drop(keys, errors="ignore")}
    found = []
    for (key, rows), (name, other) in product(blanked, codes.items()):
        levels = _codes(released[key])
        shown = pd.DataFrame({"other": other, "level": levels})[(other >= 0) & (levels >= 0)]
        pairs = shown.drop_duplicates()
        restored = np.isin(other[rows.to_numpy(int) - 1], pairs["other"]).sum()
        # Values that seldom repeat, such as ids, settle a key only by chance.
        if restored and pairs["other"].is_unique and 2 * len(pairs) <= len(shown):
            found.append(
                f"The column {name!r} is not a key, and it gives away {key!r} in {restored:,} of "
                f"the {len(rows):,} rows where that was blanked. Drop the column before release."
            )
    return found


def _codes(column: pd.Series) -> Ints:
    return np.asarray(pd.factorize(column.astype("str").replace("", None))[0], np.int64)
