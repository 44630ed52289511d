"""Shapley values for any function of windows, by sampling orders of its inputs."""

from collections.abc import Callable

import numpy as np

from denox_shared.arrays import Floats, Ints


def shapley_values(
    function: Callable[[Floats], Floats], windows: Floats, background: Floats, owners: Ints
) -> Floats:
    """[window, player]. `owners` gives the player of each channel, from 0.

    Each background window is turned into the one to explain, a player at a time, and every change of the
    output is credited to that player. So a row sums exactly to its output less the background's mean.
    """
    random, players = np.random.default_rng(0), int(owners.max()) + 1
    values, start = np.zeros((len(windows), players)), function(background)
    for row, window in enumerate(windows):
        turns = random.permuted(np.tile(np.arange(players), (len(background), 1)), axis=1)
        # An order and its reverse err in opposite ways.
        turns[1::2] = players - 1 - turns[:-1:2]
        turned = turns[:, None, None, owners] <= np.arange(players)[:, None, None]
        mixed = np.where(turned, window, background[:, None])
        outputs = function(mixed.reshape(-1, *window.shape)).reshape(len(background), players)
        steps = np.diff(outputs, axis=1, prepend=start[:, None])
        values[row] = np.take_along_axis(steps, turns, axis=1).mean(axis=0)
    return values
