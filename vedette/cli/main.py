"""The `vedette` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from vedette.cli import bundles, demo, doctor, explain, export, measure, service, stream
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
_EXTRAS["paho"] = "mqtt"

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "train": bundles.train,
    "export": export.export,
    "calibrate": bundles.calibrate,
    "build": bundles.build,
    "serve": service.serve,
    "classify": stream.classify,
    "explain": explain.explain,
    "send": stream.send,
    "watch": service.watch,
    "keys": service.keys,
    "eval": measure.evaluate,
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
