import gc
import os
import subprocess

import pytest

# Even in its Python mode, PyTensor would spend a second of g++ on each node of an inner graph.
os.environ["PYTENSOR_FLAGS"] = f"cxx=,{os.environ.get('PYTENSOR_FLAGS', '')}"
gc.set_threshold(100_000)  # as the command does, since each collection walks all that PyMC imports


def pytest_addoption(parser):
    parser.addoption(
        "--share", type=int, default=1, metavar="N", help="run one test in N, chosen by the commit"
    )


@pytest.hookimpl(trylast=True)  # after `-m` has chosen
def pytest_collection_modifyitems(config, items):
    if (share := config.getoption("share")) > 1:
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=config.rootpath)
        affordable = [item for item in items if not item.get_closest_marker("lengthy")]
        items[:] = affordable[int(commit, 16) % share :: share]
