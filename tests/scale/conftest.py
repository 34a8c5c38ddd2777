import pytest

from rarecast.reading import pieces, regrouping
from tests.front_door.conftest import command

__all__ = ["command"]


@pytest.fixture(scope="package")
def cluster():
    """Two worker processes on loopback. One that is killed is started again."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    with cluster.get_client() as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 500)
    monkeypatch.setattr(regrouping, "PARTITION_ROWS", 700)
