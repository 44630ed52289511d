"""Users' text in files that a spreadsheet may open."""

from collections.abc import Iterable

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def as_text(cell: str) -> str:
    """The cell, behind an apostrophe where a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell


def encoding_for(words: Iterable[str]) -> str:
    """Of a CSV file with these words. Spreadsheets need the byte-order mark to read other than ASCII."""
    return "ascii" if "".join(words).isascii() else "utf-8-sig"
