"""Turns one limit into rows of the objective: each open or coming average, its margin and its price."""

from dataclasses import dataclass

import numpy as np

from denox_edge.control.account import Account
from denox_edge.control.estimator import Estimator
from denox_edge.control.horizon import Horizon
from denox_shared.arrays import Floats
from denox_shared.durations import MINUTE
from denox_shared.site import Site

RESCUE_PRICE = 20.0
"""The most that is paid to lower an average, as a multiple of the reagent that this usually takes."""
SOFTNESS = 0.25
"""The price grows by a factor e over this share of the margin."""
MARGIN = 1.0
LAG_SHARE, EXTRA = 0.3, 2 * MINUTE
LATER_SHARE = 0.05
SMALLEST_MARGIN = 0.002
DEFAULT_PEAK = 1.2
PEAK_SPAN = 20 * MINUTE


@dataclass(frozen=True)
class Windows:
    """Averages as sums of the excess over the limit, in the permit's unit times cycles."""

    cover: Floats
    """How many readings of each cell each one holds."""
    banked: Floats
    """The excess that it already holds. Minutes that were not seen count as on the limit."""
    counted: Floats
    """How many readings that is."""
    weights: Floats
    """Its share of the price, since overlapping averages press on the same minutes."""


class LimitRisk:
    def __init__(self, site: Site, horizon: Horizon, account: Account, estimator: Estimator) -> None:
        self.account, self.estimator = account, estimator
        self._site, self._horizon, self._limit = site, horizon, account.limit
        self._length = self._limit.average / site.cycle
        main = max((each.response for each in estimator.effects), key=lambda response: abs(response.slope))
        self._too_late = (main.dead_time_s + LAG_SHARE * main.lag_s + EXTRA) / site.cycle
        """An upset that comes within this many cycles of an average's end cannot be made up."""
        # The dose cannot shape anything quicker than its own lag, so `peak` binds on a running mean.
        self._peak_span = site.cycles(PEAK_SPAN)
        after = np.arange(
            main.dead_time_s // site.cycle, horizon.length - self._peak_span, max(self._peak_span // 2, 1)
        )
        self._peak_cover = horizon.cover(after, after + self._peak_span)
        self._rank = self._limit.rank or (1 if site.tags[self._limit.tag].role == "slip" else 2)

    @property
    def rank(self) -> int:
        return self._rank

    def reach(self, time: float) -> float:
        """Cycles until the last average that the plan touches has closed."""
        cycle, length = self._site.cycle, self._horizon.length
        if self._limit.rolling or self._length < 8:
            return length + max(self._length, 8)
        return float(self.account.blocks(time, time + (length + 8) * cycle)[-1] - time) / cycle

    def windows(self, time: float, delay: float, reach: float) -> Windows:
        """Both sets of books, the certified first. The last average of each is stretched to `reach`."""
        cycle, horizon, account = self._site.cycle, self._horizon, self.account
        parts = []
        for ledger, now in ((account.certified, time), (account.stack, time - delay)):
            if self._limit.rolling or self._length < 8:
                # Every cycle ends an average, and a sample of them stands for the rest.
                later = horizon.length + self._length * np.array([0.05, 0.2, 0.5, 1])
                until = np.unique(np.r_[horizon.edges[2:-1:2], np.ceil(later)])
                after = until - self._length
                weights = np.diff(until, prepend=0) / self._length
                starts = now + (after + 1) * cycle
            else:
                edges = account.blocks(now + cycle, now + horizon.length * cycle)
                last_reading = np.ceil((edges - now) / cycle - 1e-3) - 1
                after, until, starts = last_reading[:-1], last_reading[1:].copy(), edges[:-1]
                weights = np.ones(len(starts))
            weights[-1] = min(weights[-1], 1)
            until[-1] = max(reach, until[-1])
            total, count = ledger.since(starts)
            parts.append(
                (
                    horizon.cover(np.maximum(after, 0), until),
                    total - self._limit.max * count,
                    count,
                    weights / 2,
                )
            )
        return Windows(*(np.concatenate(part) for part in zip(*parts, strict=True)))

    def error_scale(self) -> float:
        """A usual forecast error in one cycle, in the permit's unit."""
        return float(self._spread(np.array([self._too_late]))[0]) / self._too_late

    def _spread(self, cycles: Floats) -> Floats:
        """The root mean square of forecast errors summed over `cycles`, in the permit's unit."""
        estimator, basis = self.estimator, self.account.basis
        assert estimator.errors
        summed = np.interp(cycles, estimator.horizons, estimator.errors.summed)
        beyond = np.maximum(cycles / estimator.horizons[-1], 1) * np.minimum(cycles, 1)
        return (
            summed
            * beyond
            * (estimator.error_ratio * basis * estimator.transform.slope(self._limit.max / basis))
        )

    def margins(self, left: Floats, caution: float) -> Floats:
        """How far under the limit to aim each sum. It shrinks as the `left` cycles run out."""
        assert self.estimator.errors
        exposed = np.minimum(left, self._too_late) + self.estimator.blind
        if self._length < self._too_late:
            exposed = np.full(len(left), self._too_late + self.estimator.blind)
        exposed = exposed + LATER_SHARE * np.maximum(np.minimum(left, self._length) - self._too_late, 0)
        spread = self._spread(np.concatenate([exposed, np.maximum(exposed - self._length, 0), [1]]))
        forecast, noise = spread[: len(left)] - spread[len(left) : -1], 0.6 * spread[-1]
        size = MARGIN * caution * self.account.caution * self.estimator.errors.quantile(self._limit.share)
        margins = size * np.sqrt(forecast**2 + noise**2 * self._length)
        whole = self._limit.max * self._length
        return np.minimum(np.maximum(margins, SMALLEST_MARGIN * whole), 0.6 * whole) * np.maximum(
            left / self._length, 1
        )

    def rows(self, windows: Windows, extremes: Floats, caution: float) -> tuple[Floats, Floats, Floats, bool]:
        """Rows, offsets and weights for `Risk`, with weights in the permit's unit times cycles, and whether the
        present average is lost. `extremes` are the tag's courses under the least and the most reagent.
        """
        limit, basis = self._limit, self.account.basis
        left = windows.cover.sum(axis=1)
        margins = self.margins(left, caution)
        # An average that no dose can save is not chased: its remaining minutes only keep to the limit.
        lost = windows.banked + ((extremes * basis - limit.max) @ windows.cover.T).min(axis=0) > 0
        banked = np.where(lost, np.minimum(windows.banked, 0), windows.banked)
        margins_kept = np.where(lost, margins * np.minimum(left / self._length, 1), margins)

        headroom = ((limit.peak or DEFAULT_PEAK * limit.max) - limit.max) * self._peak_span
        peaks = np.ones(len(self._peak_cover))
        softness = np.concatenate(
            [SOFTNESS * margins, peaks * max(headroom / 8, 0.005 * limit.max * self._peak_span)]
        )
        excess = np.concatenate(
            [banked - limit.max * left + margins_kept, -peaks * (limit.max * self._peak_span + headroom)]
        )
        # At the aim, a row presses back exactly as hard as the price of reagent.
        offsets = excess / softness - np.log(RESCUE_PRICE - 1)
        rows = np.concatenate([windows.cover, self._peak_cover]) * (basis / softness[:, None])
        weights = RESCUE_PRICE * softness * np.concatenate([windows.weights, peaks / 2])
        return rows, offsets, weights, bool(lost[0])
