"""One table of an export, wide or long, as the samples of each of its tags."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property, reduce
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from denox_shared.arrays import Floats, Ints, Mask
from denox_shared.errors import BadInput
from denox_shared.history.grid import Grid, sample
from denox_shared.history.headers import Heading, match_names, position_of, read_headings
from denox_shared.history.names import known_unit, name_key, split_unit
from denox_shared.history.numbers import Numbers, decimal_mark, is_number, read_numbers
from denox_shared.history.quality import FLAGS, KINDS, bad_rows, find_quality_columns
from denox_shared.history.timing import RowTimes, find_time_columns, mostly, read_times
from denox_shared.history.wording import counted
from denox_shared.site.history import HistoryOptions

_TAG_HEADER = re.compile(
    r"(tag|var|variable|point|signal|item|parameter|channel|sensor|metric)(name|path|id)?|name|测点(名称?)?|位号|变量名?"
)
_VALUE_HEADER = re.compile(r"(var|tag|v|real|float|raw)?value|val|reading|wert|valeur|valor|(数|测量)?值")
_SUMMARY = (
    r"(?i)^\W*((grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|"
    r"min|max|minimum|maximum|count|合计|总计|平均值?)\W*$"
)
MOST_HEADERS_CHECKED = 2000
_LOG_STOPS = ("$RT_OFF$", "$RT_DIS$", "$RT_ERR$")


@dataclass(frozen=True)
class Samples:
    """One tag in one table, in the table's order."""

    times: Ints
    """Milliseconds since 1970 UTC, or row numbers in a table without times."""
    values: Floats
    empty: Mask
    """A cell with nothing in it, as against a bad reading."""
    dropped: Counter[str]
    """Bad readings, by cause."""


class Export:
    """`names` holds a heading for each column of readings or, in long form, for each tag that the rows name.

    The site file asks for the headers in `wanted`, each with its unit, and the `positions`, from 0.
    """

    def __init__(
        self,
        grid: Grid,
        options: HistoryOptions,
        zone: tzinfo,
        wanted: Mapping[str, str],
        positions: frozenset[int] = frozenset(),
    ) -> None:
        self.grid, self._options, self._zone = grid, options, zone
        self._headings = headings = read_headings(grid, options.header_row)
        matched = match_names(wanted, dict(enumerate(headings)))
        taken = positions.union(*matched.values())
        self._time_columns = find_time_columns(grid, headings, options, taken)
        self.timed = bool(self._time_columns)
        others = [n for n in range(len(headings)) if not any(n in columns for columns in self._time_columns)]
        self._long = (
            self._find_long_form(others, wanted, bool(taken)) if len(self._time_columns) == 1 else None
        )
        self.long = self._long is not None
        self._quality = find_quality_columns(grid, headings, taken, self.long)
        self._times: dict[int, RowTimes] = {}
        self._bad: dict[int, Mask] = {}
        if self._long:
            self.names = self._name_tags(self._long[0], wanted)
        else:
            self.names = {n: self._name_column(n) for n in others if n not in self._quality}

    def _find_long_form(
        self, columns: list[int], wanted: Mapping[str, str], wide: bool
    ) -> tuple[int, int] | None:
        """The columns of tag and value."""
        options, samples = self._options, self.grid.samples
        keys = {n: name_key(self._headings[n].name) for n in columns}
        columns = [n for n in columns if samples[n] and keys[n] not in KINDS]
        numeric = [n for n in columns if mostly(is_number, samples[n][::4])]
        text = [n for n in columns if n not in numeric]
        asked = set(map(name_key, wanted))
        values = [n for n in columns if _VALUE_HEADER.fullmatch(keys[n])]
        tags = [n for n in text if asked.intersection(map(name_key, samples[n]))]
        tags += sorted((n for n in columns if _TAG_HEADER.fullmatch(keys[n])), key=numeric.__contains__)
        if options.tag_column is not None:
            tags = [position_of(options.tag_column, self._headings, "tag_column")]
        elif wide:
            return None
        if options.value_column is not None:
            values = [position_of(options.value_column, self._headings, "value_column")]
        if len(values or numeric) == 1:
            tags += [n for n in text if 1 < len(set(samples[n])) <= len(samples[n]) / 2 and n not in values]
        values = values or [n for n in numeric if n not in tags[:1]]
        if tags and len(values) > 1 and not _VALUE_HEADER.fullmatch(keys[values[0]]):
            if options.tag_column is None and not asked.intersection(map(name_key, samples[tags[0]])):
                return None
            raise BadInput(
                "has a row per tag, but several columns of numbers; set value_column under [history]"
            )
        return (tags[0], values[0]) if tags and values else None

    def _name_column(self, column: int) -> Heading:
        heading = self._headings[column]
        if len(self._time_columns) > 1 and name_key(heading.name) in ("", "value"):
            stamps = self._headings[self._time_columns[self._clock_of(column)][0]]
            return replace(heading, name=stamps.name)
        return heading

    def _name_tags(self, column: int, wanted: Mapping[str, str]) -> dict[int, Heading]:
        distinct = pc.utf8_trim_whitespace(self.grid.cells(column).cast(pa.string()).fill_null(""))
        distinct = distinct.dictionary_encode()
        names, self._tags = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
        # Historians ignore letter case in names, so a tag may be spelled in several ways.
        folded = [normalize("NFKC", name).casefold() for name in names]
        asked = Counter(key for name, key in zip(names, folded, strict=True) if name in wanted)
        spellings: dict[str, list[int]] = {}
        for n, name in enumerate(names):
            spellings.setdefault(name if asked[folded[n]] > 1 else folded[n], []).append(n)
        merged = np.empty(len(names), dtype=np.int32)
        for n, group in enumerate(spellings.values()):
            merged[group] = n
        names, self._tags = [names[group[0]] for group in spellings.values()], merged[self._tags]
        self._stops = np.flatnonzero(
            np.isin(self._tags, [n for n, name in enumerate(names) if name in _LOG_STOPS])
        )
        self._by_tag = np.split(
            np.argsort(self._tags, kind="stable"), np.cumsum(np.bincount(self._tags))[:-1]
        )
        units = [
            n
            for n, heading in enumerate(self._headings)
            if re.fullmatch("(eng)?units?|uom|单位", name_key(heading.name))
        ]
        headings = {}
        for n, name in enumerate(names):
            if name and not re.fullmatch(r"\$RT_\w+\$", name):
                unit = str(self.grid.columns[units[0]][int(self._by_tag[n][0])]) if units else ""
                headings[n] = Heading(name, known_unit(unit) or split_unit(name)[1])
        if len(self._stops):
            self.grid.notes.append(f"took {counted(len(self._stops), 'marker row')} as the start of a gap")
        return headings

    def _clock_of(self, column: int) -> int:
        return max(0, sum(columns[0] < column for columns in self._time_columns) - 1)

    def _row_times(self, column: int) -> RowTimes:
        clock = self._clock_of(column)
        if clock not in self._times:
            tags = self._tags if self.long else None
            self._times[clock] = (
                read_times(
                    self.grid, self._time_columns[clock], self._headings, self._options, self._zone, tags
                )
                if self.timed
                else self._numbered_rows()
            )
            self._refuse_changed_header(np.flatnonzero(np.isnan(self._times[clock].times)))
        return self._times[clock]

    def _refuse_changed_header(self, dropped_rows: Ints) -> None:
        """Exports pasted under each other may not have their columns in the same order."""
        names = [name_key(heading.name) for heading in self._headings]
        rows = dropped_rows[:MOST_HEADERS_CHECKED]
        if len(self._time_columns) > 1 or not len(rows):
            return
        columns = [
            column.take(rows).cast(pa.string()).fill_null("").to_pylist() for column in self.grid.columns
        ]
        for row, *cells in zip(rows, *columns, strict=True):
            keys = list(map(name_key, cells))
            again = len(set(keys).intersection(names) - {""})
            if again > 1 and keys != names:
                raise BadInput(
                    f"row {self.grid.row_number(row)} starts a table with other columns; "
                    "save each as its own file"
                )

    def _numbers(self, cells: pa.Array, name: str) -> Numbers:
        mark: str = self._options.decimal or "."
        if pa.types.is_string(cells.type) and not self._options.decimal:
            try:
                mark = decimal_mark(sample(cells, 500), lambda: self.grid.marks, self.grid.separator)
            except BadInput as error:
                raise BadInput(f"in {name}, {error}") from None
        if mark == ",":
            self.grid.notes.append("the decimal mark is a comma")
        return read_numbers(cells, mark)

    def _numbered_rows(self) -> RowTimes:
        """With no stamp to tell them by, rows that are not data must be known by what they hold."""
        grid = self.grid
        filled, numbers = np.zeros((2, len(grid)), dtype=int)
        foreign, headers, last_is_sum = np.zeros(len(grid), dtype=bool), np.zeros(len(grid), dtype=int), []
        for n in range(len(grid.columns)):
            cells = grid.cells(n)
            read = read_numbers(cells, "," if grid.marks[","] > grid.marks["."] else ".")
            filled += ~read.empty
            numbers += ~np.isnan(read.values)
            known = read.values[~np.isnan(read.values)]
            if len(known) > 5 and known[:-1].any():
                last_is_sum.append(np.isclose(known[-1], known[:-1].sum(), rtol=1e-4))
            if read.words and pa.types.is_string(cells.type):
                above = pa.array([cell for row in grid.above for cell in row], pa.string())
                headers += pc.is_in(cells, above).to_numpy(zero_copy_only=False) & ~read.empty
                if n == 0:
                    foreign = pc.match_substring_regex(cells, _SUMMARY).fill_null(False).to_numpy(False)
        foreign = (
            foreign
            | (filled == 0)
            | ((numbers == 0) & ((headers == filled) | (filled < min(2, len(self.names)))))
        )
        if not numbers.any():
            raise BadInput("holds no rows of readings")
        last = np.flatnonzero(numbers)[-1]
        foreign[last + 1 :] = True
        foreign[last] |= len(last_is_sum) > 1 and all(last_is_sum)
        grid.notes.append("has no time column, so its rows are taken as one cycle apart")
        if foreign.any():
            grid.notes.append(
                f"dropped {counted(int(foreign.sum()), 'row')} of totals, words or nothing, "
                f"first row {grid.row_number(int(np.argmax(foreign)))}"
            )
        return RowTimes(np.where(foreign, np.nan, np.cumsum(~foreign) - 1), np.zeros(len(grid), dtype=bool))

    def _bad_quality(self, column: int) -> Mask | None:
        judges = [(n, kind) for n, (kind, judged) in self._quality.items() if judged in (column, None)]
        if not judges or self._options.good_quality == ():
            return None
        judges[1:] = [(n, kind) for n, kind in judges[1:] if kind in FLAGS]
        for n, kind in judges:
            if n not in self._bad:
                self._bad[n] = bad_rows(self.grid, n, kind, self._headings, self._options)
        return reduce(np.logical_or, (self._bad[n] for n, _ in judges))

    @cached_property
    def _long_values(self) -> pa.Array:
        return self.grid.cells(self._long[1] if self._long else 0)

    def samples(self, name: int) -> Samples:
        """Of one of `names`."""
        column = self._long[1] if self._long else name
        clock = self._row_times(column)
        rows: Ints
        if self.long:
            rows = self._by_tag[name][~np.isnan(clock.times[self._by_tag[name]])]
            times: Ints = clock.times[rows].astype(np.int64)
            cells = self._long_values.take(rows)
        else:
            (rows, times), cells = clock.kept, self.grid.cells(column)
            cells = cells if len(rows) == len(cells) else cells.take(rows)
        read = self._numbers(cells, repr(self.names[name].name or f"column {name + 1}"))
        values, empty = read.values, read.empty
        dropped = Counter({repr(word[:40]): count for word, count in read.words.items()})
        values[clock.doubtful[rows]] = np.nan
        if (bad := self._bad_quality(column)) is not None:
            dropped["of bad quality"] = int((bad[rows] & ~np.isnan(values)).sum())
            values[bad[rows]], empty = np.nan, empty & ~bad[rows]
        if self.long:
            # A row with no value is how a log marks an outage.
            dropped["with no value"] = int(empty.sum())
            stops = self._stops[~np.isnan(clock.times[self._stops])]
            order = np.argsort(np.r_[rows, stops], kind="stable")
            times, values = np.r_[times, clock.times[stops]][order], np.r_[values, stops * np.nan][order]
            empty = np.zeros(len(times), dtype=bool)
        return Samples(times.astype(np.int64, copy=False), values, empty, +dropped)
