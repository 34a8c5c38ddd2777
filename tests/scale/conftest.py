import pytest

from rarecast.scale import pieces, regrouping
from tests.front_door.conftest import command
from tests.scale.samples import LOOPBACK

__all__ = ["command"]


@pytest.fixture(scope="package")
def cluster():
    """Two worker processes on loopback. One that is killed is started again."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as started:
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
