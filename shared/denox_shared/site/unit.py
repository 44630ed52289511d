"""The unit as the site file describes it: tags, limits, setpoints and the handshake."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, StrictFloat, StrictInt, field_validator, model_validator

from denox_shared.durations import DAY, HOUR, MINUTE, format_duration
from denox_shared.site.address import Address
from denox_shared.site.cloud import Cloud
from denox_shared.site.combustion import CO_BY_VOLUME, Combustion, HeatLoss
from denox_shared.site.gateway import Gateway
from denox_shared.site.history import Column, HistoryOptions
from denox_shared.site.mqtt import Mqtt
from denox_shared.site.opcua import OpcUa
from denox_shared.site.section import Duration, Positive, Range, Section, ZoneName, nearest

Role = Literal["emission", "inlet_emission", "reagent", "flue_flow", "slip", "status", "process"]

FORMAT = 1
LONGEST_AVERAGE = 30 * DAY
_NO_FLOWS = ("emission", "inlet_emission", "slip", "status")


class Tag(Address):
    role: Role = "process"
    unit: str = ""
    range: Range | None = None
    """A reading outside it is bad."""
    invalid_when: str | None = None
    """A status tag that is non-zero during purge or calibration."""
    settle: Duration = 0.0
    """How long readings stay bad after `invalid_when` clears."""
    frozen_after: Duration | None = None
    """A value unchanged for this long is bad. Analysers learn it from history; "0" turns the check off."""
    compare_with: str | None = None
    """A second analyser on the same gas, which shows this one's drift."""
    column: Column | None = None
    """Header in history files, or position from 1. The default is the tag's name."""
    heat_loss: HeatLoss | None = None
    """The tag is not read, but computed from others as the boiler's efficiency."""


class Limit(Section):
    tag: str
    max: Positive
    average: Duration
    rolling: bool = False
    """A window that ends at every cycle, instead of clock-aligned blocks."""
    share: Annotated[StrictFloat, Field(ge=0.5, le=1)] = 0.999
    """Of the averages that must meet the limit."""
    min_valid: Annotated[StrictFloat, Field(ge=0, le=1)] = 0.0
    """An average with a smaller share of valid readings does not count."""
    peak: Positive | None = None
    """The plan never aims above it. The default is 1.2 times `max`."""
    rank: Annotated[StrictInt, Field(ge=1, le=4)] | None = None
    """Where limits conflict, the lower rank wins. The default is 1 for slip and 2 for the rest."""
    unit: Literal["mg/Nm3"] | None = None
    """Set it when the permit is in mg/Nm3 and the tag in ppm."""
    molar_mass: Positive | None = None
    """For that conversion, in g/mol. The default is ammonia's for slip and NO2's for the rest."""
    o2_tag: str | None = None
    o2_reference: Annotated[StrictFloat, Field(ge=0, le=19)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.o2_tag is None) != (self.o2_reference is None):
            raise ValueError("o2_tag and o2_reference go together")
        if self.peak is not None and self.peak < self.max:
            raise ValueError(f"peak {self.peak:g} is below max {self.max:g}")
        if self.average > LONGEST_AVERAGE:
            raise ValueError(f"average is longer than {format_duration(LONGEST_AVERAGE)}")
        if self.average > DAY and self.average % DAY and not self.rolling:
            raise ValueError("a block longer than a day must be a whole number of days")
        return self

    @property
    def highest_aim(self) -> float:
        return self.peak or 1.2 * self.max

    @property
    def label(self) -> str:
        return f"{self.tag} {'rolling ' * self.rolling}{format_duration(self.average)}"


class Condition(Section):
    """Holds while the tag has a good reading from `min` to `max`."""

    tag: str
    min: StrictFloat | None = None
    max: StrictFloat | None = None

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}")
        return self


class Setpoint(Address):
    readback: str
    """The tag that measures the flow, in the setpoint's unit."""
    range: Range
    max_move: Positive
    """Per cycle."""
    max_rate: Positive | None = None
    """Per minute. The default is `max_move` per minute, or per cycle if that is longer."""
    cap: Positive | None = None
    """Dose ceiling. The default is 1.3 times the history's 99th percentile at that load."""
    permit_when: tuple[Condition, ...] = ()
    """Failing one hands back."""
    advice: Address | None = None
    """Written in every mode: what denox would set."""
    operator_low: Address | None = None
    """Read: the operator's lower bound, which can only narrow `range`."""
    operator_high: Address | None = None
    """Read: the operator's upper bound."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cap is not None and self.cap <= self.range[0]:
            raise ValueError(f"cap {self.cap:g} must be above the low end of range")
        return self

    @property
    def least_dose(self) -> float:
        """Below it reagent counts as off, which keeps log dose finite."""
        return max(self.range[0] / 2, self.range[1] / 500)

    def largest_move(self, cycle: float, elapsed: float) -> float:
        """What one write may change, `elapsed` seconds after the last."""
        per_second = self.max_rate / MINUTE if self.max_rate else self.max_move / max(MINUTE, cycle)
        return min(self.max_move, per_second * elapsed)


class Dcs(Section):
    enable: Address
    """Read: the operator's switch."""
    ready: Address
    """Written: false hands the loop back at once."""
    heartbeat: Address
    """Written last in each completed cycle: a counter."""
    clock: Address | None = None
    """Read: a training simulator's time."""


class Site(Section):
    format: Literal[1] = 1
    name: Annotated[str, Field(min_length=1, max_length=100)]
    timezone: ZoneName
    """Of stamps without a zone, and of the permit's clock hours and days."""
    cycle: Duration
    mode: Literal["advisory", "closed-loop"] = "advisory"
    max_blind: Duration = 15 * MINUTE
    """How long to ride on feedforward with no valid reading of a limited tag."""
    max_estimate: Duration = HOUR
    """How long an estimate may stand in for a failed process input."""
    tags: Annotated[dict[str, Tag], Field(min_length=1, max_length=5000)]
    limits: tuple[Limit, ...] = ()
    setpoints: dict[str, Setpoint] = Field(default_factory=dict)
    opcua: OpcUa | None = None
    mqtt: Mqtt | None = None
    dcs: Dcs | None = None
    history: HistoryOptions = HistoryOptions()
    gateway: Gateway = Gateway()
    cloud: Cloud | None = None
    combustion: Combustion | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_newer(cls, table: object) -> object:
        """Said first, since a newer file may also have keys that are unknown here."""
        version = table.get("format") if isinstance(table, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise ValueError(f"it has format {version}, and this denox reads up to {FORMAT}; upgrade denox")
        return table

    @field_validator("cycle")
    @classmethod
    def _workable_cycle(cls, seconds: float) -> float:
        if not 0.1 <= seconds <= DAY:
            raise ValueError("must be from 100ms to 1d")
        return seconds

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        problems = [
            f"{key}: there is no tag {name!r}{nearest(name, self.tags)}"
            for key, name in self._tag_references()
            if name is not None and name not in self.tags
        ] or list(self._conflicts())
        if problems:
            raise ValueError("; ".join(problems))
        return self

    def _tag_references(self) -> Iterator[tuple[str, str | None]]:
        for name, tag in self.tags.items():
            yield f"tags.{name}.invalid_when", tag.invalid_when
            yield f"tags.{name}.compare_with", tag.compare_with
            for key, source in tag.heat_loss.sources.items() if tag.heat_loss else ():
                yield f"tags.{name}.heat_loss.{key}", source
        yield from self.combustion.tag_references() if self.combustion else ()
        for number, limit in enumerate(self.limits, 1):
            yield f"limits[{number}].tag", limit.tag
            yield f"limits[{number}].o2_tag", limit.o2_tag
        for name, setpoint in self.setpoints.items():
            yield f"setpoints.{name}.readback", setpoint.readback
            for condition in setpoint.permit_when:
                yield f"setpoints.{name}.permit_when", condition.tag

    def _conflicts(self) -> Iterator[str]:
        if "time" in self.tags:
            yield "tags.time: that name belongs to the time column of history files"
        for name, tag in self.tags.items():
            if name in (tag.invalid_when, tag.compare_with):
                yield f"tags.{name}: invalid_when and compare_with must name another tag"
        for number, limit in enumerate(self.limits, 1):
            if limit.average < self.cycle:
                yield f"limits[{number}].average: is shorter than one cycle"
            if limit.unit and self.tags[limit.tag].unit not in ("ppm", limit.unit):
                yield f'limits[{number}].unit: needs tags.{limit.tag}.unit to be "ppm" or "{limit.unit}"'
        for name, setpoint in self.setpoints.items():
            if (role := self.tags[setpoint.readback].role) in _NO_FLOWS:
                yield f"setpoints.{name}.readback: {setpoint.readback!r} has role {role!r}, and is no flow"
            if setpoint.range[0] < 0 and not self.combustion:
                yield f"setpoints.{name}: range must not go below 0, since the setpoint is a flow"
            elif setpoint.range[1] <= 0:
                yield f"setpoints.{name}: the range of a bias must reach above 0"
        if len(set(self.readbacks)) < len(self.setpoints):
            yield "setpoints: each needs a readback tag of its own"
        yield from self.combustion.conflicts(self.readbacks, bool(self.limits)) if self.combustion else ()
        for name, method in self.computed.items():
            if self.computed.keys() & method.sources.values():
                yield f"tags.{name}.heat_loss: its sources must be measured tags"
            if method.co and self.tags[method.co].unit not in CO_BY_VOLUME:
                yield f"tags.{name}.heat_loss: needs tags.{method.co}.unit to be {' or '.join(CO_BY_VOLUME)}"

    def without_biases(self) -> Self:
        """For what learns forecasts and doses: to it, a bias's readback is one more process tag."""
        return self.model_copy(update={"setpoints": {}, "combustion": None}) if self.combustion else self

    @property
    def computed(self) -> dict[str, HeatLoss]:
        """The tags that no file or link supplies."""
        return {name: tag.heat_loss for name, tag in self.tags.items() if tag.heat_loss}

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def readbacks(self) -> list[str]:
        return [setpoint.readback for setpoint in self.setpoints.values()]

    @property
    def targets(self) -> list[str]:
        """The tags to forecast: emissions, slip, and whatever else has a limit."""
        limited = {limit.tag for limit in self.limits} | self.computed.keys()
        return [
            name for name, tag in self.tags.items() if tag.role in ("emission", "slip") or name in limited
        ]

    def with_role(self, *roles: Role) -> list[str]:
        return [name for name, tag in self.tags.items() if tag.role in roles]

    def cycles(self, seconds: float) -> int:
        """The nearest whole number of cycles, and at least one."""
        return max(1, round(seconds / self.cycle))
