"""`denox report`, and the choice between history files and the store that `denox trial` shares."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from denox.commands import Commands, Result
from denox.commands.cloud import add_homed, home_of
from denox.commands.cloud_data import moment

if TYPE_CHECKING:
    from denox_cloud.permit_reports import Record
    from denox_shared.site import Site


def register(commands: Commands) -> None:
    parser = add_sourced(commands, "report", report)
    parser.add_argument("--month", help="such as 2026-01; the default is all of the history")
    parser.add_argument("--start", help="such as 2026-01-31 or 2026-01-31T08:00, in the site's time zone")
    parser.add_argument("--end", help="likewise; it is not included")
    parser.add_argument(
        "--out", required=True, type=Path, help="a folder, or either of the .html and .xlsx files to write"
    )


def add_sourced(commands: Commands, name: str, command: Callable[[Namespace], Result]) -> ArgumentParser:
    parser = add_homed(commands, name, command)
    parser.add_argument("history", nargs="*", type=Path, metavar="HISTORY", help="history files, with --site")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--site", type=Path, help="the site file")
    source.add_argument("--unit", metavar="NAME", help="read this site from the cloud's store instead")
    parser.add_argument(
        "--in-control",
        metavar="TAG",
        help="in history files: a tag that is non-zero while denox has the loop",
    )
    return parser


def source_of(arguments: Namespace) -> tuple["Site", Callable[[float | None, float | None], "Record"]]:
    """The site, and what reads its record from a start to an end."""
    from functools import partial

    from denox_cloud.permit_reports import file_record, stored_record
    from denox_cloud.store import find_site
    from denox_shared.errors import BadInput
    from denox_shared.site import load_site

    if arguments.site:
        site = load_site(arguments.site)
        return site, partial(file_record, arguments.history, site, control_tag=arguments.in_control)
    if arguments.history or arguments.in_control:
        raise BadInput("--unit reads the store, so it goes with neither history files nor --in-control")
    db = home_of(arguments).db
    return find_site(db, arguments.unit).site, partial(stored_record, db, arguments.unit)


def report(arguments: Namespace) -> Result:
    """Write the permit's averages, exceedances, valid data and reagent use, as a page and a spreadsheet."""
    from denox_cloud.permit_reports import month_span, permit_page, permit_report, workbook_bytes
    from denox_shared.errors import BadInput
    from denox_shared.files import output_path, replacing

    site, read = source_of(arguments)
    start, end = (moment(text, site.zone) for text in (arguments.start, arguments.end))
    if arguments.month:
        if arguments.start or arguments.end:
            raise BadInput("give --month, or --start and --end, but not both")
        start, end = month_span(arguments.month, site.zone)
    name = (
        "-".join(filter(None, [re.sub(r"\W+", "-", site.name)[:60].strip("-"), "permit", arguments.month]))
        + ".html"
    )
    out = output_path(arguments.out, name)
    if out.suffix.lower() not in (".html", ".xlsx"):
        raise BadInput("--out must be an existing folder, or end in .html or .xlsx")
    page, book = (output_path(out.with_suffix(kind), name, *arguments.history) for kind in (".html", ".xlsx"))

    found = permit_report(read(start, end))
    with replacing(book) as scratch:
        scratch.write_bytes(workbook_bytes(found))
        permit_page(found).write(page)
    limits = [
        {
            "label": each.limit.label,
            "max": each.limit.max,
            "judged": int(each.counted.counts.sum()),
            "exceeded": int(each.counted.exceeds.sum()),
            "exceeded_without_doubted": int(each.believed.exceeds.sum()),
            "compliance": each.counted.compliance,
        }
        for each in found.judged
    ]
    data = {"limits": limits, "warnings": found.warnings, "report": str(page), "spreadsheet": str(book)}
    return Result("\n".join([*found.lines, *found.warnings, f"Wrote {page} and {book}."]), data)
