"""Persistence and ridge: the two that any other predictor must beat."""

from dataclasses import dataclass

import numpy as np

from denox_cloud.learning.predictors.export import GraphBuilder, matching, sample
from denox_cloud.learning.predictors.lesson import COARSE_EDGES, POOLING_EDGES, Lesson
from denox_shared.arrays import Floats

PENALTIES = np.geomspace(1, 1e5, 11)
LEVEL_SCALES = (0.0, 0.1, 1.0)
FOLDS = 5


@dataclass(frozen=True)
class Linear:
    weights: Floats
    """On the flattened window."""
    bias: Floats
    held_out: Floats
    """The output for each example, from a fit that did not see that example's stretch of time."""

    def __call__(self, flat: Floats) -> Floats:
        return flat @ self.weights.astype(np.float32) + self.bias

    def add_to(self, graph: GraphBuilder) -> str:
        return graph.plus(graph.times(graph.flat, self.weights), self.bias)


def persistence(lesson: Lesson) -> bytes:
    """No change. For a soft sensor, that is the recent mean of its training."""
    nothing = np.zeros((lesson.flat.shape[1], len(lesson.horizons)))
    return _exported(lesson, Linear(nothing, nothing[0], 0 * lesson.changes))


def ridge(lesson: Lesson) -> bytes:
    return _exported(lesson, fit_linear(lesson))


def _exported(lesson: Lesson, linear: Linear) -> bytes:
    graph, few = GraphBuilder(lesson.windows.shape[1:]), lesson[sample(len(lesson))]
    return matching(graph.finish(linear.add_to(graph)), few.windows, linear(few.flat))


def fit_linear(lesson: Lesson) -> Linear:
    """Ridge regression, whose features and penalty are those that do best on each stretch left out in turn."""
    matrix, prior, is_level = _features(lesson)
    features = np.column_stack([lesson.flat @ matrix, np.ones(len(lesson))])
    scale = np.r_[
        prior / (np.sqrt(np.square(features[:, :-1]).mean(axis=0)) + 1e-3), 30 if lesson.soft else 1
    ]
    features, is_level = features * scale, np.r_[is_level, True]
    folds = np.array_split(np.arange(len(lesson)), FOLDS)
    weighted = features * lesson.weights[:, None]
    grams = np.array([weighted[fold].T @ features[fold] for fold in folds])
    crosses = np.array([weighted[fold].T @ lesson.changes[fold] for fold in folds])
    best = np.inf
    for level_scale in (1.0,) if lesson.soft else LEVEL_SCALES:
        kept = np.where(is_level, level_scale, 1)
        gram, cross = grams * np.outer(kept, kept), crosses * kept[:, None]
        for penalty in PENALTIES:
            ridge_ = penalty * np.eye(len(kept))
            fits = np.linalg.solve(gram.sum(axis=0) - gram + ridge_, cross.sum(axis=0) - cross)
            error = (fits * (gram @ fits - 2 * cross)).sum(axis=(0, 1)) @ lesson.error_weights
            if error < best:
                best, chosen = (
                    error,
                    (kept[:, None] * fits, kept, gram.sum(axis=0) + ridge_, cross.sum(axis=0)),
                )
    fits, kept, gram, cross = chosen
    weights = (scale * kept)[:, None] * np.linalg.solve(gram, cross)
    held_out = np.concatenate([features[fold] @ fit for fold, fit in zip(folds, fits, strict=True)])
    return Linear(matrix @ weights[:-1], weights[-1], held_out)


def _features(lesson: Lesson) -> tuple[Floats, Floats, Floats]:
    if lesson.soft:
        means = [lesson.stretches(channel, COARSE_EDGES) for channel in lesson.inputs]
        matrix = np.hstack(means, dtype=np.float32)
        return matrix, np.ones(matrix.shape[1]), np.ones(matrix.shape[1], bool)
    steps = lesson.windows.shape[1]
    columns, ages = [], []
    for channel in (0, *lesson.inputs):
        detailed = not channel or len(np.unique(lesson.windows[:, -1, channel])) <= 3
        edges = np.arange(steps + 1) if detailed else np.unique(np.minimum(POOLING_EDGES, steps))
        columns.append(-np.diff(lesson.stretches(channel, edges)))
        ages.append(edges[:-2])
    prior = (1 + np.concatenate(ages) / 8) ** -0.7
    levels = lesson.levels() if lesson.anchors else lesson.levels()[:, :0]
    matrix = np.hstack([*columns, levels], dtype=np.float32)
    return matrix, np.r_[prior, np.ones(levels.shape[1])], np.arange(matrix.shape[1]) >= len(prior)
