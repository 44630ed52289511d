"""The site file's keys for reading history files."""

from denox_shared.site.section import Section


class HistoryOptions(Section):
    """Settles what a file leaves ambiguous."""
