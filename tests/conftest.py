import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public plant data."""
    folder = os.environ.get("DENOX_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set DENOX_DATA to the folder of public plant data")
    return Path(folder)
