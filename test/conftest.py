import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("keyhole", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("keyhole")
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"


@pytest.fixture(scope="session")
def data():
    """Real meshes, scans and reference poses, which are not part of the project."""
    folder = Path(os.environ.get("KEYHOLE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent; KEYHOLE_TEST_DATA can point to it")
    return folder
