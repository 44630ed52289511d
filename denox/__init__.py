"""denox holds a plant's NOx under its permit with the least ammonia."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from denox.api import BadInput, Controller, DcsState, Decision, Mode

__all__ = ["BadInput", "Controller", "DcsState", "Decision", "Mode"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `denox --help` does not wait for numpy and onnxruntime.
    if name in __all__:
        return getattr(import_module("denox.api"), name)
    raise AttributeError(f"module 'denox' has no attribute {name!r}")
