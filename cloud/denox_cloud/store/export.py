"""A site's readings, decisions or events as a CSV or Parquet file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Engine

from denox_cloud.store.history import load_checked
from denox_cloud.store.journal import list_decisions, list_events
from denox_shared.errors import BadInput
from denox_shared.files import replacing
from denox_shared.history import write_history
from denox_shared.readings import Quality
from denox_shared.spreadsheet import as_text

SUFFIXES = (".csv", ".parquet")


def export(db: Engine, name: str, what: str, start: float | None, end: float | None, path: Path) -> int:
    """`what` is readings, raw, quality, decisions or events. Returns the number of rows."""
    if path.suffix.lower() not in SUFFIXES:
        raise BadInput(f"cannot write {path}: its name must end in {' or '.join(SUFFIXES)}")
    as_csv = path.suffix.lower() == ".csv"
    if what == "decisions":
        frame = pd.DataFrame([_flat(decision) for decision in list_decisions(db, name, start, end)])
    elif what == "events":
        rows = [(e.time, e.kind, e.detail, e.reason) for e in list_events(db, name, start, end)]
        frame = pd.DataFrame(rows, columns=["time", "kind", "detail", "reason"])
    else:
        checked = load_checked(db, name, start, end)
        history = checked.keeping(Quality.HELD) if what == "readings" else checked.raw
        if as_csv and what != "quality" and len(history):
            write_history(history, path)
            return len(history)
        words = np.array([quality.words for quality in Quality], object)
        frame = pd.DataFrame(
            words[checked.quality] if what == "quality" else history.values, columns=history.tags
        )
        frame.insert(0, "time", history.times)
    if frame.empty:
        raise BadInput(f"the cloud holds no {what.replace('raw', 'readings')} of {name} in that span")
    frame["time"] = pd.to_datetime((frame["time"] * 1000).round().astype("int64"), unit="ms", utc=True)
    with replacing(path) as scratch:
        if as_csv:
            frame["time"] = frame["time"].map(lambda at: at.isoformat().replace("+00:00", "Z"))
            frame = frame.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
            frame.rename(columns=as_text).to_csv(scratch, index=False, encoding="utf-8-sig")
        else:
            frame.to_parquet(scratch, index=False)
    return len(frame)


def _flat(decision: dict[str, Any]) -> dict[str, Any]:
    """A column for each setpoint and each advice. Whatever else is nested stays JSON."""
    row = {"time": decision.pop("time")}
    for key, value in decision.items():
        if key in ("setpoints", "advice") and isinstance(value, dict):
            row |= {f"{key}.{name}": number for name, number in value.items()}
        else:
            row[key] = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
    return row
