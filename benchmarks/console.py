"""How fast the console answers: python -m benchmarks.console [small] [large] [--timescale]

Each route is timed over loopback, and each page in headless Chromium until its charts are drawn. The small
store has one simulated unit with a day of minutes. The large has a year of them, and a hundred more units.
"""

import argparse
import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cloud import decision
from denox_cloud import store
from denox_cloud.console.address import console_url
from denox_cloud.console.app import make_app
from denox_cloud.running.settings import FROM_ENVIRONMENT
from denox_shared.durations import DAY
from denox_simulator.plants import make_plant
from denox_simulator.unit import Unit
from tests.support.cloud import service
from tests.support.console import (
    add_models,
    chromium,
    console_home,
    dosing_unit,
    drawn,
    routes_of,
    send,
    sign_in,
    sign_in_at,
    stranger,
)
from tests.support.timescale import timescale_server
from tests.support.trained import trained

SIZES = {"small": (1, 0), "large": (365, 100)}
"""Days of one unit's history, and how many other units there are."""
SPANS = ("8h", "1d", "7d", "20d", "30d", "365d")


def fill(db, days, others):
    plant, now = make_plant("cement", 1, seed=5), time.time() // 60 * 60
    unit, day = store.save_site(db, plant.site), Unit(plant).record()
    decisions = [decision(value) for value in np.nan_to_num(day["nox"]).tolist()]
    for age in range(days, 0, -1):
        send(db, unit, now - age * DAY, day.values, decisions)
    add_models(db, unit.name, trained())
    for number in range(others):
        send(db, dosing_unit(db, f"unit-{number}"), now, [[40, 500, 10]], [decision(40)])


def milliseconds(repeats, work, *arguments):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - began)
    return round(1000 * median(times))


def time_routes(home, url, repeats):
    paths = [path for method, path in routes_of(make_app(home), "cement") if method == "GET"]
    paths += [f"/api/units/cement/trends?span={span}" for span in SPANS]
    with stranger(url) as client:
        figures = {"POST /sign-in": milliseconds(repeats, sign_in, client, "viewer")}
        return figures | {
            path: milliseconds(repeats, lambda path: client.get(path).raise_for_status(), path)
            for path in paths
        }


def time_pages(url, repeats):
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        sign_in_at(page, url, "viewer")

        def visit(path):
            page.goto(url + path)
            if "span" in path:
                drawn(page)

        def choose_a_year():
            page.get_by_role("button", name="1 year").click()
            drawn(page)

        figures = {"a year, with nothing cached": milliseconds(1, visit, "/units/cement?span=365d")}
        for path in ("/", "/units/cement/models", "/units/cement/events"):
            figures[path] = milliseconds(repeats, visit, path)
        for path in ("/units/cement?span=365d", "/units/cement?span=8h"):
            figures[path] = milliseconds(repeats, visit, path)
        return figures | {"from 8 h to a year": milliseconds(1, choose_a_year)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", metavar="small|large", default=list(SIZES))
    parser.add_argument("--timescale", action="store_true", help="use TimescaleDB instead of SQLite")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for name in FROM_ENVIRONMENT.values():
        os.environ.pop(name, None)
    for size in options.sizes:
        with ExitStack() as stack:
            database = stack.enter_context(timescale_server()).new_database() if options.timescale else None
            home = console_home(Path(stack.enter_context(TemporaryDirectory())), database=database)
            fill(home.db, *SIZES[size])
            stack.enter_context(service(home, "console"))
            url = console_url(home)
            figures = {
                "routes_ms": time_routes(home, url, options.repeats),
                "pages_ms": time_pages(url, options.repeats),
            }
            print(json.dumps({size: figures}, indent=1), flush=True)


if __name__ == "__main__":
    main()
