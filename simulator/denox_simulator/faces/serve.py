"""Stepping a rig behind one or more faces, whatever their protocols."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Protocol, Self

from denox_edge.links.link import CLOCK, ENABLE, Point
from denox_simulator.rig import Rig

Receiver = Callable[[Point, float], None]


class Face(Protocol):
    """Shows the points that the site file gives to one protocol. Values are floats, as in `Link`."""

    async def start(self, receive: Receiver) -> None:
        """Return once it is up. Call `receive`, on the event loop's thread, for each value written to it."""

    async def publish(self, values: Mapping[Point, float]) -> None:
        """Show these values, and pass over the points of other protocols. NaN is a failed instrument."""

    async def close(self) -> None: ...


class Served:
    """A rig on the network: `async with Served(rig, faces) as served: await served.run()`."""

    def __init__(self, rig: Rig, faces: Sequence[Face], operator: bool = False) -> None:
        self.rig, self.faces, self.operator = rig, faces, operator
        self.cycles = 0
        self.panel: dict[Point, float] = {}
        """What the DCS only displays: the operator's bounds and the agent's advice."""
        for name, setpoint in rig.site.setpoints.items():
            low, high = setpoint.range
            self.panel |= {Point("operator_low", name): low, Point("operator_high", name): high}
        self._beat = asyncio.Event()
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opening:
            for face in self.faces:
                await face.start(self.receive)
                opening.push_async_callback(face.close)
            await self._show()
            self._open = opening.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    def receive(self, point: Point, value: float) -> None:
        dcs = self.rig.dcs
        match point.kind:
            case "setpoint":
                dcs.setpoints[point.name] = value
            case "enable":
                dcs.enable = bool(value)
            case "ready":
                dcs.ready = bool(value)
            case "heartbeat":
                if value != dcs.heartbeat:
                    self._beat.set()
                dcs.heartbeat = value
            case "advice" | "operator_low" | "operator_high":
                self.panel[point] = value

    async def run(self, period: float | None = None) -> None:
        """Run to the rig's end: a cycle every `period` seconds or, with none, a cycle for each heartbeat."""
        now = asyncio.get_running_loop().time
        due = now()
        while not self.rig.finished:
            if period is None:
                await self._beat.wait()
            else:
                due = max(due + period, now())
                await asyncio.sleep(due - now())
            await self.step()

    async def step(self) -> None:
        """Advance one cycle, and show the next."""
        self._beat.clear()
        self.rig.advance()
        self.cycles += 1
        await self._show()

    async def _show(self) -> None:
        rig, dcs = self.rig, self.rig.dcs
        if rig.finished:
            return
        if self.operator:
            dcs.operator_enables()
        values = {Point("tag", name): value for name, value in rig.readings().items()}
        values |= {Point("setpoint", name): value for name, value in dcs.setpoints.items()}
        values |= {point: value for point, value in self.panel.items() if not point.written}
        values[ENABLE] = float(dcs.enable)
        # The clock starts the agent's cycle, so it comes after everything else on every face.
        for batch in (values, {CLOCK: rig.time.timestamp()}):
            for face in self.faces:
                await face.publish(batch)
