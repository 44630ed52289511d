"""From history files to a row per cycle."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from denox_shared.errors import BadInput
from denox_shared.history.write import header_for
from denox_shared.site import Site
from denox_shared.table import History


def read_history(paths: Sequence[Path], site: Site) -> History:
    frames = []
    for path in paths:
        try:
            with path.open(encoding="utf-8-sig") as file:
                first = file.readline()
        except OSError as error:
            raise BadInput(f"history file {path}: {error.strerror}") from None
        separator = max(",;\t", key=first.count)
        bare = pd.to_numeric(pd.Series(first.strip().split(separator)[-1:]), errors="coerce").notna().all()
        frame = pd.read_csv(path, sep=separator, header=None if bare else 0)
        clean = list(frame.columns) == ["time", *map(header_for, site.tags)]
        picked = {}
        for name, tag in site.tags.items():
            column = header_for(name) if clean else tag.column or name
            if isinstance(column, int) and column <= frame.shape[1]:
                column = frame.columns[column - 1]
            elif column not in frame.columns:
                raise BadInput(f"history file {path}: no column {column!r}")
            picked[name] = pd.to_numeric(frame[column], errors="coerce")
        table = pd.DataFrame(picked)
        if not pd.api.types.is_numeric_dtype(frame.iloc[:, 0]):
            stamps = pd.DatetimeIndex(pd.to_datetime(frame.iloc[:, 0]))
            table.index = stamps if stamps.tz else stamps.tz_localize(site.zone)
        frames.append(table)
    table = pd.concat(frames)
    start = pd.Timestamp("2000-01-01", tz=site.zone).timestamp()
    if isinstance(table.index, pd.DatetimeIndex):
        table = table[~table.index.duplicated()].sort_index().asfreq(pd.Timedelta(seconds=site.cycle))
        start = table.index[0].timestamp()
    return History(start, site.cycle, tuple(site.tags), table.to_numpy(np.float64))
