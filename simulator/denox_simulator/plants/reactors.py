"""Where reagent meets NOx. Doses have a last axis of sides, and any axes before it run side by side."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from denox_shared.arrays import Floats

PPM_PER_MG = 0.487
"""Of NOx as NO2. A mole of ammonia matches a mole of NOx, so slip is counted in the same moles."""


@dataclass
class Gas:
    """What reaches the reactor in each minute."""

    inlet: Floats
    """NOx in mg/Nm3."""
    flow: Floats
    """As a share of the nominal flow."""
    temperature: Floats
    activity: Floats
    """Of the catalyst or the spray, as a share of new."""


class Reactor(Protocol):
    def settle(self, gas: Gas, minute: int | Floats, dose: Floats) -> Floats:
        """The state that `dose` would reach if that minute's gas lasted."""

    def advance(self, gas: Gas, minute: int, state: Floats, dose: Floats) -> Floats: ...

    def outlet(self, gas: Gas, minute: int | Floats, state: Floats) -> tuple[Floats, Floats]:
        """NOx in mg/Nm3 and ammonia slip in ppm."""


def _at(series: Floats, minute: int | Floats) -> Floats:
    """One minute's value, or a column of several minutes' values."""
    return series[minute] if isinstance(minute, int) else series[minute.astype(int), None]


@dataclass(frozen=True)
class Scr:
    """A catalyst that stores ammonia, in lanes that are fed unevenly. Its state is each lane's loading."""

    dose_per_mg: float
    """The dose that removes 1 mg/Nm3 at the nominal flow."""
    transfer_units: float
    """A lane at loading 1 passes exp(-transfer_units) of its NOx, at the nominal flow and temperature."""
    temperature: float
    storage: float
    """Ammonia held at loading 1, in mg/Nm3 times minutes."""
    slip: float
    """Ammonia passed at loading 1, in mg/Nm3 of NOx. It grows with the fourth power of loading."""
    feed: Floats
    """A row per side and a column per lane: what each lane gets, relative to an even split of the total."""

    def _rate(self, gas: Gas, minute: int | Floats) -> Floats:
        warmth = np.exp((_at(gas.temperature, minute) - self.temperature) / 110)
        return self.transfer_units * _at(gas.activity, minute) * warmth / np.sqrt(_at(gas.flow, minute))

    def _drawn(self, gas: Gas, minute: int | Floats, loading: Floats) -> Floats:
        removed = -_at(gas.inlet, minute) * np.expm1(-self._rate(gas, minute) * loading)
        return _at(gas.flow, minute) * (removed + self.slip * np.square(np.square(loading)))

    def settle(self, gas: Gas, minute: int | Floats, dose: Floats) -> Floats:
        fed = dose @ self.feed / self.dose_per_mg
        loading, step = np.full_like(fed, 4.0), 2.0
        for _ in range(22):
            loading = loading + step * np.sign(fed - self._drawn(gas, minute, loading))
            step /= 2
        return loading

    def advance(self, gas: Gas, minute: int, state: Floats, dose: Floats) -> Floats:
        fed = dose @ self.feed / self.dose_per_mg
        return np.maximum(state + (fed - self._drawn(gas, minute, state)) / self.storage, 0)

    def outlet(self, gas: Gas, minute: int | Floats, state: Floats) -> tuple[Floats, Floats]:
        lanes = np.full(state.shape[-1], 1 / state.shape[-1])
        nox = _at(gas.inlet, minute) * np.exp(-self._rate(gas, minute) * state)
        return nox @ lanes, np.square(np.square(state)) @ lanes * (self.slip * PPM_PER_MG)


@dataclass(frozen=True)
class Sncr:
    """Reagent sprayed into hot gas, with diminishing returns. Its state is the dose that has arrived."""

    dose_per_mg: float
    """The dose that matches 1 mg/Nm3 mole for mole at the nominal flow."""
    best_removal: float
    uptake: float
    """How fast removal nears its best as the molar ratio rises."""
    best_temperature: float
    window: float
    """Degrees from the best temperature at which removal falls to 1/e."""
    lag: float
    """In minutes."""

    def settle(self, gas: Gas, minute: int | Floats, dose: Floats) -> Floats:
        return dose

    def advance(self, gas: Gas, minute: int, state: Floats, dose: Floats) -> Floats:
        return dose + (state - dose) * np.exp(-1 / self.lag)

    def outlet(self, gas: Gas, minute: int | Floats, state: Floats) -> tuple[Floats, Floats]:
        inlet = _at(gas.inlet, minute)
        off = (_at(gas.temperature, minute) - self.best_temperature) / self.window
        sprayed = state / (self.dose_per_mg * _at(gas.flow, minute))
        reach = self.best_removal * np.exp(-(off**2))
        removed = -inlet * reach * np.expm1(-self.uptake * _at(gas.activity, minute) * sprayed / inlet)
        # Too hot, ammonia burns to NOx. Too cold, it passes unreacted.
        burnt = sprayed * 0.08 / (1 + np.exp(-6 * (off - 0.6)))
        slip = np.maximum(sprayed - removed, 0) * PPM_PER_MG * 0.06 / (1 + np.exp(4 * off))
        return (inlet - removed + burnt)[..., 0], slip[..., 0]
