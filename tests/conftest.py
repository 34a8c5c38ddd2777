from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and other tools' answers that may lie beside the checkout."""
    if not (SHARED / "reference").is_dir():
        pytest.skip("the reference data is not in ../shared")
    return SHARED
