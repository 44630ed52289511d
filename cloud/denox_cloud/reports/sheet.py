"""Results as a CSV file that a spreadsheet opens safely."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from denox_shared.files import replacing
from denox_shared.spreadsheet import as_text, encoding_for


def write_columns(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Numbers get six digits, and NaN an empty cell."""
    cells = [_cells(column) for column in columns.values()]
    encoding = encoding_for("".join(column) for column in cells)
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(columns)
        table.writerows(zip(*cells, strict=True))


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind == "f":
        return ["" if math.isnan(value) else f"{value:.6g}" for value in column.tolist()]
    return [as_text(str(value)) for value in column.tolist()]
