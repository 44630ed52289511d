"""How near a set of forecasts came."""

import math
from dataclasses import dataclass

import numpy as np

from denox_shared.arrays import Floats


@dataclass(frozen=True)
class Scores:
    """A figure that the readings cannot give, such as the R² of a constant, is NaN."""

    count: int
    rmse: float = math.nan
    mae: float = math.nan
    r2: float = math.nan
    mape: float = math.nan
    """In per cent, over the readings that are not zero."""
    bias: float = math.nan
    """The mean of forecast minus reading."""
    coverage: float = math.nan
    """The share of readings inside the band."""


def score(readings: Floats, forecasts: Floats, band: tuple[Floats, Floats] | None = None) -> Scores:
    """Readings that are NaN are left out."""
    known = ~np.isnan(readings)
    if not known.any():
        return Scores(0)
    inside = ((band[0] <= readings) & (readings <= band[1]))[known].mean() if band else math.nan
    readings, errors = readings[known], (forecasts - readings)[known]
    square, shares = np.square(errors).mean(), np.abs(errors[readings != 0] / readings[readings != 0])
    return Scores(
        count=len(errors),
        rmse=math.sqrt(square),
        mae=float(np.abs(errors).mean()),
        r2=float(1 - square / readings.var()) if np.ptp(readings) else math.nan,
        mape=100 * float(shares.mean()) if len(shares) else math.nan,
        bias=float(errors.mean()),
        coverage=float(inside),
    )
