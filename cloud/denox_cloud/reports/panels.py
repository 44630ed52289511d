"""Small plots side by side, each with axes of its own."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib.axes import Axes

from denox_cloud.reports.page import Page

COLUMNS = 3


@contextmanager
def panels(page: Page, description: str, count: int) -> Iterator[list[Axes]]:
    rows = math.ceil(count / COLUMNS)
    with page.figure(description, height=2.4 * rows) as (whole,):
        figure = whole.figure
        whole.remove()
        yield [figure.add_subplot(rows, COLUMNS, place + 1) for place in range(count)]
