import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime import decision
from vedette.runtime.transport import wire
from vedette.runtime.transport.endpoints import Endpoint

FORMAT = FrameFormat(8, 8, "rgb", "area")
IMAGE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
RAW = {"shape": [8, 8, 3], "dtype": "uint8"}
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def unpack(header, payload):
    parsed, problem = wire.parse([header if isinstance(header, bytes) else json.dumps(header).encode(), payload], 2)
    if problem:
        raise InputError(problem)
    return wire.to_pixels(parsed, payload, FORMAT)


@pytest.mark.parametrize(
    ("header", "payload"),
    [
        ({**RAW, "color": "rgb"}, IMAGE.tobytes()),
        (RAW, IMAGE[..., ::-1].tobytes()),
        ({"msg": "cam"}, cv2.imencode(".png", IMAGE[..., ::-1])[1].tobytes()),
        ({**RAW, "color": "rgb", "dtype": "float32"}, (IMAGE / np.float32(255)).tobytes()),
        ({**RAW, "color": "rgb", "dtype": "uint16"}, (IMAGE.astype("<u2") * 257).tobytes()),
        (
            {"shape": [11, 13, 3], "dtype": "uint8", "color": "rgb", "roi": [5, 3, 8, 8]},
            np.pad(IMAGE, ((3, 0), (5, 0), (0, 0))).tobytes(),
        ),
        wire.pack((IMAGE.astype(np.uint16) * 257).astype(">u2"), wire.Header(color="rgb")),
        wire.pack(np.asfortranarray(IMAGE), wire.Header(color="rgb")),
    ],
    ids=["rgb", "bgr", "png", "float", "uint16", "roi", "big-endian", "fortran"],
)
def test_every_form_of_a_picture_gives_its_pixels(header, payload):
    np.testing.assert_array_equal(unpack(header, payload), IMAGE)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({**RAW, "shape": [8, 9, 3]}, "got 192 payload bytes; expected 216"),
        ({**RAW, "shape": [10**6, 10**6, 3]}, "at most 67,108,864 pixels"),
        ({**RAW, "dtype": "object"}, "got dtype 'object'"),
        ({"dtype": "uint8"}, "no shape"),
        ({**RAW, "color": "cmyk"}, "color"),
        ({**RAW, "roi": [4, 0, 5, 8]}, "within the 8×8 image"),
        ({**RAW, "meta": "x" * wire.MAX_HEADER_BYTES}, "header of"),
        (b'{"meta":' + b"[" * 32 + b"]" * 32 + b"}", "32 levels"),
        (b'{"meta":' + b"[" * 30000 + b"]" * 30000 + b"}", "32 levels"),
        (b"[]", "expected a JSON object"),
        ({}, "no image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_names_its_fault(header, cause):
    with pytest.raises(InputError, match=cause):
        unpack(header, IMAGE.tobytes())


def test_an_8k_frame_fits():
    assert unpack({**RAW, "shape": [4320, 7680, 3]}, bytes(4320 * 7680 * 3)).shape == FORMAT.shape


@seeded
@given(st.dictionaries(st.sampled_from(wire.Header.__struct_fields__), json_values), st.binary(max_size=200))
def test_any_header_is_echoed_and_gives_pixels_or_an_input_error(fields, payload):
    header, problem = wire.parse([json.dumps(fields).encode(), payload], 2)
    echoed = json.loads(decision.encode(decision.Decision(status="error", id=header.id, meta=header.meta)))
    assert (echoed["id"], echoed["meta"]) == (fields.get("id"), fields.get("meta"))
    if not problem:
        try:
            assert wire.to_pixels(header, payload, FORMAT).shape == FORMAT.shape
        except InputError as error:
            assert "expected" in str(error)


@seeded
@given(st.text(max_size=20), st.text(max_size=20))
def test_no_streams_topic_is_a_prefix_of_anothers(first, second):
    topic = wire.topic("accepted", first)
    assert topic.count(b"/") == 2 and topic.decode("ascii").isprintable()
    assert wire.topic("accepted", first + second).startswith(topic) == (second == "")


@pytest.mark.parametrize(
    ("url", "exposed"),
    [
        ("tcp://127.0.0.1:1", False),
        ("router+bind:tcp://localhost:5555", False),
        ("router+bind:tcp://[::1]:5555", False),
        ("router+bind:ipc:///run/vedette", False),
        ("router+connect:tcp://hub.example:5555", False),
        ("router+bind:tcp://*:5555", True),
        ("router+bind:tcp://0.0.0.0:5555", True),
        ("router+bind:tcp://[::]:5555", True),
        ("router+bind:tcp://eth0:5555", True),
        ("router+bind:tcp://127.0.0.1.example:5555", True),
    ],
)
def test_which_endpoints_other_machines_could_reach(url, exposed):
    assert Endpoint.parse(url, ["router"], binds_by_default=True).is_exposed == exposed


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:5555",
        "rep+bind:tcp://127.0.0.1:1",
        "router:ipc://a",
        "tcp://127.0.0.1",
        "tcp://a:70000",
        "ipc://*",
    ],
)
def test_a_bad_url_says_what_was_expected(url):
    with pytest.raises(InputError, match="expected"):
        Endpoint.parse(url, ["router"], binds_by_default=True)
