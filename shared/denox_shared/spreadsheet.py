"""Users' text in files that a spreadsheet may open."""

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def as_text(cell: str) -> str:
    """The cell, behind an apostrophe where a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell
