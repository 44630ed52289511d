"""The predictors. Each learns windows [batch, step, channel] to changes [batch, horizon], and returns ONNX."""

from importlib import import_module

from denox_cloud.learning.predictors.lesson import Lesson

__all__ = ["DEFAULT_PREDICTORS", "Lesson", "fit_predictor"]

DEFAULT_PREDICTORS = ("persistence", "ridge", "xgboost")
_MODULES = {"persistence": "linear", "ridge": "linear", "xgboost": "boosted"}


def fit_predictor(name: str, lesson: Lesson) -> bytes:
    """Train the predictor of that name, importing its library only now."""
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)(lesson)
