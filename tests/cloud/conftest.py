import pytest

from denox_cloud.store import open_store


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
