"""The predictors. Each learns windows [batch, step, channel] to changes [batch, horizon], and returns ONNX."""

from collections.abc import Iterable
from importlib import import_module

from denox_cloud.learning.predictors.lesson import Lesson, Settings
from denox_shared.errors import BadInput
from denox_shared.site.section import nearest

__all__ = [
    "BASELINES",
    "DEFAULT_PREDICTORS",
    "PREDICTORS",
    "Lesson",
    "Settings",
    "check_names",
    "fit_predictor",
]

BASELINES = ("persistence", "ridge")
DEFAULT_PREDICTORS = ("xgboost",)
PREDICTORS = {"persistence": "linear", "ridge": "linear", "xgboost": "boosted"}
"""The module that has each one's function."""


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in PREDICTORS:
            raise BadInput(f"there is no predictor {name!r}{nearest(name, PREDICTORS)}")


def fit_predictor(name: str, lesson: Lesson) -> bytes:
    """Train the predictor of that name, importing its library only now."""
    return getattr(import_module(f"{__name__}.{PREDICTORS[name]}"), name)(lesson)
