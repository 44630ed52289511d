"""Finds where a dose was moved by hand or by a step test, since only there is it free of feedback."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from denox_shared.arrays import Floats, Mask

SMALLEST_STEP = 0.012
HOLD, RISE = 11, 3
"""Rows that a step is held before and after, and rows that the valve takes to make it."""
FEWEST_TEST_STEPS, LONGEST_TEST_GAP, LAST_HOLD = 7, 150, 20


def _ahead(series: Floats, rows: int) -> Floats:
    """The mean of each `rows` rows in a row."""
    return uniform_filter1d(series, rows, axis=0, origin=-(rows // 2))[: max(len(series) - rows + 1, 0)]


def _held(doses: Floats, rows: int, tolerance: float) -> tuple[Floats, Floats, Mask]:
    """Each stretch's mean and variance, and whether it varies no more than the meter's noise does."""
    mean = _ahead(doses, rows)
    variance = _ahead(doses**2, rows) - mean**2
    noise = _ahead(np.diff(doses, axis=0) ** 2, rows - 1) / 2
    return mean, variance, variance <= tolerance * noise + 1e-6


def held_steps(doses: Floats) -> Mask:
    """Rows at which a log dose jumps to a value that it then holds, as no feedback loop moves it."""
    steps, apart = np.zeros(len(doses), dtype=bool), HOLD + RISE
    if len(doses) > HOLD + apart:
        mean, variance, held = _held(doses, HOLD, 1.5)
        jump = np.abs(mean[apart:] - mean[:-apart])
        clear = (jump > SMALLEST_STEP) & (jump**2 > 12 * (variance[apart:] + variance[:-apart]))
        steps[HOLD : HOLD + len(clear)] = (clear & held[apart:] & held[:-apart]).any(axis=1)
    return steps


def step_tests(doses: Floats) -> Mask:
    """Rows of a long run of steps. Those between count too, since a test also follows the load."""
    starts = np.flatnonzero(np.diff(held_steps(doses), prepend=False))[::2]
    starts = starts[np.diff(starts, prepend=-HOLD) >= HOLD]
    tested = np.zeros(len(doses), dtype=bool)
    for run in np.split(starts, np.flatnonzero(np.diff(starts) > LONGEST_TEST_GAP) + 1):
        if len(run) >= FEWEST_TEST_STEPS:
            tested[run[0] : run[-1] + LAST_HOLD] = True
    return tested


def was_run_by_hand(doses: Floats, usable: Mask) -> bool:
    """Whether the loop was opened: the dose was held for an hour now and then, or stepped again and again."""
    steps = np.flatnonzero(np.diff(held_steps(doses) & usable, prepend=False))[::2]
    if np.sum(np.diff(steps) < 90) >= 6:
        return True
    if len(doses) <= 60:
        return False
    mean, _, held = _held(doses, 60, 1.2)
    # A dose that sits at its lowest or highest is saturated, not held.
    free = (mean > mean.min(axis=0) + SMALLEST_STEP) & (mean < mean.max(axis=0) - SMALLEST_STEP)
    return bool(np.mean((held & free).any(axis=1) & usable[: len(held)]) > 0.004)
