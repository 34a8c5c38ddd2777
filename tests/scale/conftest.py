import pytest
from distributed import LocalCluster

from rarecast.scale import pieces, regrouping
from tests.cli.conftest import command
from tests.scale.samples import LOOPBACK

__all__ = ["command"]


@pytest.fixture(scope="package")
def cluster():
    """Two workers on loopback. They are threads, which need not import or compile anything."""
    with LocalCluster(n_workers=2, processes=False, **LOOPBACK) as started:
        yield started


@pytest.fixture
def processes():
    """The client of two worker processes. One that is killed is started again."""
    with LocalCluster(n_workers=2, **LOOPBACK) as started, started.get_client() as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture
def client(cluster):
    with cluster.get_client() as connected:
        yield connected


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 500)
    monkeypatch.setattr(regrouping, "PARTITION_ROWS", 700)
