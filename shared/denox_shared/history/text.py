"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv
from charset_normalizer import from_bytes

from denox_shared.errors import BadInput
from denox_shared.history.dates import is_clock, is_stamp
from denox_shared.history.grid import COLUMNS_JUDGED, HEAD_ROWS, Grid, Rows, first_data_row
from denox_shared.history.numbers import is_number
from denox_shared.site.history import HistoryOptions

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252", "cp1251"]
RARER_ENCODINGS = ["cp1250", "cp1254", "cp932", "cp949", "cp950", "cp850", "mac_roman"]
# A header has too few letters for the library alone, so words that plants use help it choose.
USUAL_WORDS = ("°C", "°F", "m³", "℃", "时间", "時間", "時刻", "温度", "流量", "浓度", "濃度", "氨", "Время")
HEAD_BYTES = 4_000_000
DAMAGED = "(a damaged row)"

# A quote that opens a cell, and the rest of that cell if it closes within ten lines.
_OPENING_QUOTE = re.compile(rb'"(?<![^,;\t|\n]")((?:[^"\n]*+\n){0,9}+[^"\n]*+")?')
_WITH_ONE_COMMA = re.compile(r"[-+]?(\d{1,7}|\d{1,3}\.\d{3}),\d+([eE][-+]?\d+)?")


def read_text(content: bytes, options: HistoryOptions, wanted: Collection[str]) -> Grid:
    encoding = options.encoding or _encoding(content, wanted)
    if encoding != "ascii":
        content = content.decode(encoding, "replace").lstrip("\ufeff").encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b'"' in content and ((quotes := content.count(b'"')) % 2 or quotes < content.count(b"\n")):
        # Unclosed, it would swallow the rows below it.
        content = _OPENING_QUOTE.sub(lambda quote: quote[0] if quote[1] else b"?", content)

    lines = _first_lines(content)
    separator = max([options.separator] if options.separator else SEPARATORS, key=partial(_fit, lines))
    form = f"text in {encoding.replace('_', '-')} with {SEPARATORS[separator]}"
    if separator == " ":
        content = re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", content))
        lines = _first_lines(content)
    elif f'{separator} "' in "".join(lines):
        content = content.replace(f'{separator} "'.encode(), f'{separator}"'.encode())
        lines = _first_lines(content)

    reader = csv.reader(lines, delimiter=separator)
    try:
        head, ends = zip(*(([], 0), *((row, reader.line_num) for row in reader)), strict=True)
    except csv.Error:
        raise BadInput("is not a table: it has a cell of more than 100,000 characters") from None
    start = first_data_row(list(head[1:]), options.header_row)
    above, data = list(head[1 : start + 1]), [row for row in head[start + 1 :] if any(row)]
    if not data:
        raise BadInput("holds no rows of readings")
    if separator == "," and not options.separator and _is_one_column(above, data, options.decimal):
        separator, form = ";", f"text in {encoding.replace('_', '-')} with one column"
        above, data = ([[",".join(row)] for row in rows] for rows in (above, data))
    usual = Counter(map(len, data)).most_common(1)[0][0]
    if separator == " ":
        above = [_over_spaced(row, data[0]) for row in above]
    offset = sum(len(line.encode()) for line in islice(io.StringIO("".join(lines)), ends[start]))
    width = max([usual, *(len(row) for row in above if 2 * sum(map(bool, row)) > len(row))])
    grid = Grid(above, [], form, separator=separator)
    _split(grid, pa.py_buffer(content).slice(offset), usual, width)
    return grid


def _encoding(content: bytes, wanted: Collection[str]) -> str:
    """The library's best guess, among those that spell the most of the site's headers."""
    if content[:2] in (b"\xff\xfe", b"\xfe\xff") or content[:200].count(0) > 20:
        telling = content[:4000]
    elif content.isascii():
        return "ascii"
    elif any(
        not name.isascii() and len(name) > 2 and name.encode() in content[:HEAD_BYTES] for name in wanted
    ):
        return "utf_8"  # Even with a garbled byte further down.
    else:
        # Rows of digits would drown the few letters that tell.
        lines = islice((line for line in io.BytesIO(content) if not line.isascii()), 1000)
        cells = (cell for line in lines for cell in re.split(rb"[,;\t\r\n]", line) if not cell.isascii())
        telling = b" ".join(islice(dict.fromkeys(cells), 500))
    guesses = from_bytes(telling, threshold=10, cp_isolation=ENCODINGS + RARER_ENCODINGS)
    if not guesses:
        raise BadInput(
            "is not text, an Excel workbook or Parquet; if it is text, set encoding under [history]"
        )
    best = max(
        guesses,
        key=lambda guess: (
            guess.encoding == "utf_8" and 0 not in telling,
            sum(name.casefold() in str(guess).casefold() for name in wanted),
            sum(word in str(guess) for word in USUAL_WORDS),
            not set(guess.could_be_from_charset).isdisjoint(ENCODINGS),
        ),
    )
    return next((name for name in ENCODINGS if name in best.could_be_from_charset), best.encoding)


def _first_lines(content: bytes) -> list[str]:
    return [line.decode(errors="ignore") for line in islice(io.BytesIO(content[:HEAD_BYTES]), HEAD_ROWS)]


def _fit(lines: list[str], separator: str) -> float:
    """The share of the text that this separator turns into numbers and stamps."""
    fit = 0.0
    for line in lines[-40:]:
        row = next(csv.reader([line[:2000].strip()], delimiter=separator, skipinitialspace=True))
        cells = [cell for cell in row[:COLUMNS_JUDGED] if cell.strip()]
        if len(row) > 1 and cells:
            fit += sum(
                len(cell) + 1 for cell in cells if is_number(cell) or is_stamp(cell) or is_clock(cell)
            ) / (sum(map(len, cells)) + len(cells))
    # Every stamp has a space in it, so spaces must win clearly.
    return fit * (0.3 if separator == " " else 1) + (separator == ",") * 1e-9 * (not fit)


def _is_one_column(above: Rows, data: Rows, decimal: str | None) -> bool:
    """Whether the commas of rows such as 41,5 are inside the numbers."""
    split = [",".join(row).strip() for row in data if len(row) > 1]
    if not split or not all(map(_WITH_ONE_COMMA.fullmatch, split)):
        return False
    if headers := [row for row in above if any(row)]:
        return all(len(row) == 1 for row in headers)
    counts_rows = len(split) > 10 and (np.diff([float(row.split(",")[0]) for row in split]) == 1).all()
    if decimal is None and not counts_rows:
        raise BadInput(
            f"{split[0]} is either one number or two columns, and no header says which; "
            'set decimal = "," or separator = "," under [history]'
        )
    return decimal == ","


def _over_spaced(row: list[str], data: list[str]) -> list[str]:
    """Spaces also split stamps and names, so a header counts only where it lines up with the data."""
    row = row[1:] if row[:1] == ["#"] else row
    if len(row) == len(data) - 1 > 0 and is_clock(data[1]):
        return [row[0], "", *row[1:]]
    return row if len(row) == len(data) else [" ".join(row)]


def _split(grid: Grid, body: pa.Buffer, usual: int, width: int) -> None:
    """Fill in the grid's columns. Arrow splits the rows of the usual width, and Python the others."""
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(usual)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=grid.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        rows: Rows = [next(csv.reader([text], delimiter=grid.separator)) for text in uneven.values()]
    except (pa.ArrowInvalid, csv.Error) as error:
        raise BadInput(f"is not a table: {str(error)[:200]}") from None
    grid.columns = table.columns + [pa.chunked_array([pa.nulls(len(table), pa.string())])] * (width - usual)
    if not rows:
        return

    total, places = len(table) + len(rows), list(uneven)
    damaged = [n for n, row in enumerate(rows) if "".join(row[width:]).strip()]
    if places[-1] == total - 1 and len(rows[-1]) < usual and body[-1] != ord("\n"):
        damaged.append(len(rows) - 1)
    for n in damaged:
        rows[n] = [DAMAGED] * width
    short = [n for n, row in enumerate(rows) if 1 < len(row) < usual]
    for found, verdict in (
        (damaged, "dropped {} that had too many fields or were cut off"),
        (short, "took the last cells as empty in {} that had too few fields"),
    ):
        if found:
            count = f"{len(found):,} row{'s' * (len(found) > 1)}"
            grid.notes.append(f"{verdict.format(count)}, first row {grid.row_number(places[found[0]])}")
    order = np.argsort(np.r_[np.delete(np.arange(total), places), places], kind="stable")
    for n, column in enumerate(grid.columns):
        added = pa.array([row[n] or None if n < len(row) else None for row in rows], pa.string())
        grid.columns[n] = pa.chunked_array([*column.chunks, added]).take(order)
