"""One cycle: validate, estimate, forecast, optimise, guard."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import numpy as np

from denox_edge.control import guard
from denox_edge.control.account import Account
from denox_edge.control.decision import DcsState, Decision, Mode
from denox_edge.control.modes import next_mode
from denox_edge.control.observer import Observer
from denox_edge.control.planner import Plan, Planner, Situation, Valve
from denox_shared.errors import BadInput
from denox_shared.model import Model
from denox_shared.site import Site

SNAPSHOT_FORMAT = 1
RATE_RESERVE = 0.998
"""Moves stay this far inside the rate limit, so that rounding to a PLC's float cannot pass it."""
TIME_TOLERANCE = 0.02
"""Of a cycle, for a caller whose clock jitters."""
LARGEST_OFFSET = 0.06


class Controller:
    def __init__(self, site: Site, model: Model) -> None:
        self.site = site
        self.mode = Mode.WARMING_UP
        self.vetoes = 0
        """How often the guard has fired. In healthy operation it never does."""
        self._accounts = [Account(site, limit) for limit in site.limits]
        self._time: float | None = None
        self._written: dict[str, float] = {}
        self._cause = ""
        self._start(model)

    def _start(self, model: Model) -> None:
        self.model = model
        self._unable = model.why_it_cannot_control(self.site)
        self._observer = Observer(self.site, model, self._accounts, dosed=not self._unable)
        self._planner = (
            None if self._unable else Planner(self.site, model, self._observer.estimators, self._accounts)
        )

    def step(
        self, time: datetime, readings: Mapping[str, float | None], dcs: DcsState | None = None
    ) -> Decision:
        """Run one cycle. With no `dcs` and no [dcs] in the site file, the caller is the DCS and always enables."""
        if time.utcoffset() is None:
            raise BadInput("time must be an aware datetime")
        site, now = self.site, time.timestamp()
        elapsed = site.cycle if self._time is None else now - self._time
        self._time = now
        values = {tag: _number(readings.get(tag)) for tag in site.tags}
        if dcs is None:
            dcs = DcsState(None, {}) if site.dcs else self._caller_as_dcs(values)
        working = {name: _number(dcs.working.get(name)) for name in site.setpoints}

        faults, plan = [], None
        if elapsed < site.cycle * (1 - TIME_TOLERANCE):
            faults.append("the clock stepped by less than one cycle")
        try:
            self._observe(now, elapsed, values, working)
            faults += self._faults(dcs, working)
            if self._planner and self._observer.warm and not faults:
                plan = self._planner.plan(self._situation(now, elapsed, dcs, working))
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            faults.append(str(error))
            self._start(self.model)

        was_in_control = self.mode is Mode.IN_CONTROL
        self.mode = next_mode(
            self.mode,
            closed_loop=site.mode == "closed-loop",
            warm=self._observer.warm,
            faulted=plan is None,
            enable=bool(dcs.enable),
        )
        proposed = self._shaped(plan, elapsed, working) if plan and self.mode is Mode.IN_CONTROL else {}
        if proposed and (veto := self._veto(proposed, working, elapsed)):
            faults.append(f"the guard vetoed a move, because {veto}")
            self.vetoes += 1
            self.mode, proposed = Mode.HANDED_BACK, {}
        self._written = proposed
        if faults or self.mode is not Mode.HANDED_BACK:
            self._cause = faults[0] if faults else ""
        for account in self._accounts:
            account.judge(now, was_in_control and plan is not None and plan.free)
        return self._decision(time, plan, working)

    def _caller_as_dcs(self, values: Mapping[str, float]) -> DcsState:
        flows = {name: values[setpoint.readback] for name, setpoint in self.site.setpoints.items()}
        return DcsState(self.mode in (Mode.READY, Mode.IN_CONTROL), self._written or flows)

    def _observe(
        self, now: float, elapsed: float, values: Mapping[str, float], working: Mapping[str, float]
    ) -> None:
        site = self.site
        missed = round(elapsed / site.cycle) - 1
        if missed * site.cycle > site.max_blind or elapsed < 0:
            self._start(self.model)
        elif elapsed >= site.cycle / 2:
            for age in range(missed, 0, -1):
                self._observer.update(now - age * site.cycle, dict.fromkeys(values, math.nan), working)
        else:
            return
        self._observer.update(now, values, working)

    def _faults(self, dcs: DcsState, working: Mapping[str, float]) -> Iterator[str]:
        if self._unable:
            yield self._unable
        if dcs.fault:
            yield dcs.fault
        yield from self._observer.faults()
        if self.site.mode == "advisory":
            return
        if dcs.enable is None:
            yield "the operator's switch cannot be read"
        for name, setpoint in self.site.setpoints.items():
            low, high = self._operator_range(dcs, name)
            if math.isnan(working[name]):
                yield f"the working value of {name} cannot be read"
            elif not setpoint.range[0] <= working[name] <= setpoint.range[1]:
                yield f"{name} stands at {working[name]:.4g}, outside its range"
            elif abs(working[name] - self._written.get(name, working[name])) > setpoint.max_move:
                yield f"something else has moved {name}"
            if not low <= high:
                yield f"the operator's range for {name} is empty or cannot be read"

    def _operator_range(self, dcs: DcsState, name: str) -> tuple[float, float]:
        """NaN for an end that should be there and cannot be read."""
        low, high = self.site.setpoints[name].range
        return max(_number(dcs.operator_low.get(name, low)), low), min(
            _number(dcs.operator_high.get(name, high)), high
        )

    def _situation(
        self, now: float, elapsed: float, dcs: DcsState, working: Mapping[str, float]
    ) -> Situation:
        observer, valves = self._observer, {}
        for name, setpoint in self.site.setpoints.items():
            known = not math.isnan(working[name])
            demand = working[name] if known else observer.held[setpoint.readback]
            offset = min(max(observer.health.valves[name].offset, -LARGEST_OFFSET), LARGEST_OFFSET)
            low, high = self._operator_range(dcs, name)
            bounds = (low, high) if low <= high else setpoint.range
            log_flow = math.log(max(demand, setpoint.least_dose)) + offset
            valves[name] = Valve(demand, log_flow, *bounds, self._largest_move(name, elapsed))
        return Situation(
            now,
            observer.held,
            valves,
            observer.estimators,
            self._accounts,
            observer.delays,
            observer.health.caution,
        )

    def _largest_move(self, name: str, elapsed: float) -> float:
        cycle = self.site.cycle
        return RATE_RESERVE * self.site.setpoints[name].largest_move(cycle, min(elapsed, cycle))

    def _shaped(self, plan: Plan, elapsed: float, working: Mapping[str, float]) -> dict[str, float]:
        """The plan's first move, within reach of both the DCS's value and the last write, should they differ."""
        shaped = {}
        for name, setpoint in self.site.setpoints.items():
            value, step = plan.now[name], self._largest_move(name, elapsed)
            for present in (self._written.get(name, working[name]), working[name]):
                value = min(max(value, present - step), present + step)
            shaped[name] = min(max(value, setpoint.range[0]), setpoint.range[1])
        return shaped

    def _veto(
        self, proposed: Mapping[str, float], working: Mapping[str, float], elapsed: float
    ) -> str | None:
        vetoes = (
            guard.veto(self.site, self.mode, proposed, each, elapsed)
            for each in (working, self._written or working)
        )
        return next(filter(None, vetoes), None)

    def _decision(self, time: datetime, plan: Plan | None, working: Mapping[str, float]) -> Decision:
        observer, expected = self._observer, plan.expected if plan else {}
        alarms = observer.health.alarms | (plan.alarms if plan else {})
        reason = self._reason(plan, working)
        if self.mode is Mode.HANDED_BACK:
            alarms["handed back"] = reason
        return Decision(
            time=time,
            mode=self.mode,
            reason=reason,
            setpoints=dict(self._written),
            advice=dict(self._written) or (plan.advice if plan else {}),
            alarms=alarms,
            bad=observer.bad,
            forecasts=observer.forecasts(),
            averages=tuple(each.standing(time.timestamp(), expected.get(each)) for each in self._accounts),
        )

    def _reason(self, plan: Plan | None, working: Mapping[str, float]) -> str:
        if self.mode is Mode.WARMING_UP:
            return f"Warming up: {self._observer.waiting_for}."
        if self.mode is Mode.HANDED_BACK and (plan is None or self._cause.startswith("the guard")):
            return f"The DCS has the loop: {self._cause}."
        if self.mode is Mode.HANDED_BACK:
            before = f" since {self._cause}" if self._cause else ""
            return f"The DCS has the loop{before}: switch enable off, then on again once denox is ready."
        if plan is None:
            return f"Forecasting only: {self._cause}."
        if self.mode is Mode.READY:
            return "Ready: switch enable on to give denox the loop."
        moves = []
        for name, value in (self._written or plan.advice).items():
            unit = self.site.tags[self.site.setpoints[name].readback].unit
            change = value / working[name] - 1 if working[name] > 0 else 0
            verb = (
                "raising {} to"
                if change > 0.002
                else "lowering {} to"
                if change < -0.002
                else "holding {} at"
            )
            moves.append(f"{verb.format(name)} {value:.4g} {unit}".rstrip())
        blind = [tag for tag, each in self._observer.estimators.items() if each.blind and each.effects]
        riding = f" on the forecast, with no sound reading of {blind[0]}" if blind else ""
        sentence = f"{'' if self._written else 'advising '}{' and '.join(moves)}{riding}: {plan.why}."
        return sentence[0].upper() + sentence[1:]

    def succeed(self, other: "Controller") -> None:
        """Carry on from `other` without a bump. This one should have been stepped beside it until warm."""
        self.mode, self.vetoes, self._written, self._cause = (
            other.mode,
            other.vetoes,
            other._written,
            other._cause,
        )
        self.restore(other.snapshot())

    def snapshot(self) -> dict[str, Any]:
        """What a restart must keep: the permit's running averages, and the caution learnt from them."""
        return {"format": SNAPSHOT_FORMAT, "accounts": {each.key: each.snapshot() for each in self._accounts}}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """A limit whose average or basis has changed since the snapshot starts afresh."""
        if snapshot["format"] > SNAPSHOT_FORMAT:
            raise BadInput(f"the saved state has format {snapshot['format']}, which is newer than this denox")
        for account in self._accounts:
            if account.key in snapshot["accounts"]:
                account.restore(snapshot["accounts"][account.key])


def _number(value: float | None) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
