"""Forecasts along a history, each from its own past alone."""

from dataclasses import dataclass

import numpy as np

from denox_cloud.learning.examples import target_series
from denox_shared.arrays import Floats, Ints, age
from denox_shared.durations import format_duration
from denox_shared.errors import BadInput
from denox_shared.model import Forecaster
from denox_shared.site import Site
from denox_shared.table import History


@dataclass(frozen=True)
class Forecasts:
    rows: Ints
    """Of the history, at which each forecast is made."""
    value: Floats
    low: Floats
    high: Floats


def forecast_along(site: Site, good: History, tag: str, forecaster: Forecaster, horizon: float) -> Forecasts:
    """Forecast `horizon` seconds ahead. Through a short gap, the last sound forecast is carried further."""
    horizons, ahead = np.array(forecaster.horizons), round(horizon / site.cycle)
    if not 1 <= ahead <= horizons[-1]:
        shortest, longest = (format_duration(cycles * site.cycle) for cycles in (1, horizons[-1]))
        raise BadInput(f"the horizon must be from {shortest} to {longest} for this model")
    known = ~np.isnan(good[tag])
    if not known.any():
        raise BadInput(f"the history has no good reading of {tag}")
    blind = age(known)
    rows = np.flatnonzero((blind <= site.cycles(site.max_blind)) & (np.cumsum(known) > 0))
    series, band = target_series(good[tag], forecaster.inputs, good), np.array(forecaster.band)
    parts = []
    for part in np.split(rows, range(4096, len(rows), 4096)):
        values, widening = forecaster.forecast(series, part - blind[part])
        position = np.interp(ahead + blind[part], horizons, np.arange(len(horizons)))
        weights = np.maximum(1 - np.abs(position[:, None] - np.arange(len(horizons))), 0)
        value = (values * weights).sum(axis=1)
        parts.append(np.column_stack([value, value[:, None] + weights @ band * widening[:, None]]))
    return Forecasts(rows, *np.concatenate(parts).T)
