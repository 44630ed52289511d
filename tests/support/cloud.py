"""A site, its outbox and its cloud, for tests of what lies between them."""

import time
from contextlib import closing

import numpy as np

from denox_cloud.running.enrolment import enrol
from denox_edge.store import Record, Store
from denox_shared.messages import Batch
from denox_shared.site import Site
from denox_shared.site.cloud import Cloud

START = 1_750_000_000 // 86400 * 86400.0
QUICK = {"send_every": "20ms", "resend_after": "200ms"}


def make_site(name="kiln", tags=("nox", "flow", "temp"), **keys):
    table = {"name": name, "timezone": "UTC", "cycle": "60s", "tags": {tag: {} for tag in tags}}
    return Site.model_validate(table | keys)


def enrolled(home, site, folder, **keys):
    """The site with credentials for this cloud, and an uplink that hurries."""
    return site.model_copy(update={"cloud": Cloud(**enrol(home, site, folder) | QUICK | keys)})


def values_of(site, rows):
    """Readings that depend on the row's number alone, and do not compress."""
    return 100 + 50 * np.sin(np.add.outer(np.asarray(rows, float) * 1.7, np.arange(len(site.tags))))


def batch_of(site, rows, mode="in-control"):
    values, times = values_of(site, rows), [START + site.cycle * row for row in rows]
    return Batch(
        tuple(site.tags), times, values, np.zeros(values.shape, np.uint8), [{"mode": mode}] * len(rows)
    )


def fill_outbox(site, state, rows, entries=(), **decision):
    state.mkdir(exist_ok=True)
    batch = batch_of(site, rows)
    records = [
        Record(at, dict(zip(site.tags, values, strict=True)), {"mode": "in-control", "bad": {}} | decision)
        for at, values in zip(batch.times, batch.values, strict=True)
    ]
    with closing(Store(state)) as store, store.connection:
        store.add(records, entries)
        store.keep("site", site.name)


def waiting(state):
    with closing(Store(state, read_only=True)) as store:
        return store.count()


def until(condition, patience=90):
    give_up = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return result
