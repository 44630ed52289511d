"""The site file's OPC UA keys."""

from typing import Literal

from denox_shared.site.section import Section

NodeAddress = str


class OpcUa(Section):
    url: str
    security: Literal["sign-and-encrypt", "none"] = "sign-and-encrypt"
