"""Every link of a site behind one `Link`."""

import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path

from denox_edge.links.link import CLOCK, Link, Outcome, Point, points
from denox_shared.site import Address, Site


def addresses(site: Site) -> dict[Point, Address]:
    """The points that have an address."""
    return {point: address for point, address in points(site).items() if address.opcua or address.mqtt}


def address_problems(site: Site) -> Iterator[str]:
    """What keeps the agent from running this site, as far as the site file alone shows."""
    if site.mode == "closed-loop" and site.dcs is None:
        yield 'dcs: is required with mode = "closed-loop", since only the DCS can notice a dead agent'
    given = addresses(site)
    for point in points(site):
        if point not in given and (point.kind != "setpoint" or site.mode == "closed-loop"):
            yield f"{point}: needs an opcua or mqtt address"
    if site.opcua is None and any(address.opcua for address in given.values()):
        yield "opcua: is required, since there are opcua addresses"
    if site.mqtt is None and any(address.mqtt for address in given.values()):
        yield "mqtt: is required, since there are mqtt addresses"
    if site.mode == "closed-loop" and CLOCK in given:
        in_order = ("setpoint", "enable", "ready", "heartbeat", "clock")
        if len({address.opcua is None for point, address in given.items() if point.kind in in_order}) > 1:
            yield "dcs.clock: needs the setpoints and [dcs] on one protocol, so that writes keep their order"
    for point in filter(lambda point: point.written, given):
        for other, address in given.items():
            shared = (address.opcua, address.mqtt) == (given[point].opcua, given[point].mqtt)
            reported = other.written and str(other) <= str(point)
            if shared and not reported and (point.kind, other.kind) != ("setpoint", "tag"):
                yield f"{point}: is written, so it cannot share an address with {other}"


class PlantLink:
    def __init__(self, site: Site, state: Path) -> None:
        over_opcua = {point: address for point, address in addresses(site).items() if address.opcua}
        over_mqtt = {point: address for point, address in addresses(site).items() if address.mqtt}
        self._links: list[tuple[Link, Mapping[Point, Address]]] = []
        # A site pays, in memory and start-up time, only for the protocols that it uses.
        if over_opcua and site.opcua:
            from denox_edge.links.opcua import OpcUaLink

            self._links.append((OpcUaLink(site, over_opcua, state), over_opcua))
        if over_mqtt and site.mqtt:
            from denox_edge.links.mqtt import MqttLink

            self._links.append((MqttLink(site, over_mqtt, state), over_mqtt))

    @property
    def trouble(self) -> str | None:
        return ", and ".join(trouble for link, _ in self._links if (trouble := link.trouble)) or None

    @property
    def codes(self) -> dict[Point, int]:
        return {point: code for link, _ in self._links for point, code in link.codes.items()}

    async def start(self) -> None:
        for link, _ in self._links:
            await link.start()

    async def read(self, wanted: list[Point], timeout: float) -> dict[Point, float]:
        shares = [(link, [point for point in wanted if point in own]) for link, own in self._links]
        parts = await asyncio.gather(*(link.read(share, timeout) for link, share in shares if share))
        return {point: value for part in parts for point, value in part.items()}

    async def write(self, values: Mapping[Point, float], timeout: float) -> dict[Point, Outcome]:
        shares = [(link, {p: value for p, value in values.items() if p in own}) for link, own in self._links]
        parts = await asyncio.gather(*(link.write(share, timeout) for link, share in shares if share))
        return {point: outcome for part in parts for point, outcome in part.items()}

    async def check(self, timeout: float) -> list[str]:
        parts = await asyncio.gather(*(link.check(timeout) for link, _ in self._links))
        return [problem for part in parts for problem in part]

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link, _ in self._links))
