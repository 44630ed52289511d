"""The real agent against a simulated DCS, over OPC UA on loopback and in lockstep."""

import asyncio
import socket
from pathlib import Path
from typing import Any

import tomlkit

from denox_edge.agent import Observer
from denox_edge.control.controller import Controller
from denox_edge.service import open_agent
from denox_shared.model import Model
from denox_shared.site import Site, parse_site
from denox_simulator.faces.opcua import OpcUaFace, with_opcua
from denox_simulator.faces.serve import Served
from denox_simulator.unit import Unit


def wired(table: dict[str, Any]) -> Site:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"opc.tcp://127.0.0.1:{probe.getsockname()[1]}"
    return parse_site(tomlkit.dumps(with_opcua(table, url)))


async def control(unit: Unit, model: Model, state: Path, observer: Observer) -> int:
    """Run to the plant's end. Returns the agent's cycles."""
    site = wired(unit.plant.site_table)
    async with Served(unit, [OpcUaFace(site)], operator=True) as served:
        with open_agent(site, Controller(site, model), state, [observer]) as agent:
            running, plant = asyncio.create_task(agent.run()), asyncio.create_task(served.run())
            await asyncio.wait([running, plant], return_when=asyncio.FIRST_COMPLETED)
            plant.cancel()
            agent.stop()
            await running
    return agent.cycles
