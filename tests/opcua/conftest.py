import pytest

from denox_edge.links.opcua import link


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(link, "PROBE_EVERY", 0.05)
    monkeypatch.setattr(link, "LONGEST_PAUSE", 0.1)
