import pytest

from denox_edge import outbox


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy disk must not cost a test its last cycles."""
    monkeypatch.setattr(outbox, "LAST_COMMIT", 120)
