"""XGBoost, as a forecaster and as the initial-dose model."""

import numpy as np
import xgboost as xgb
from onnx import ModelProto
from onnxmltools.convert import convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from denox_cloud.learning.predictors.export import OPSET, GraphBuilder
from denox_cloud.learning.predictors.lesson import Lesson
from denox_shared.arrays import Floats

KNOTS = (1, 3, 5, 10, 20, 60)
"""Which outputs get trees of their own, counted from 1. The rest are interpolated."""
SETTINGS = {
    "max_depth": 4,
    "learning_rate": 0.12,
    "max_bin": 64,
    "min_child_weight": 20,
    "colsample_bytree": 0.5,
}


def fit_trees(
    features: Floats, target: Floats, fitted: slice, checked: slice, rounds: int = 200
) -> ModelProto:
    """One single-output model, cut at its best round. Multi-output models convert wrongly."""
    training = xgb.QuantileDMatrix(features[fitted], target[fitted], max_bin=64)
    check = xgb.QuantileDMatrix(features[checked], target[checked], max_bin=64, ref=training)
    booster = xgb.train(
        SETTINGS, training, rounds, evals=[(check, "check")], early_stopping_rounds=10, verbose_eval=False
    )
    inputs = [("features", FloatTensorType([None, features.shape[1]]))]
    return convert_xgboost(booster[: booster.best_iteration + 1], initial_types=inputs, target_opset=OPSET)


def xgboost(lesson: Lesson) -> bytes:
    _, steps, channels = lesson.windows.shape
    newest_inputs = np.eye(steps * channels, dtype=np.float32)[:, (steps - 1) * channels + 1 :]
    matrix = np.hstack([lesson.increments([])[0], newest_inputs])
    features = lesson.windows.reshape(len(lesson.windows), -1) @ matrix
    outputs = np.arange(len(lesson.horizons))
    knots = np.unique(np.minimum(KNOTS, len(outputs))) - 1

    graph = GraphBuilder(lesson.windows.shape[1:])
    source = graph.times(graph.flat, matrix)
    trees = [
        graph.include(source, fit_trees(features, lesson.changes[:, knot], *lesson.split())) for knot in knots
    ]
    interpolation = np.array([np.interp(outputs, knots, row) for row in np.eye(len(knots))])
    return graph.finish(graph.times(graph.node("Concat", *trees, axis=1), interpolation))
