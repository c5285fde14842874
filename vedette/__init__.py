"""Vedette classifies a stream of images, and says "unknown" when it should."""

import importlib
from typing import TYPE_CHECKING, Any

from vedette.errors import VedetteError

if TYPE_CHECKING:
    from vedette.engines.build import load
    from vedette.export.models.own_models import export_models
    from vedette.kernels.cpu import ssim
    from vedette.runtime.client.client import Client
    from vedette.runtime.decision import Decision
    from vedette.runtime.frame import Frame

__all__ = ["Client", "Decision", "Frame", "VedetteError", "export_models", "load", "ssim"]

# Imported on first use, so that a camera's client does not load an inference library.
_HOMES = {
    "Client": "runtime.client.client",
    "Decision": "runtime.decision",
    "Frame": "runtime.frame",
    "export_models": "export.models.own_models",
    "load": "engines.build",
    "ssim": "kernels.cpu",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vedette' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vedette.{_HOMES[name]}"), name)
