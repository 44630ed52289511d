import pytest

from denox_cloud.running.settings import FROM_ENVIRONMENT
from denox_cloud.store import open_store
from tests.support.timescale import timescale_server


@pytest.fixture(scope="session", autouse=True)
def _no_real_cloud():
    """A developer's own cloud must stay out of reach."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (*FROM_ENVIRONMENT.values(), "DENOX_HOME"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def timescale():
    with timescale_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "timescale"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'test.sqlite'}"
    return request.getfixturevalue("timescale").new_database()


@pytest.fixture
def db(database_url):
    engine = open_store(database_url)
    yield engine
    engine.dispose()
