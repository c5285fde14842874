"""A protocol's test frames through a real server: python -m bench.end_to_end DATA_FOLDER WORK_FOLDER [PROTOCOL]"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.markdown import table
from bench.protocols.data import PROTOCOLS
from vedette.bundle import Bundle
from vedette.runtime.server.process import serving


def decisions_of(*arguments: object) -> list[tuple[str, str | None, str | None]]:
    lines = subprocess.check_output([sys.executable, "-m", "vedette", *map(str, arguments)]).splitlines()
    return [(each["status"], each["label"], each["reason"]) for each in map(json.loads, lines)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("protocol", nargs="?", choices=PROTOCOLS, default="signs")
    arguments = parser.parse_args()
    folder, frames = arguments.work / arguments.protocol, arguments.work / "end-to-end.npz"
    known, unknown = PROTOCOLS[arguments.protocol].test_frames(
        arguments.data, arguments.work, Bundle.open(folder).manifest
    )
    np.savez(frames, images=np.concatenate([known.frames, unknown]))

    with serving(folder, "--precision", "int8") as address:
        served = decisions_of("send", frames, "--to", address)
    labels = [label for _, label, _ in served]
    right = [label == known.classes[truth] for label, truth in zip(labels, known.labels, strict=False) if label]
    rows = [
        ["Decisions over ZeroMQ, INT8", f"{len(served):,} for {len(known) + len(unknown):,} frames"],
        ["Knowns kept", f"{len(right) / len(known):.2%}"],
        ["Of those, labelled right", f"{np.mean(right):.2%}"],
        ["Unknowns rejected", f"{np.mean([status == 'rejected' for status, _, _ in served[len(known) :]]):.2%}"],
    ]
    for options in (["--precision", "int8"], ["--precision", "fp32"], ["--backend", "onnxruntime"]):
        pairs = list(zip(served, decisions_of("classify", folder, frames, *options), strict=True))
        answer, reason = (np.mean([ours[:size] == theirs[:size] for ours, theirs in pairs]) for size in (2, 3))
        rows.append([f"The same as `classify {' '.join(options)}`", f"{answer:.3%}; with the reason too, {reason:.3%}"])
    print(table([f"`{arguments.protocol}`", ""], rows))


if __name__ == "__main__":
    main()
