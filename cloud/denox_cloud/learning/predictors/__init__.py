"""The predictors. Each turns a `Lesson` into an ONNX graph from windows to changes [batch, horizon]."""

from collections.abc import Callable, Iterable
from importlib import import_module

from denox_cloud.learning.predictors.lesson import Lesson, Settings
from denox_cloud.names import check_known

__all__ = [
    "BASELINES",
    "BUDGET_PREDICTORS",
    "COMPARED_PREDICTORS",
    "DEFAULT_PREDICTORS",
    "PREDICTORS",
    "Lesson",
    "Settings",
    "check_names",
    "fit_predictor",
    "trainer",
]

_MODULES = {
    "linear": ("persistence", "ridge"),
    "boosted": ("xgboost",),
    "stacks": ("stack", "blend"),
    "forests": ("random_forest", "gradient_boosting"),
    "perceptrons": ("mlp", "deep_mlp", "bp", "bas_bp", "pso_bp"),
    "recurrent": ("lstm", "lstm_cnn", "msca_net", "gru", "bigru", "cnn_bigru"),
}
PREDICTORS = {name: module for module, names in _MODULES.items() for name in names}
"""The module that has each one's function."""

BASELINES = ("persistence", "ridge")
DEFAULT_PREDICTORS = ("blend",)
BUDGET_PREDICTORS = ("blend", "stack", "mlp", "lstm", "cnn_bigru", "msca_net")
"""What training tries when it is given time."""
_ABLATIONS = ("deep_mlp", "bp", "pso_bp", "lstm_cnn", "gru", "bigru")
COMPARED_PREDICTORS = tuple(name for name in PREDICTORS if name not in _ABLATIONS)


def check_names(names: Iterable[str]) -> None:
    check_known("predictor", PREDICTORS, *names)


def fit_predictor(name: str, lesson: Lesson) -> bytes:
    return trainer(name)(lesson)


def trainer(name: str) -> Callable[[Lesson], bytes]:
    """The function that trains the predictor of that name. Its library is imported only now."""
    return getattr(import_module(f"{__name__}.{PREDICTORS[name]}"), name)
