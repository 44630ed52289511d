"""The first half of a cycle: from raw readings to what is believed about the plant."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from denox_edge.control.account import Account
from denox_edge.control.decision import Forecast
from denox_edge.control.estimator import Estimator
from denox_edge.control.health import Health
from denox_shared.model import Model
from denox_shared.readings import Quality, Validator
from denox_shared.site import Site

WARM_UP_CYCLES = 20


class Observer:
    def __init__(self, site: Site, model: Model, accounts: Sequence[Account], dosed: bool) -> None:
        self._site, self._accounts = site, accounts
        self._validator = Validator(site, model.habits)
        self.estimators = {tag: Estimator(site, tag, target, dosed) for tag, target in model.targets.items()}
        self._limited = [
            each for tag, each in self.estimators.items() if any(a.limit.tag == tag for a in accounts)
        ]
        self.health = Health(site, {c.tag: c for each in self._limited for c in each.forecaster.inputs})
        # Gas reaches the stack a cycle or more after a dose moves. The rest of the dead time may be the analyser's.
        self.delays = {
            tag: site.cycle
            * round(min((e.response.dead_time_s for e in each.effects), default=0) / site.cycle)
            for tag, each in self.estimators.items()
        }
        self.held = dict.fromkeys(site.tags, math.nan)
        """The last good reading of each tag."""
        self.bad: dict[str, Quality] = {}
        self._valid = dict(self.held)
        self._log_doses: dict[str, float] = {}
        self._needed = (
            [each.tag for each in self._limited]
            + site.readbacks
            + [a.limit.o2_tag for a in accounts if a.limit.o2_tag]
        )
        self._cycles_seen = 0

    @property
    def warm(self) -> bool:
        return self._cycles_seen >= WARM_UP_CYCLES

    @property
    def waiting_for(self) -> str:
        missing = [tag for tag in self._needed if math.isnan(self.held[tag])]
        return (
            f"no good reading of {missing[0]} yet"
            if missing
            else f"{WARM_UP_CYCLES - self._cycles_seen} cycles to go"
        )

    def update(self, time: float, values: Mapping[str, float], working: Mapping[str, float]) -> None:
        """`values` has every tag, in the site file's order. `working` is each setpoint as it stood in the last cycle."""
        site = self._site
        row = np.fromiter(values.values(), float, len(values))
        quality = self._validator.check(row[None])[0]
        self.bad = {
            tag: Quality(code)
            for tag, code in zip(values, quality.tolist(), strict=True)
            if code > Quality.HELD
        }
        self._valid = dict(zip(values, np.where(quality <= Quality.HELD, row, np.nan).tolist(), strict=True))
        good = dict(zip(values, np.where(quality == Quality.GOOD, row, np.nan).tolist(), strict=True))
        self.health.screen(good)
        self.held |= {tag: value for tag, value in good.items() if not math.isnan(value)}

        for name, setpoint in site.setpoints.items():
            flow = good[setpoint.readback]
            self.health.valves[name].update(flow, working[name])
            # With the meter out, the demand is the best guess of the flow.
            guesses = (flow, working[name], self.held[setpoint.readback])
            flow = next((guess for guess in guesses if math.isfinite(guess)), math.nan)
            self._log_doses[name] = math.log(max(flow, setpoint.least_dose))
        dose_known = not math.isnan(sum(self._log_doses.values()))
        for estimator in self.estimators.values():
            if dose_known or not estimator.effects:
                estimator.update(good, self._log_doses)
        for account in self._accounts:
            estimator = self.estimators[account.limit.tag]
            account.enter(
                time, self._valid, estimator.estimate, estimator.revision, self.delays[estimator.tag]
            )
        self._cycles_seen += (
            all(each.started for each in self._limited)
            and not math.isnan(sum(self.held[tag] for tag in self._needed))
            and not math.isnan(sum(account.basis for account in self._accounts))
        )

    def faults(self) -> Iterator[str]:
        return self.health.faults(self._valid)

    def forecasts(self) -> dict[str, Forecast]:
        """For each tag whose last sound reading is recent enough to forecast from."""
        longest_gap = self._site.cycles(self._site.max_blind)
        return {
            tag: each.shown(self._log_doses)
            for tag, each in self.estimators.items()
            if each.started and each.blind <= longest_gap
        }
