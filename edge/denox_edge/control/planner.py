"""Sets each cycle's problem, has CSGA solve it, and says what the plan is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from denox_edge.control import csga
from denox_edge.control.account import Account
from denox_edge.control.estimator import Estimator
from denox_edge.control.horizon import Horizon
from denox_edge.control.objective import Bounds, Problem, Risk
from denox_edge.control.risk import RESCUE_PRICE, LimitRisk
from denox_shared.arrays import Floats
from denox_shared.durations import MINUTE
from denox_shared.model import Model
from denox_shared.site import Site

TRAVEL_PRICE = 0.3
ADVICE_AHEAD = 10 * MINUTE
CAP_OVER_USUAL = 1.3


@dataclass(frozen=True)
class Valve:
    """Where one setpoint stands, and where it may go."""

    demand: float
    log_flow: float
    """The flow that `demand` is expected to give."""
    low: float
    high: float
    """The operator's range, within the site file's."""
    step: float
    """The largest move in one cycle."""


@dataclass(frozen=True)
class Situation:
    time: float
    held: Mapping[str, float]
    """The last good reading of each tag."""
    valves: Mapping[str, Valve]
    estimators: Mapping[str, Estimator]
    accounts: Sequence[Account]
    delays: Mapping[str, float]
    """Seconds by which each limited tag's reading is behind the stack."""
    caution: float
    """A factor on every margin."""


@dataclass(frozen=True)
class Plan:
    now: dict[str, float]
    advice: dict[str, float]
    """Where the plan is heading, for someone who moves the valve by hand."""
    why: str
    """A clause."""
    expected: dict[Account, float] = field(default_factory=dict)
    alarms: dict[str, str] = field(default_factory=dict)
    free: bool = True
    """False while a bound keeps the dose from where the permit needs it."""


def dose_cap(site: Site, model: Model, name: str, held: Mapping[str, float]) -> float:
    """The ceiling on one dose at the present load. It stands outside the model and outranks every limit."""
    dosing = model.dosing[name]
    return (
        site.setpoints[name].cap or CAP_OVER_USUAL * dosing.at(held.get(dosing.load_tag or "", math.nan))[2]
    )


class Planner:
    def __init__(
        self, site: Site, model: Model, estimators: Mapping[str, Estimator], accounts: Sequence[Account]
    ) -> None:
        self._site, self._model = site, model
        self._horizon = horizon = Horizon(site.cycle)
        self._limits = [
            LimitRisk(site, horizon, account, estimators[account.limit.tag])
            for account in accounts
            if estimators[account.limit.tag].effects
        ]
        knots, sides = len(horizon.knots), len(site.setpoints)
        self._influence, self._slopes = {}, {}
        for tag, estimator in estimators.items():
            responses = {each.response.setpoint: each.response for each in estimator.effects}
            blank = np.zeros((len(horizon.cells), knots))
            self._influence[tag] = np.hstack(
                [horizon.influence(responses[n]) if n in responses else blank for n in site.setpoints]
            )
            self._slopes[tag] = np.array(
                [abs(responses[n].slope) if n in responses else 0 for n in site.setpoints]
            )
        self._moves = np.kron(np.eye(sides), np.eye(knots) - np.eye(knots, k=-1))
        self._advice = horizon.basis(np.array([ADVICE_AHEAD // site.cycle]))[0]
        self._last: Floats | None = None
        self._random = np.random.default_rng(0)

    def plan(self, situation: Situation) -> Plan:
        site, horizon, valves = self._site, self._horizon, situation.valves
        demands = np.array([max(valves[name].demand, s.least_dose) for name, s in site.setpoints.items()])[
            :, None
        ]
        caps = {name: dose_cap(site, self._model, name, situation.held) for name in valves}
        bounds = self._bounds(valves, caps, demands)
        problem, present = self.problem(situation, bounds, demands)
        guesses, usual = self._guesses(situation.held, demands)
        best = csga.search(problem, guesses, usual, self._random)
        doses = demands * np.exp(best.reshape(bounds.low.shape))
        self._last = np.log(doses)

        courses = dict(
            zip(dict.fromkeys(each.estimator.tag for each in self._limits), problem.risks, strict=True)
        )
        expected, alarms = {}, {}
        for each, (cover, banked, counted, lost) in zip(self._limits, present, strict=True):
            limit = each.account.limit
            excess = banked + cover @ (courses[limit.tag].values(best) * each.account.basis - limit.max)
            expected[each.account] = limit.max + float(excess / (counted + cover.sum()))
            if lost:
                alarms[f"exceedance {limit.label}"] = (
                    f"The {limit.label} average is likely to exceed {limit.max:g}."
                )
        tightest = max(expected, key=lambda account: expected[account] / account.limit.max)
        why = f"the {tightest.limit.label} average should end at {expected[tightest]:.4g} against {tightest.limit.max:g}"
        free = True
        for name, dose in zip(valves, doses[:, 0].tolist(), strict=True):
            if dose >= 0.995 * min(caps[name], valves[name].high):
                bound = "cap" if caps[name] < valves[name].high else "upper bound"
                alarms[f"cap {name}"] = f"{name} is held at its {bound}, which outranks the limit."
                why, free = f"{name} is at its {bound}, and {why}", False
        now, advice = (
            dict(zip(valves, each.tolist(), strict=True)) for each in (doses[:, 0], doses @ self._advice)
        )
        return Plan(now, advice, why, expected, alarms, free)

    def _bounds(self, valves: Mapping[str, Valve], caps: Mapping[str, float], demands: Floats) -> Bounds:
        horizon = self._horizon
        least = [setpoint.least_dose for setpoint in self._site.setpoints.values()]
        low, high, step = np.array([(v.low, min(v.high, caps[n]), v.step) for n, v in valves.items()]).T[
            ..., None
        ]
        low = np.maximum(low, np.array(least)[:, None])
        # A dose outside its bounds returns to them as fast as the rate limit allows.
        reach = step * (horizon.knots + 1)
        low, high = np.minimum(low, demands + reach), np.maximum(np.maximum(high, low), demands - reach)
        share = step * horizon.gaps / demands
        return Bounds(
            np.log(low / demands), np.log(high / demands), np.log(np.maximum(1 - share, 0.2)), np.log1p(share)
        )

    def problem(
        self, situation: Situation, bounds: Bounds, demands: Floats
    ) -> tuple[Problem, list[tuple[Floats, float, float, bool]]]:
        """The problem, and each limit's present average: its cover, banked excess, count, and whether it is lost.

        The unit of cost is one cycle of the present total dose.
        """
        horizon, shares = self._horizon, demands[:, 0] / demands.sum()
        flows = {name: valve.log_flow for name, valve in situation.valves.items()}
        reach = max(each.reach(situation.time) for each in self._limits)
        extremes = bounds.repair(np.array([bounds.low.ravel(), bounds.high.ravel()]))
        lowest_rank = max(each.rank for each in self._limits)
        travel = np.zeros(len(shares))
        risks, present = {}, []
        for each in self._limits:
            estimator, basis, tag = each.estimator, each.account.basis, each.estimator.tag
            unmoved, influence = estimator.holding(flows, horizon.cells), self._influence[tag]
            windows = each.windows(situation.time, situation.delays[tag], reach)
            rows, offsets, weights, lost = each.rows(
                windows, estimator.transform.inverse(extremes @ influence.T + unmoved), situation.caution
            )
            leverage = self._slopes[tag] * basis * estimator.transform.slope(each.account.limit.max / basis)
            # Cost per unit of the tag, were it met with the setpoints that move it.
            price = shares[leverage > 0].sum() / leverage.sum()
            weights *= price * RESCUE_PRICE ** (lowest_rank - each.rank)
            if estimator.effects[0].response.slope < 0:
                travel = np.maximum(travel, price * leverage * leverage.sum() / each.error_scale())
            if tag in risks:
                before = risks[tag]
                rows, offsets, weights = (
                    np.concatenate(pair)
                    for pair in ((before.rows, rows), (before.offsets, offsets), (before.weights, weights))
                )
            risks[tag] = Risk(estimator.transform, unmoved, influence, rows, offsets, weights)
            present.append((windows.cover[0], windows.banked[0], windows.counted[0], lost))
        durations = horizon.durations.copy()
        durations[-1] += reach - horizon.length
        per_minute = MINUTE / self._site.cycle
        travel_prices = TRAVEL_PRICE * per_minute**2 * np.outer(travel, 1 / horizon.gaps).ravel()
        return Problem(
            np.outer(shares, durations).ravel(), self._moves, travel_prices, list(risks.values()), bounds
        ), present

    def _guesses(self, held: Mapping[str, float], demands: Floats) -> tuple[Floats, tuple[Floats, Floats]]:
        """Plans to start from (the last, no move, XGBoost's dose), and the usual doses at this load."""
        levels = []
        for dosing, demand in zip(self._model.dosing.values(), demands[:, 0].tolist(), strict=True):
            low, high, _ = dosing.at(held.get(dosing.load_tag or "", math.nan))
            inputs = np.array([[each.scaled(np.float64(held[each.tag])) for each in dosing.inputs]])
            initial = math.exp(dosing.initial.run(np.nan_to_num(inputs))[0, 0]) if dosing.initial else demand
            levels.append((demand, initial, max(low, 1e-3 * demand), max(high, 1e-3 * demand)))
        still, initial, low, high = np.repeat(
            np.log(np.array(levels) / demands), len(self._horizon.knots), axis=0
        ).T
        last = (
            still
            if self._last is None
            else (self._last @ self._horizon.next_cycle.T - np.log(demands)).ravel()
        )
        return np.array([last, still, initial]), (low, high)
