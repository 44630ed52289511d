"""Random disturbances, a value per minute."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from denox_shared.arrays import Floats, Mask

MINUTES_A_DAY = 1440


def lagged(values: Floats, minutes: float) -> Floats:
    """`values` through a first-order lag that starts at rest."""
    keep = np.exp(-1 / minutes)
    return values[0] + lfilter([1 - keep], [1, -keep], values - values[0])


def delayed(values: Floats, minutes: int) -> Floats:
    return values[np.maximum(np.arange(len(values)) - minutes, 0)]


@dataclass
class Weather:
    random: np.random.Generator
    minutes: int

    def noise(self, size: float) -> Floats:
        return self.random.normal(0, size, self.minutes)

    def drift(self, size: float, minutes: float) -> Floats:
        """Wanders about zero with deviation `size`, and forgets over `minutes`."""
        keep = np.exp(-1 / minutes)
        return lfilter([np.sqrt(1 - keep**2)], [1, -keep], self.noise(size))

    def bursts(self, size: float, a_day: float, minutes: float) -> Floats:
        """Upsets of mean height `size` that arrive at once and fade over `minutes`."""
        arrivals = self.random.random(self.minutes) < a_day / MINUTES_A_DAY
        heights = arrivals * self.random.gamma(4, size / 4, self.minutes)
        return lfilter([1], [1, -np.exp(-1 / minutes)], heights)

    def ramps(self, low: float, high: float, hold_minutes: float, per_minute: float) -> Floats:
        """Holds a level, then ramps to another, as a dispatched unit does."""
        times, levels = [0.0], [(low + high) / 2]
        while times[-1] < self.minutes:
            level = self.random.uniform(low, high)
            leaves = times[-1] + 10 + self.random.exponential(hold_minutes)
            times += [leaves, leaves + 1 + abs(level - levels[-1]) / per_minute]
            levels += [levels[-1], level]
        return np.interp(np.arange(self.minutes), times, levels)

    def every(self, period: int, lasting: int) -> Mask:
        return (np.arange(self.minutes) + self.random.integers(period)) % period < lasting
