"""A soft sensor for a plant that drifts: it learns from every row, and answers as the plant stands now."""

from dataclasses import replace

import numpy as np
import xgboost as xgb

from denox_cloud.learning.device import device
from denox_cloud.learning.inputs import soft_inputs
from denox_cloud.learning.predictors import Lesson
from denox_cloud.learning.predictors.boosted import BINS, converted
from denox_cloud.learning.predictors.export import GraphBuilder, gridded
from denox_cloud.learning.predictors.linear import fit_linear
from denox_cloud.learning.soft_sensor import soft_examples
from denox_shared.arrays import Floats
from denox_shared.model import Graph, SoftSensor
from denox_shared.model.graph import run_onnx
from denox_shared.site import Site
from denox_shared.table import History

HALF_WEIGHT_AT = 1 / 40
"""Of the history. Weight falls as one over age, so a load last seen months ago is still remembered."""
UNSEEN_SHARE = 0.1
ROUNDS = 100
SETTINGS = {"max_depth": 5, "learning_rate": 0.1, "subsample": 0.7, "colsample_bynode": 0.6, "max_bin": BINS}


def fit_recent_sensor(site: Site, good: History, tag: str) -> SoftSensor | None:
    """None if no tag is fit to be an input."""
    if not (inputs := soft_inputs(site, good, tag)):
        return None
    examples = soft_examples(site, good, tag, inputs, half_life=np.inf)
    lesson, rows, unit = examples.lesson, examples.rows, examples.window.unit
    cut = int(len(lesson) * (1 - UNSEEN_SHARE))
    errors = (lesson.changes[cut:] - run_onnx(_fit(lesson[:cut], rows[:cut]), lesson.windows[cut:])) * unit
    reach = float(np.quantile(np.abs(errors), 0.9))
    return SoftSensor(
        predictor="recency",
        inputs=inputs,
        window=examples.window,
        graph=Graph.of(_fit(lesson, rows), lesson.windows),
        level=float(examples.base[0, 0]),
        band=(-reach, reach),
        rmse=float(np.sqrt(np.square(errors).mean())),
        floor=min(0.0, float(np.nanmin(good[tag]))),
    )


def _fit(lesson: Lesson, rows: Floats) -> bytes:
    """Ridge, then trees on what it leaves. They also see each row's age, which is zero once they are in use."""
    age = (rows[-1] - rows) / (HALF_WEIGHT_AT * (rows[-1] - rows[0]))
    lesson = replace(lesson, emphasis=1 / (1 + age))
    linear = fit_linear(lesson)
    matrix = np.pad(lesson.levels(), [(0, 0), (0, 1)])
    features = gridded(lesson.flat, matrix)
    features[:, -1] = age
    data = xgb.DMatrix(features, (lesson.changes - linear(lesson.flat))[:, 0], weight=lesson.weights)
    booster = xgb.train(SETTINGS | {"device": device("xgboost")}, data, ROUNDS)
    graph = GraphBuilder(lesson.windows.shape[1:])
    trees = graph.include(graph.gridded(matrix), converted(booster))
    return graph.finish(graph.node("Add", linear.add_to(graph), trees))
