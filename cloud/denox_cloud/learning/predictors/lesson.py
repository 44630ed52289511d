"""What a predictor learns from."""

from dataclasses import dataclass

import numpy as np

from denox_shared.arrays import Floats

POOLING_EDGES = np.array([0, 1, 2, 3, 4, 5, 6, 8, 11, 15, 21, 30, 44, 64])


@dataclass(frozen=True)
class Lesson:
    """Examples in time order."""

    windows: Floats
    changes: Floats
    """[example, horizon], with no gaps."""
    horizons: tuple[int, ...]

    def split(self) -> tuple[slice, slice]:
        """Earlier examples to fit and later ones to check, with a gap that keeps their futures apart."""
        cut = int(0.8 * len(self.windows))
        return slice(0, max(cut - self.horizons[-1], cut // 2)), slice(cut, None)

    def increments(self, detailed: list[int]) -> tuple[Floats, Floats]:
        """A matrix from a flattened window to the changes between stretches of it, and each change's age.

        Stretches lengthen with age, except in the `detailed` channels, where each is one step.
        """
        _, steps, channels = self.windows.shape
        age = np.arange(steps)[::-1, None]
        columns, ages = [], []
        for channel in range(channels):
            edges = (
                np.arange(steps + 1) if channel in detailed else np.unique(np.minimum(POOLING_EDGES, steps))
            )
            means = ((age >= edges[:-1]) & (age < edges[1:])) / np.diff(edges)
            columns.append(np.kron(-np.diff(means), np.eye(channels)[:, [channel]]))
            ages.append(edges[:-2])
        return np.hstack(columns).astype(np.float32), np.concatenate(ages).astype(float)
