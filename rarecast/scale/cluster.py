"""Running a command on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from rarecast.inference.progress import log
from rarecast.models.errors import InputError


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
