"""Input that is read in pieces: a folder of Parquet, a large file, or anything on a cluster."""

from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rarecast.cli.arguments import Detect, Rare, Score
from rarecast.inference.progress import NOTICE, log
from rarecast.io.options import Role
from rarecast.io.sources import PARQUET_SUFFIXES, opening
from rarecast.models.errors import InputError
from rarecast.models.partitions import OnDask, Partitions, Streamed

MOST_ROWS_AT_ONCE = 5_000_000

type Request = Detect | Rare | Score


def is_in_pieces(request: Request) -> bool:
    """Whether the input is to be read in pieces."""
    path = request.file
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    if request.scheduler is not None and path.is_file() and not is_parquet:
        raise InputError(f"--scheduler needs Parquet, which {path.name!r} is not. Convert it.")
    if path.is_dir() or request.scheduler is not None:
        return True
    if not is_parquet or getattr(request, "truth", None) is not None:
        return False
    if isinstance(request, Score) and request.resume is not None and request.resume.is_dir():
        return True
    from pyarrow import parquet

    with opening(path, UnicodeError), path.open("rb") as file:
        return bool(parquet.read_metadata(file).num_rows > MOST_ROWS_AT_ONCE)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send Dask's work to the scheduler at `address`, if one is given."""
    if address is None:
        yield
        return
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'rarecast[dask]'")
    from distributed import Client, KilledWorker

    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address))
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address!r}. Check that it is running, and that "
                "the address has the form tcp://HOST:8786."
            ) from error
        if not client.nthreads():
            log.warning("The cluster has no workers yet. Waiting for one.")
        try:
            yield
        except KilledWorker as error:
            raise InputError(
                "Workers kept dying on one partition. Give each of their threads 2 GB of memory."
            ) from error
        except CancelledError as error:
            raise InputError(f"The cluster at {address!r} was lost. Start it again.") from error


def open_pieces(
    request: Request, roles: Mapping[str, Role], **options: Any
) -> tuple[Any, Partitions[Any]]:
    """The `Source` of a request's input, and its pieces. The options are `Source.open`'s."""
    from rarecast.scale.pieces import Source

    if request.out.resolve().is_relative_to(request.file.resolve()):
        raise InputError("--out lies inside the input, where the next run would read it. Move it.")
    source, pieces = Source.open(request.file, roles, **options)
    rows = sum(len(piece.rows) for piece in pieces)
    log.log(NOTICE, "Reading %s: %s rows, a piece at a time.", request.file.name, f"{rows:,}")
    return source, (Streamed if request.scheduler is None else OnDask).of(pieces)


def output_name(request: Request, stem: str) -> str:
    """A folder of Parquet parts, unless CSV is asked for."""
    return f"{stem}.csv" if request.format == "csv" else f"{stem}.parquet/"


@contextmanager
def parts_for(path: Path) -> Iterator[Path]:
    """Yield where to write the parts of an output. For CSV, they are then joined into one file."""
    from pyarrow import csv, parquet

    from rarecast.cli.export import for_spreadsheets

    parts = path.with_suffix(".parquet")
    yield parts
    if parts != path:
        with path.open("wb") as file:
            for number, part in enumerate(sorted(parts.iterdir())):
                table = for_spreadsheets(parquet.ParquetFile(part).read())
                csv.write_csv(table, file, csv.WriteOptions(include_header=not number))
