"""The site file's keys for a boiler: efficiency by heat losses, and the optimisation of its air."""

import math
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, StrictFloat, model_validator

from denox_shared.arrays import Floats
from denox_shared.durations import MINUTE
from denox_shared.site.section import Duration, Positive, Section

Share = Annotated[StrictFloat, Field(ge=0, le=1)]
Source = str | StrictFloat
"""A tag's name, or a fixed value where nothing measures it."""

MOST_BIASES = 12
CO_BY_VOLUME = {"ppm": 1e-6, "mg/Nm3": 1e-6 / 1.25, "%": 1e-2}
"""The units that CO may have, and the share of the gas that one of each is."""


class HeatLoss(Section):
    """Makes a tag the boiler's efficiency, in percent of the fuel's lower heating value."""

    o2: str
    """In % of the dry gas, where the exhaust temperature is taken."""
    exhaust_temperature: str
    air_temperature: Source
    """Of the air that the fans draw. All temperatures have the unit of the exhaust's."""
    co: str | None = None
    """At the measured O2, in ppm, mg/Nm3 or %."""
    carbon_in_ash: Source | None = None
    """In % by mass."""
    ash_temperature: Source | None = None
    """Of the bottom ash as it leaves."""
    ash: Source | None = None
    """In % of the fuel as fired."""
    heating_value: Source | None = None
    """The lower one, in MJ/kg as fired."""
    bottom_ash_share: Share = 0.4
    surface_loss: Annotated[StrictFloat, Field(ge=0, le=20)] = 0.5
    """In %, at the rated load."""
    load: str | None = None
    rated_load: Positive | None = None
    air_demand: Positive = 0.265
    """Nm3 of air that burn one MJ of fuel with none to spare."""
    flue_gas: Positive = 0.29
    """Nm3 of wet gas that this makes."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.load is None) != (self.rated_load is None):
            raise ValueError("load and rated_load go together")
        of_ash = self.carbon_in_ash is not None or self.ash_temperature is not None
        if of_ash and (self.ash is None or not self.heating_value):
            raise ValueError("carbon_in_ash and ash_temperature need ash and heating_value")
        if isinstance(self.heating_value, float) and not 1 <= self.heating_value <= 150:
            raise ValueError(f"heating_value {self.heating_value:g} is not in MJ/kg")
        return self

    @property
    def sources(self) -> dict[str, str]:
        """The tag behind each key that names one."""
        return {key: value for key, value in self if isinstance(value, str)}


class Bound(Section):
    """A limit on a measured tag."""

    tag: str
    min: StrictFloat | None = None
    max: StrictFloat | None = None
    min_per_load: Positive | None = None
    """A second minimum, which is this times the load."""

    def at(self, load: float) -> tuple[float, float]:
        """The lowest and the highest reading allowed."""
        low = -math.inf if self.min is None else self.min
        if self.min_per_load and not math.isnan(load):
            low = max(low, self.min_per_load * load)
        return low, math.inf if self.max is None else self.max


class Furnace(Section):
    """Biases that are each legal can starve a furnace together. A reading past any of these hands back."""

    o2: Bound
    co: Bound
    bed_temperature: Bound
    total_air: Bound
    max_blind: Duration = 5 * MINUTE
    """How long biases stand still with no good reading of one of these or the load, before a hand-back."""

    @model_validator(mode="after")
    def _protects(self) -> Self:
        for key, end in (
            ("o2", "min"),
            ("co", "max"),
            ("bed_temperature", "min"),
            ("bed_temperature", "max"),
        ):
            if getattr(self.bounds[key], end) is None:
                raise ValueError(f"{key} needs {end}")
        if self.total_air.min is None and self.total_air.min_per_load is None:
            raise ValueError("total_air needs min or min_per_load")
        for key, bound in self.bounds.items():
            if bound.min is not None and bound.max is not None and bound.min >= bound.max:
                raise ValueError(f"{key}: min {bound.min:g} must be below max {bound.max:g}")
        if len({bound.tag for bound in self.bounds.values()}) < len(self.bounds):
            raise ValueError("each limit needs a tag of its own")
        return self

    @property
    def bounds(self) -> dict[str, Bound]:
        return {key: value for key, value in self if isinstance(value, Bound)}


class Prices(Section):
    """In one currency, for an hour at one unit of load."""

    fuel: Positive
    """The whole fuel bill."""
    nox: Annotated[StrictFloat, Field(ge=0)]
    """What one more unit of the NOx tag costs in reagent, charges or allowances."""

    def relative_cost(self, nox: Floats, relative_efficiency: Floats) -> Floats:
        """As a share of the fuel bill, where `relative_efficiency` is 1 for the usual."""
        return 1 / relative_efficiency + nox * self.nox / self.fuel


class Combustion(Section):
    """With this table, the file's setpoints are biases on the boiler's air, not doses."""

    load: str
    nox: str
    efficiency: str
    furnace: Furnace
    conditions: Annotated[tuple[str, ...], Field(max_length=20)] = ()
    """Tags that move NOx or efficiency and that no bias moves, such as the weather."""
    settle: Annotated[Duration, Field(gt=0)] = 20 * MINUTE
    """How long the boiler takes to settle after a change of load or air."""
    nox_max: Positive | None = None
    """No point is chosen whose expected NOx is higher."""
    prices: Prices | None = None

    @property
    def outcomes(self) -> list[str]:
        """The tags that the biases move and the search must foresee."""
        return [self.nox, self.efficiency, *(bound.tag for bound in self.furnace.bounds.values())]

    def tag_references(self) -> Iterator[tuple[str, str]]:
        yield from ((f"combustion.{key}", getattr(self, key)) for key in ("load", "nox", "efficiency"))
        yield from (("combustion.conditions", tag) for tag in self.conditions)
        yield from ((f"combustion.furnace.{key}", bound.tag) for key, bound in self.furnace.bounds.items())

    def conflicts(self, readbacks: list[str], limited: bool) -> Iterator[str]:
        if not 1 <= len(readbacks) <= MOST_BIASES:
            yield f"combustion: needs from 1 to {MOST_BIASES} setpoints, which are its biases"
        if limited:
            yield "limits: belong in the dosing unit's site file; here, set combustion.nox_max"
        used = [self.load, *self.conditions, *self.outcomes, *dict.fromkeys(readbacks)]
        for tag in sorted({tag for tag in used if used.count(tag) > 1}):
            yield f"combustion: {tag} is given two jobs, counting the setpoints' readbacks"
