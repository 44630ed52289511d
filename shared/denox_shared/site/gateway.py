"""The site file's keys for the agent's own housekeeping."""

from denox_shared.site.section import Section


class Gateway(Section):
    """The agent's own housekeeping."""
