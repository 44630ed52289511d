"""One graph of a model, set up on a history so that its inputs can be varied."""

from dataclasses import dataclass

import numpy as np

from denox_cloud.learning.examples import target_series
from denox_shared.arrays import Floats, Ints
from denox_shared.durations import format_duration
from denox_shared.errors import BadInput
from denox_shared.model import Forecaster, Learnt, Target
from denox_shared.site import Site
from denox_shared.table import History
from denox_simulator.effect import effect_of_doses


@dataclass(frozen=True)
class Subject:
    kind: str
    """The field of `Target` that holds it."""
    learnt: Learnt
    series: Floats
    rows: Ints
    """Those at which it can be run."""
    start: Floats
    """For each row of the history, the value from which the output counts, in the tag's unit."""
    weights: Floats
    """On the graph's outputs: they pick the horizon, and give the tag's unit."""
    ahead: int

    def windows(self, rows: Ints) -> Floats:
        return self.learnt.window.cut(self.series, rows)

    def change(self, windows: Floats) -> Floats:
        return self.learnt.graph.run(windows) @ self.weights


def subject_of(
    site: Site, good: History, tag: str, target: Target, horizon: float, undosed: bool
) -> Subject | None:
    """None where the model has no such part for this target."""
    if not horizon:
        if not (sensor := target.soft_sensor):
            return None
        seen = np.mean([~np.isnan(good[channel.tag]) for channel in sensor.inputs], axis=0)
        series, level = (
            target_series(np.zeros(len(good)), sensor.inputs, good),
            np.full(len(good), sensor.level),
        )
        rows = np.flatnonzero(seen > 0.5)
        return Subject("soft_sensor", sensor, series, rows, level, np.array([sensor.window.unit]), 0)
    if not (forecaster := target.disturbance if undosed else target.reading):
        return None
    values, scale = good[tag], 1.0
    if undosed:
        values = target.transform.forward(values) - effect_of_doses(site, good, target.responses)
        scale = target.transform.typical
    ahead = site.cycles(horizon)
    weights = _horizon_weights(site, forecaster, ahead) * forecaster.window.unit * scale
    series, rows = target_series(values, forecaster.inputs, good), np.flatnonzero(~np.isnan(values))
    return Subject(
        "disturbance" if undosed else "reading", forecaster, series, rows, good[tag], weights, ahead
    )


def _horizon_weights(site: Site, forecaster: Forecaster, ahead: int) -> Floats:
    horizons = forecaster.horizons
    if ahead > horizons[-1]:
        raise BadInput(f"this model looks up to {format_duration(horizons[-1] * site.cycle)} ahead")
    return np.array([np.interp(ahead, horizons, row) for row in np.eye(len(horizons))])
