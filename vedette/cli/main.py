"""The `vedette` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Annotated

import typer

from vedette.cli import bundles, compare, demo, doctor, explain, export, measure, scout, service, sort, stream
from vedette.errors import VedetteError

_EXTRAS = dict.fromkeys(
    (
        "torch",
        "timm",
        "huggingface_hub",
        "onnxscript",
        "safetensors",
        "sklearn",
        "skimage",
        "matplotlib",
        "jinja2",
        "yaml",
    ),
    "train",
)
_EXTRAS |= {"paho": "mqtt", "ray": "ray"}

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "train": bundles.train,
    "sort": sort.sort,
    "export": export.export,
    "calibrate": bundles.calibrate,
    "scout": scout.scout,
    "build": bundles.build,
    "serve": service.serve,
    "classify": stream.classify,
    "explain": explain.explain,
    "send": stream.send,
    "watch": service.watch,
    "keys": service.keys,
    "eval": measure.evaluate,
    "compare": compare.compare,
    "bench": measure.bench,
    "inspect": measure.inspect,
    "doctor": doctor.doctor,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"vedette {version('vedette')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Classify a stream of images, and say "unknown" when that is the answer."""


def main() -> None:
    try:
        _run()
    except SystemExit as ending:
        if not any(thread.name == "camera" for thread in threading.enumerate()):
            raise
        # FFmpeg cannot be interrupted, and would crash if it called back into a Python that has shut down.
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
        atexit._run_exitfuncs()
        os._exit(1 if isinstance(ending.code, str) else ending.code or 0)


def _run() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # class names may be in any script
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vedette").setLevel(logging.INFO)
    try:
        app(prog_name="vedette")
    except (VedetteError, OSError) as error:
        sys.exit(f"vedette: {' '.join(str(error).splitlines())}")
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get((error.name or "").partition(".")[0])
        if not extra:
            raise
        sys.exit(f'vedette: this needs {error.name}; in Vedette\'s source folder, run: pip install ".[{extra}]"')
