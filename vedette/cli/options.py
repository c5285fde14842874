"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="The bundle's folder.", show_default=False)]
Out = Annotated[Path, typer.Option("--out", metavar="BUNDLE", help="The folder to write.")]
BackendName = Annotated[
    Literal["tensorrt", "openvino", "onnxruntime", "torch"] | None,
    typer.Option("--backend", help="By default, the fastest that is available and passes the bundle's check."),
]
PrecisionName = Annotated[
    Literal["int8", "fp16", "fp32"] | None,
    typer.Option("--precision", help="By default, the fastest that passes the bundle's check."),
]
EarlyExit = Annotated[
    bool, typer.Option("--early-exit/--no-early-exit", help="Stop running members once a frame is settled.")
]
MaxBatch = Annotated[
    int | None,
    typer.Option("--max-batch", min=1, help="The most frames in one batch. By default, what suits the device."),
]
TestKnown = Annotated[
    Path, typer.Option("--known", metavar="DATA", help="Labelled frames. Other classes among them count as unknown.")
]
TestUnknown = Annotated[
    list[Path] | None, typer.Option("--unknown", metavar="DATA", help="Frames that should be rejected. Repeatable.")
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Spread the work over the Ray cluster at this HOST:PORT.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Keys = Annotated[Path | None, typer.Option(metavar="DIR", help="This machine's folder from `vedette keys`.")]
Insecure = Annotated[bool, typer.Option("--insecure", help="Allow a bind beyond loopback without keys.")]
