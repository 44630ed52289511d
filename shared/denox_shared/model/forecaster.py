"""A forecaster, and the one way in which its inputs are built for training and for the gateway."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pydantic import Field, PositiveInt

from denox_shared.arrays import Floats, Ints, carry_forward
from denox_shared.model.graph import Graph
from denox_shared.model.part import Part
from denox_shared.table import History

ENVELOPE_SLACK = 0.5
"""Inputs are clipped this many envelope widths outside the envelope."""


class Channel(Part):
    """One input tag: how it is scaled, and the envelope that training saw."""

    tag: str
    log: bool
    """Flows and concentrations multiply, so their logarithms add."""
    centre: float
    spread: float = Field(gt=0)
    low: float
    high: float

    def scaled(self, value: Floats) -> Floats:
        slack = ENVELOPE_SLACK * (self.high - self.low)
        value = np.minimum(
            np.maximum(value, self.low / 2 if self.log else self.low - slack), self.high + slack
        )
        return ((np.log(value) if self.log else value) - self.centre) / self.spread

    def outside(self, value: float) -> float:
        """How far `value` lies outside the envelope, in envelope widths."""
        return max(self.low - value, value - self.high, 0) / (self.high - self.low)


def scaled_inputs(channels: Sequence[Channel], history: History) -> Floats:
    """A column per channel. A bad reading is replaced by the last good one, or before that by the centre."""
    columns = [np.nan_to_num(channel.scaled(carry_forward(history[channel.tag]))) for channel in channels]
    return np.array(columns).reshape(len(channels), len(history)).T


class Window(Part):
    """The stretch of the past that a graph sees, as [batch, step, channel] with the newest step last."""

    spans: tuple[PositiveInt, ...] = Field(min_length=2)
    """How many cycles each step averages."""
    unit: float = Field(gt=0)
    """A usual change of the target. The graph's first channel and its output are in this unit."""

    @cached_property
    def cycles(self) -> int:
        return sum(self.spans)

    def cut(self, series: Floats, rows: Ints) -> Floats:
        """The windows that end at `rows` of `series`, whose first column is the target.

        The target is given as a change from its newest value, so no forecast reverts to a training mean.
        """
        if self.cycles == len(self.spans):
            steps = series[np.maximum(rows[:, None] + np.arange(1 - self.cycles, 1), 0)]
        else:
            first = int(rows.min()) + 1 - self.cycles
            sums = np.cumsum(series[np.maximum(np.arange(first - 1, rows.max() + 1), 0)], axis=0)
            edges = (rows - rows.min())[:, None] + np.cumsum([0, *self.spans])
            steps = np.diff(sums[edges], axis=1) / np.array(self.spans)[:, None]
        steps[:, :, 0] = (steps[:, :, 0] - steps[:, -1:, 0]) / self.unit
        return steps.astype(np.float32)


def roughness(windows: Floats) -> Floats:
    """How restless the target has lately been. Bands widen with it."""
    return np.abs(windows[:, 1:, 0] - windows[:, :-1, 0]).mean(axis=1, dtype=float)


class Forecaster(Part):
    predictor: str
    inputs: tuple[Channel, ...]
    window: Window
    horizons: tuple[PositiveInt, ...] = Field(min_length=1)
    """In cycles, one per output of the graph."""
    graph: Graph
    usual_roughness: float = Field(gt=0)
    band: tuple[tuple[float, float], ...]
    """At each horizon, the 5th and 95th percentile of unseen errors, at the usual roughness."""

    def forecast(self, series: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The target at each horizon from each of `rows`, and the factor on each row's band."""
        windows = self.window.cut(series, rows)
        widening = (1 + roughness(windows) / self.usual_roughness) / 2
        return series[rows, :1] + self.graph.run(windows) * self.window.unit, widening
