"""Format 1 of the fit of a table: its draws, the table's counts, and the family's own JSON."""

from rarecast.inference.formats import fit_v1
from rarecast.inference.formats.storage import Contents
from rarecast.inference.tables.fit import TableFit


def write(fit: TableFit) -> Contents:
    """The fit without the log-likelihood of its records."""
    arrays, model = fit.store()
    return Contents("tables", 1, fit_v1.describe(fit, model), arrays)


def read(contents: Contents) -> TableFit:
    """The inverse of `write`."""
    fields = fit_v1.fields(contents.description)
    fit: TableFit = TableFit.restore(contents.arrays, contents.description["model"], **fields)
    return fit
