"""Watches for what no single reading shows: long gaps, drift, a stuck valve, and a plant outside its envelope."""

import math
from collections.abc import Iterator, Mapping

from denox_shared.durations import HOUR, MINUTE, format_duration
from denox_shared.model import Channel
from denox_shared.site import Site

FAR_OUTSIDE = 2.0
"""In envelope widths. Nearer than this the controller only grows cautious."""
OUTSIDE_PATIENCE = 3 * MINUTE
DRIFT_TOLERANCE, DRIFT_MEMORY = 0.12, 30 * MINUTE
VALVE_TOLERANCE, VALVE_MEMORY, VALVE_PATIENCE, VALVE_REST = 0.1, 4 * MINUTE, 5 * MINUTE, HOUR / 2
RECOVERY = 5 * MINUTE


class ValveWatch:
    """Compares the measured flow with the demand before it."""

    def __init__(self, site: Site, name: str) -> None:
        self._site, self._setpoint = site, site.setpoints[name]
        self.offset = 0.0
        """The usual log of flow over demand."""
        self._off_for = self._resting = 0

    @property
    def stuck(self) -> bool:
        return self._resting > 0

    def update(self, flow: float, demand: float) -> None:
        """`demand` is NaN where it is not known."""
        site, floor = self._site, self._setpoint.range[1] / 20
        self._resting = max(self._resting - 1, 0)
        if math.isnan(flow + demand):
            self.offset, self._off_for = 0.0, 0
            return
        # The floor keeps a meter's noise at low flow from looking like a large error.
        error = math.log((max(flow, 0) + floor) / (max(demand, 0) + floor))
        self.offset += (error - self.offset) / site.cycles(VALVE_MEMORY)
        self._off_for = (self._off_for + 1) * (abs(self.offset) > VALVE_TOLERANCE)
        if self._off_for >= site.cycles(VALVE_PATIENCE):
            self._resting = site.cycles(VALVE_REST)


class Health:
    def __init__(self, site: Site, inputs: Mapping[str, Channel]) -> None:
        self._site, self._inputs = site, inputs
        self.valves = {name: ValveWatch(site, name) for name in site.setpoints}
        self.caution = 1.0
        """A factor on the margins, above 1 outside the training envelope."""
        self.alarms: dict[str, str] = {}
        self._limited = list(dict.fromkeys(limit.tag for limit in site.limits))
        bases = [limit.o2_tag for limit in site.limits if limit.o2_tag]
        self._patience = dict.fromkeys([*inputs, *bases], site.max_estimate)
        self._patience |= dict.fromkeys([*self._limited, *site.readbacks], site.max_blind)
        self._bad_for = dict.fromkeys(self._patience, 0)
        self._recovering = dict.fromkeys(self._patience, 0)
        self._outside_for = dict.fromkeys(inputs, 0)
        self._drift = {name: 0.0 for name, tag in site.tags.items() if tag.compare_with}

    def screen(self, good: dict[str, float]) -> None:
        """Take in one cycle, and put NaN in `good` for what must not be believed after all."""
        site, self.alarms, furthest = self._site, {}, 0.0
        for tag, channel in self._inputs.items():
            if math.isnan(value := good[tag]):
                continue
            outside = channel.outside(value)
            stopped = site.tags[tag].role == "flue_flow" and value < channel.low / 2
            self._outside_for[tag] = (self._outside_for[tag] + 1) * (outside > FAR_OUTSIDE or stopped)
            if self._outside_for[tag]:
                good[tag] = math.nan
            if outside > 0.1:
                self.alarms[f"envelope {tag}"] = f"{tag} is outside what the model was trained on."
                furthest = max(furthest, outside)
        self.caution = 1 + min(furthest, 1)
        for tag in self._drift:
            other = str(site.tags[tag].compare_with)
            if (both := abs(good[tag]) + abs(good[other])) > 0:
                apart = 2 * (good[tag] - good[other]) / both
                self._drift[tag] += (apart - self._drift[tag]) / site.cycles(DRIFT_MEMORY)
        for tag, drift in self._drift.items():
            if abs(drift) > DRIFT_TOLERANCE:
                good[tag] = math.nan
                self.alarms[f"drift {tag}"] = (
                    f"{tag} reads {drift:+.0%} against {site.tags[tag].compare_with}."
                )
        for tag, patience in self._patience.items():
            self._bad_for[tag] = bad_for = (self._bad_for[tag] + 1) * math.isnan(good[tag])
            if bad_for * site.cycle > patience or (bad_for and self._recovering[tag]):
                self._recovering[tag] = site.cycles(RECOVERY)
            elif self._recovering[tag]:
                self._recovering[tag] -= 1

    def faults(self, valid: Mapping[str, float]) -> Iterator[str]:
        """Each reason to hand back, as a clause."""
        site = self._site
        for name, setpoint in site.setpoints.items():
            for condition in setpoint.permit_when:
                low = -math.inf if condition.min is None else condition.min
                high = math.inf if condition.max is None else condition.max
                if not low <= valid[condition.tag] <= high:
                    yield f"{condition.tag} does not permit dosing {name}"
        for tag, cycles in self._outside_for.items():
            if cycles >= site.cycles(OUTSIDE_PATIENCE):
                yield f"{tag} is far outside what the model was trained on"
        for tag, cycles in self._recovering.items():
            if cycles:
                yield f"{tag} has had no sound reading for over {format_duration(self._patience[tag])}"
        for name, valve in self.valves.items():
            if valve.stuck:
                yield f"the flow of {name} does not follow its setpoint"
