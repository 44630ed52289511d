"""Bounds the dose while an emission analyser is blind, so that no forecast can run away with it."""

import math
from collections.abc import Mapping

from denox_shared.durations import MINUTE
from denox_shared.site import Site

DOSE_MEMORY = 10 * MINUTE
RISE = 0.04


def molar_load(site: Site, held: Mapping[str, float]) -> float:
    """The log of flue flow times inlet NOx, as far as the site measures them."""
    load = 0.0
    for role in ("flue_flow", "inlet_emission"):
        values = [held[tag] for tag, keys in site.tags.items() if keys.role == role and held[tag] > 0]
        load += math.log(sum(values) / len(values)) if values else 0
    return load


class RideThrough:
    """Follows one setpoint's ratio of dose to molar load."""

    def __init__(self, site: Site) -> None:
        self._memory = site.cycles(DOSE_MEMORY)
        self._last = self._usual = math.nan

    def sighted(self, dose: float, load: float) -> None:
        self._last = math.log(dose) - load
        usual = self._last if math.isnan(self._usual) else self._usual
        self._usual = usual + (self._last - usual) / self._memory

    def bounds(self, dose: float, load: float) -> tuple[float, float]:
        """The dose may return from a passing excursion to its usual ratio, and rise a little."""
        if math.isnan(self._last):
            self.sighted(dose, load)
        low, high = sorted((self._last, self._usual))
        return math.exp(low + load), math.exp(high + load + RISE)
