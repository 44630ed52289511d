"""A soft sensor: what an analyser would read now, from tags that are not analysers of the stack."""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import Field

from denox_shared.arrays import Floats, Ints
from denox_shared.model.forecaster import Learnt


class SoftSensor(Learnt):
    """Its windows have the layout of a forecaster's, with nothing but zeros in the target's channel."""

    level: float
    """The recent mean in training, from which the graph's output counts."""
    band: tuple[float, float]
    """The 5th and 95th percentile of unseen errors."""
    rmse: float = Field(ge=0)
    """On unseen rows in training."""
    floor: float
    """No estimate is lower: zero, unless the analyser itself read below that."""

    def estimate(self, series: Floats, rows: Ints) -> Floats:
        """[row, (value, low, high)]. `series` has a column of zeros and then each scaled input."""
        value = self.level + self.graph.run(self.window.cut(series, rows)) * self.window.unit
        return np.maximum(value + np.array([0, *self.band]), self.floor)


class LiveSoftSensor:
    """A soft sensor that is fed a cycle at a time, as on the gateway. It agrees with `denox predict`."""

    def __init__(self, sensor: SoftSensor, patience: int) -> None:
        """`patience` is for how many cycles an input's last good reading may stand in."""
        self._sensor, self._patience = sensor, patience
        self._series = np.zeros((sensor.window.cycles, 1 + len(sensor.inputs)))
        self._ages = np.full(len(sensor.inputs), np.inf)
        self._started = False

    def update(self, good: Mapping[str, float]) -> None:
        """Take in one cycle. `good` has NaN for each reading that is not believed."""
        self._series[:-1] = self._series[1:]
        self._ages += 1
        for index, channel in enumerate(self._sensor.inputs):
            if not math.isnan(good[channel.tag]):
                self._series[-1, index + 1] = channel.scaled(np.float64(good[channel.tag]))  # type: ignore[arg-type]
                self._ages[index] = 0
        if not self._started:
            self._series[:], self._started = self._series[-1], True

    def estimate(self) -> tuple[float, float, float] | None:
        """The value and its 90 % band, or None while too many inputs are out."""
        if not mostly_fresh(self._ages, self._patience):
            return None
        value, low, high = self._sensor.estimate(self._series, np.array([len(self._series) - 1]))[0].tolist()
        return value, low, high


def mostly_fresh(ages: Floats, patience: int) -> np.ndarray:
    """Whether most inputs, along the last axis, have had a good reading within `patience` cycles."""
    return (ages <= patience).mean(axis=-1) > 0.5
