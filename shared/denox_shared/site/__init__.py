"""The site file: one TOML file that describes one unit."""

from denox_shared.site.address import Address
from denox_shared.site.load import load_site, parse_site
from denox_shared.site.unit import Condition, Dcs, Limit, Role, Setpoint, Site, Tag

__all__ = [
    "Address",
    "Condition",
    "Dcs",
    "Limit",
    "Role",
    "Setpoint",
    "Site",
    "Tag",
    "load_site",
    "parse_site",
]
