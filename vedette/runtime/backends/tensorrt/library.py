"""Loads TensorRT, and turns its way of failing, a log line and then None or False, into exceptions."""

import functools
import importlib
import logging
import re
from collections import deque
from typing import Any, TypeVar

from vedette.errors import BackendUnavailableError, EngineError

log = logging.getLogger(__name__)

OLDEST_VERSION = (10, 3)

Result = TypeVar("Result")


class Library:
    """The `tensorrt` module with its logger. TensorRT keeps the first logger it is given, so a process has one."""

    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self._errors = errors = deque[str](maxlen=4)
        severity = trt.ILogger.Severity

        class Logger(trt.ILogger):
            def log(self, level: Any, message: str) -> None:
                if level in (severity.INTERNAL_ERROR, severity.ERROR):
                    errors.append(message.strip())
                log.log(logging.INFO if level == severity.WARNING else logging.DEBUG, "TensorRT: %s", message)

        self.logger = Logger()

    def checked(self, result: Result | None, action: str) -> Result:
        """The result, unless it is a failure. Errors logged by a call that then succeeded are forgotten."""
        reasons = "; ".join(self._errors)
        self._errors.clear()
        if result is None or result is False:
            raise EngineError(f"TensorRT could not {action}: {reasons or 'it logged no reason'}")
        return result


@functools.cache
def load_library() -> Library:
    try:
        trt = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"TensorRT cannot be imported ({error}); {_remedy(error)}") from error
    if tuple(map(int, re.findall(r"\d+", trt.__version__)[:2])) < OLDEST_VERSION:
        raise BackendUnavailableError(
            "TensorRT {} is too old; Vedette needs {}.{} or later, which on a Jetson comes with JetPack 6.1".format(
                trt.__version__, *OLDEST_VERSION
            )
        )
    return Library(trt)


def _remedy(error: Exception) -> str:
    if "libnvdla_compiler" in str(error):  # some JetPack 6 images lack it
        return "`sudo apt install nvidia-l4t-dla-compiler`"
    if isinstance(error, ModuleNotFoundError):
        return (
            "on a Jetson, `sudo apt install python3-libnvinfer` and use a venv made with --system-site-packages; "
            "elsewhere, `pip install tensorrt-cu12` or `tensorrt-cu13`, as the driver's CUDA version is"
        )
    return "it is installed, but a library that it needs is missing or of another version"
