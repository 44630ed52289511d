"""Persistence and ridge: the two that any other predictor must beat."""

import numpy as np

from denox_cloud.learning.predictors.export import GraphBuilder
from denox_cloud.learning.predictors.lesson import Lesson
from denox_shared.arrays import Floats

PENALTIES = np.geomspace(1, 1e5, 11)


def persistence(lesson: Lesson) -> bytes:
    return _linear_graph(lesson, np.zeros((lesson.windows[0].size, len(lesson.horizons))))


def ridge(lesson: Lesson) -> bytes:
    return _linear_graph(lesson, ridge_weights(lesson))


def ridge_weights(lesson: Lesson) -> Floats:
    """Weights on the flattened window. They see changes only and have no intercept, so drift cannot bias them.

    Periodic upsets need every lag of the target and of on-off tags, and short histories need fewer weights.
    A check on later examples picks between the two, and picks the penalty.
    """
    flat = lesson.windows.reshape(len(lesson.windows), -1)
    on_off = [i for i, newest in enumerate(lesson.windows[:, -1].T) if i and len(np.unique(newest)) <= 3]
    fitted, checked = lesson.split()
    changes = lesson.changes.astype(np.float32)
    # Near horizons have small errors, and would otherwise have no say.
    importance = 1 / (np.square(lesson.changes[checked]).mean(axis=0) * np.array(lesson.horizons) + 1e-12)
    best_error = np.inf
    for detailed in ([], [0, *on_off]):
        matrix, ages = lesson.increments(detailed)
        features = flat @ matrix
        # Older changes and other tags' are held closer to zero than the target's newest.
        scale = (1 + ages / 8) ** -0.7 / (np.sqrt(np.square(features).mean(axis=0)) + 1e-6)
        features *= scale.astype(np.float32)
        gram, cross = _moments(features[fitted], changes[fitted])
        ridges = [penalty * np.eye(len(gram)) for penalty in PENALTIES]
        for penalty in ridges:
            weights = np.linalg.solve(gram + penalty, cross).astype(np.float32)
            error = np.square(features[checked] @ weights - changes[checked]).mean(axis=0) @ importance
            if error < best_error:
                best_error, chosen = error, (features, matrix * scale, penalty)
    features, matrix, penalty = chosen
    gram, cross = _moments(features, changes)
    return matrix @ np.linalg.solve(gram + penalty, cross)


def _moments(features: Floats, changes: Floats) -> tuple[Floats, Floats]:
    precise = features.astype(float)
    return precise.T @ precise, precise.T @ changes


def _linear_graph(lesson: Lesson, weights: Floats) -> bytes:
    graph = GraphBuilder(lesson.windows.shape[1:])
    return graph.finish(graph.times(graph.flat, weights))
