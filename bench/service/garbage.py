"""Generated bad messages among good ones, with the server's memory capped."""

import json
import random
import resource
import struct
import zlib
from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np
import zmq

from bench.service.common import PATIENCE_MS, Dealer, Row, Workload, memory_bytes
from vedette.images import Pixels
from vedette.runtime.server.process import ServerProcess

HEADROOM_BYTES = 1024**3
WINDOW_MESSAGES = 128


def run(work: Workload, count: int) -> list[Row]:
    with ServerProcess(work.bundle) as server:
        pid = server.process.pid
        cap_bytes = memory_bytes(pid, "VmSize") + HEADROOM_BYTES
        resource.prlimit(pid, resource.RLIMIT_AS, (cap_bytes, cap_bytes))
        refused, wrongly_scored, as_usual, answered = mix(work, server.address, count)
        peak_mb = memory_bytes(pid, "VmHWM") / 1e6
        status = server.stop()
    return [
        Row(
            f"{count:,} bad messages among as many good ones, with 1 GiB of address space to spare",
            f"{answered:,} answers; {refused:,} errors, the other bad ones being damaged files that still decode; "
            f"{as_usual:,} good frames decided as usual; peak {peak_mb:.0f} MB; exit status {status}",
            "no crash or hang, good frames as usual",
            answered == 2 * count and as_usual == count and not wrongly_scored and status == 0,
        )
    ]


def mix(work: Workload, address: str, count: int) -> tuple[int, int, int, int]:
    """Counts of bad messages refused, bad ones scored that must not be, good frames decided as usual, and answers."""
    refused = wrongly_scored = as_usual = sent = 0
    messages, may_decode = bad_messages(work.frames[0], seed=0), deque[bool]()
    with zmq.Context() as context:
        dealer = Dealer(context, address, work, "mixed")
        while dealer.answered < 2 * count:
            while sent < count and 2 * sent - dealer.answered < WINDOW_MESSAGES:
                parts, might = next(messages)
                may_decode.append(might)
                dealer.send_frames(1)
                dealer.socket.send_multipart(parts)
                sent += 1
            if not dealer.socket.poll(PATIENCE_MS):
                break
            for decision in dealer.arrivals():
                if dealer.answered % 2:  # which holds only if every answer comes in order
                    as_usual += decision.id == dealer.answered // 2 and work.is_as_usual(decision.id, decision)
                else:
                    refused += decision.status == "error"
                    wrongly_scored += not may_decode.popleft() and decision.status != "error"
        context.destroy()
    return refused, wrongly_scored, as_usual, dealer.answered


def bad_messages(frame: Pixels, seed: int) -> Iterator[tuple[list[bytes], bool]]:
    """Each message's parts, and whether the damage may have left an image that decodes."""
    rng = random.Random(seed)
    files = [cv2.imencode(kind, frame)[1].tobytes() for kind in (".jpg", ".png", ".bmp", ".webp", ".tiff", ".pnm")]
    shape, pixels = list(frame.shape), frame.tobytes()

    def header(**fields: object) -> bytes:
        return json.dumps({"stream": "mixed", **fields}).encode()

    def raw(**fields: object) -> bytes:
        return header(**{"shape": shape, "dtype": "uint8", **fields})

    def truncated_file() -> list[bytes]:
        file = rng.choice(files)
        return [header(), file[: rng.randrange(len(file) // 2)]]

    def corrupt_file() -> list[bytes]:
        file = bytearray(rng.choice(files))
        for _ in range(rng.randint(1, 20)):
            file[int(len(file) * rng.random() ** 3)] = rng.randrange(256)  # mostly in its header
        return [header(), bytes(file)]

    def huge_png() -> list[bytes]:
        png = files[1]
        chunk = b"IHDR" + struct.pack(">II", rng.randint(8200, 2**31 - 1), rng.randint(8200, 10**5)) + png[24:29]
        return [header(), png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]]

    def bad_floats() -> list[bytes]:
        values = frame.astype(np.float32) / 255
        values.flat[rng.randrange(values.size)] = rng.choice([np.nan, np.inf, -np.inf, 1e30, -1])
        return [raw(dtype="float32"), values.tobytes()]

    def deep_json() -> list[bytes]:
        depth = rng.choice([33, 200, 5000, 30000])
        return [raw()[:-1] + b', "meta": ' + b"[" * depth + b"]" * depth + b"}", pixels]

    kinds = [
        truncated_file,
        corrupt_file,
        huge_png,
        bad_floats,
        deep_json,
        lambda: [raw(shape=[shape[0] + rng.randint(1, 99), *shape[1:]]), pixels],
        lambda: [raw(shape=[rng.choice([0, -1, 2**31, 2**63, 10**30]) for _ in range(rng.randrange(5))]), pixels],
        lambda: [raw(), pixels[: rng.randrange(len(pixels))]],
        lambda: [raw(dtype=rng.choice(["object", "O", "V9999999999", "", 8, "int64"])), pixels],
        lambda: [raw(roi=[rng.randint(-9, 9), 0, rng.choice([0, -1, 10**9]), 4]), pixels],
        lambda: [raw(meta=float("nan")), pixels],
        lambda: [raw(meta="x" * 70_000), pixels],
        lambda: [rng.randbytes(rng.randint(5, 80)), pixels],
        lambda: [raw(), *[pixels] * rng.choice([0, 2, 3, 30])],
    ]
    while True:
        kind = rng.choice(kinds)
        yield kind(), kind is corrupt_file
