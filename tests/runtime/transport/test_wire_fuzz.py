"""Whatever is done to a message, it gives pixels or a refusal, and its decision can be sent."""

import io
import json
import random
from collections import Counter

import numpy as np
import pytest
import zmq
from PIL import Image

from tests.fuzzing import damaged_bytes, damaged_json
from tests.runtime.service import read
from vedette import images
from vedette.errors import InputError
from vedette.images import FrameFormat, layouts
from vedette.runtime import decision
from vedette.runtime.server import logs
from vedette.runtime.transport import fitting, wire

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")

FORMATS = FrameFormat(8, 8, "rgb", "area"), FrameFormat(5, 7, "gray", "linear")
ECHOED = {"stream": "cam", "id": 7, "meta": {"at": [1, 2]}}
ROUNDS = 2500


def raw_message(rng):
    color, dtype = rng.choice(layouts.COLORS), rng.choice(["uint8", "uint8", "uint16", "float16", "float64"])
    shape = [12, 16, *rng.choice([[], [], [1], [2], [3], [4]])]
    samples = np.frombuffer(rng.randbytes(int(np.prod(shape))), np.uint8)
    header = {"shape": shape, "dtype": dtype, "color": color, **ECHOED}
    for key, value in {"roi": [1, 2, 5, 3], "bits": 10, "range": "full", "matrix": "bt709", "fitted": {}}.items():
        header |= {key: value} if rng.random() < 0.15 else {}
    return header, (samples / 255 if dtype.startswith("float") else samples).astype(dtype).tobytes()


def encoded_message(rng):
    name, file = rng.choice(images.FORMATS), io.BytesIO()
    modes = {"PNG": ["P", "RGBA", "I;16"], "TIFF": ["RGBA", "I;16", "F"], "JPEG": ["CMYK"], "BMP": ["P"]}.get(name, [])
    picture = Image.frombytes("L", (16, 12), rng.randbytes(192)).convert(rng.choice(["RGB", "L", *modes]))
    options = rng.choice([{}, {"progressive": True, "compression": "tiff_deflate", "lossless": True}])
    picture.save(file, name, **options)
    return {**ECHOED, "roi": rng.choice([None, [1, 2, 5, 3]])}, file.getvalue()


def damaged_message(rng):
    fields, payload = rng.choice([raw_message, encoded_message])(rng)
    part = rng.choice(["none", "fields", "header", "payload", "payload"])
    header = json.dumps(damaged_json(fields, rng) if part == "fields" else fields).encode()
    return (
        damaged_bytes(header, rng) if part == "header" else header,
        damaged_bytes(payload, rng) if part == "payload" else payload,
    )


def outcome_of(message, frame_format):
    header, problem = wire.parse(message, 2)
    reply = decision.Decision(status="error", reason=problem, stream=header.stream, id=header.id, meta=header.meta)
    assert json.loads(decision.encode(reply))["id"] == header.id
    assert wire.topic("error", header.stream).count(b"/") == 2
    if problem:
        assert "expected" in problem
        return "bad header"
    assert fitting.decode_notice(fitting.notice_for(header, frame_format)).frame_format == frame_format
    try:
        pixels = wire.to_pixels(header, memoryview(message[1]), frame_format)
    except InputError as error:
        assert "expected" in str(error)
        return "refused"
    assert (pixels.shape, pixels.dtype) == (frame_format.shape, np.uint8)

    shrunk = fitting.fitted(message, frame_format)
    shrunk_header, _ = wire.parse(shrunk, 2)
    assert shrunk[1] == pixels.tobytes() and wire.is_ready(shrunk_header, wire.ready_shapes(frame_format))
    assert (shrunk_header.stream, shrunk_header.id, shrunk_header.meta) == (header.stream, header.id, header.meta)
    return "pixels"


def test_a_damaged_message_gives_a_refusal_or_the_same_pixels_whichever_end_shrinks_it():
    outcomes = Counter()
    for seed in range(ROUNDS):
        outcomes[outcome_of(damaged_message(random.Random(seed)), FORMATS[seed % 2])] += 1
    assert min(outcomes[each] for each in ("bad header", "refused", "pixels")) > ROUNDS // 10


def test_a_server_answers_each_of_them_and_no_library_writes_to_its_log(server, open_socket):
    messages = [damaged_message(random.Random(seed)) for seed in range(ROUNDS)]
    dealer, lines_before = open_socket(zmq.DEALER, server.address, sndhwm=0, rcvhwm=0), server.log.count("\n")
    for message in messages:
        dealer.send_multipart(message)
    reasons = [reply.get("reason") or "" for reply in read(dealer, len(messages))]
    assert not [reason for reason in reasons if "could not be decoded" in reason]
    assert "ZIPDecode" not in server.log and "Warning" not in server.log
    assert server.log.count("\n") - lines_before <= 4 * logs.BURST
