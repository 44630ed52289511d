"""XGBoost: alone, stacked with a linear model, and as the initial-dose model."""

import gzip
import time
from typing import Any

import numpy as np
import xgboost as xgb
from onnx import ModelProto
from onnxmltools.convert import convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from denox_cloud.learning.device import device
from denox_cloud.learning.predictors.export import OPSET, GraphBuilder, gridded, matching, sample, states_of
from denox_cloud.learning.predictors.lesson import Lesson, Settings
from denox_shared.arrays import Floats

BINS, MOST_ROUNDS, PATIENCE = 64, 200, 12
SETTINGS = {"max_depth": 4, "learning_rate": 0.12, "min_child_weight": 20, "colsample_bytree": 0.5}


class _Deadline(xgb.callback.TrainingCallback):
    def __init__(self, deadline: float) -> None:
        super().__init__()
        self._deadline = deadline

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return time.monotonic() > self._deadline


def boost(
    features: Floats,
    target: Floats,
    fitted: slice,
    checked: slice,
    rounds: int = MOST_ROUNDS,
    weights: Floats | None = None,
    settings: Settings = SETTINGS,
    start: xgb.Booster | None = None,
    deadline: float = np.inf,
) -> xgb.Booster:
    """One single-output model, cut at its best round. Multi-output models convert wrongly."""
    weights = np.ones(len(target)) if weights is None else weights
    training = xgb.QuantileDMatrix(features[fitted], target[fitted], weight=weights[fitted], max_bin=BINS)
    check = xgb.QuantileDMatrix(
        features[checked], target[checked], weight=weights[checked], max_bin=BINS, ref=training
    )
    booster = xgb.train(
        {**settings, "max_bin": BINS, "device": device("xgboost")},
        training,
        rounds,
        evals=[(check, "check")],
        verbose_eval=False,
        xgb_model=start,
        callbacks=[xgb.callback.EarlyStopping(rounds=PATIENCE), _Deadline(deadline)],
    )
    best = booster[: booster.best_iteration + 1]
    best.set_attr(best_iteration=None, best_score=None)
    best.set_param({"device": "cpu"})
    return best


def converted(booster: xgb.Booster) -> ModelProto:
    inputs = [("features", FloatTensorType([None, booster.num_features()]))]
    return convert_xgboost(booster, initial_types=inputs, target_opset=OPSET)


def fit_trees(
    features: Floats, target: Floats, fitted: slice, checked: slice, rounds: int = MOST_ROUNDS
) -> ModelProto:
    return converted(boost(features, target, fitted, checked, rounds))


class Trees:
    """A booster for each column of `targets`, on the features that `matrix` makes of the lesson's windows."""

    def __init__(
        self, lesson: Lesson, matrix: Floats, targets: Floats, defaults: Settings = SETTINGS
    ) -> None:
        self._matrix, self._boosters = matrix, []
        features, starts = gridded(lesson.flat, matrix), _starts(lesson, matrix.shape[1], targets.shape[1])
        settings = {**defaults, **lesson.settings, "seed": lesson.seed}
        for target, start in zip(targets.T, starts, strict=True):
            self._boosters.append(
                boost(
                    features,
                    target,
                    *lesson.split(),
                    weights=lesson.weights,
                    settings=settings,
                    start=start,
                    deadline=lesson.deadline,
                )
            )

    def __call__(self, flat: Floats) -> Floats:
        features = gridded(flat, self._matrix)
        return np.column_stack([booster.inplace_predict(features) for booster in self._boosters])

    def add_to(self, graph: GraphBuilder) -> str:
        source = graph.gridded(self._matrix)
        return graph.node("Concat", *(graph.include(source, converted(b)) for b in self._boosters), axis=1)

    @property
    def states(self) -> list[bytes]:
        return [gzip.compress(booster.save_raw(), mtime=0) for booster in self._boosters]


def _starts(lesson: Lesson, width: int, count: int) -> list[xgb.Booster | None]:
    """The earlier graph's boosters. One that retraining has grown long starts afresh, to bound its latency."""
    boosters = [xgb.Booster(model_file=bytearray(gzip.decompress(each))) for each in states_of(lesson.start)]
    if len(boosters) != count:
        return [None] * count
    return [
        b if b.num_features() == width and b.num_boosted_rounds() <= MOST_ROUNDS else None for b in boosters
    ]


def xgboost(lesson: Lesson) -> bytes:
    knots, interpolation = lesson.knots()
    trees = Trees(lesson, lesson.table(), lesson.changes[:, knots])
    graph, few = GraphBuilder(lesson.windows.shape[1:]), lesson[sample(len(lesson))]
    onnx = graph.finish(graph.times(trees.add_to(graph), interpolation), trees.states)
    return matching(onnx, few.windows, trees(few.flat) @ interpolation)
