"""Any type, layout, range and order of channels."""

import logging

import numpy as np
import pytest
from onnx import TensorProto, helper

import vedette
from tests.command import output_of
from tests.export.models.onnx_files import FRAMES, HEAD, PIXELS, TRUNK, imported, logits_of, save
from vedette.bundle import Bundle
from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime.backends.onnxruntime import open_session

NET = f"{TRUNK} {HEAD}"
AFTER = NET.replace("(x,", "(i,")
LAST_TO_FIRST = f"i = Transpose<perm=[0,3,1,2]>(x) {AFTER}"
CAFFE = {"color": "bgr", "pixel_range": (0, 255), "mean": np.array([104, 117, 124])}
SAYS_BGR = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}


@pytest.mark.parametrize(
    ("body", "file", "options", "seen"),
    [
        (NET, {}, CAFFE, PIXELS[..., ::-1] - [104, 117, 124]),
        (NET, {}, {"pixel_range": (-1, 1)}, PIXELS / 127.5 - 1),
        (NET, {"metadata": SAYS_BGR}, {}, PIXELS[..., ::-1]),
        (NET, {"metadata": SAYS_BGR}, {"color": "rgb", "mean": [0.5]}, PIXELS / 255 - 0.5),
        (NET, {"opset": 7}, {}, PIXELS / 255),
        (NET, {"opset": 22}, {}, PIXELS / 255),
        (LAST_TO_FIRST, {"takes": "float[N,4,6,3]"}, {}, PIXELS / 255),
        (LAST_TO_FIRST, {"takes": "float[N,H,W,C]"}, {"layout": "nhwc", "size": (4, 6)}, PIXELS / 255),
        (f"i = Unsqueeze(x, first) {AFTER}", {"takes": "float[3,4,6]", "first": [0]}, {}, PIXELS / 255),
        (f"i = Reshape(x, s) {AFTER}", {"takes": "float[N,72]", "s": [-1, 3, 4, 6]}, {"size": (4, 6)}, PIXELS / 255),
        (f"i = Cast<to=1>(x) {AFTER}", {"takes": "uint8[1,3,4,6]"}, {}, PIXELS),
        (f"i = Cast<to=1>(x) {AFTER}", {"takes": "int32[1,3,4,6]"}, {}, PIXELS),
        (
            f"i = DequantizeLinear(x, scale, zero) {AFTER}",
            {"takes": "int8[1,3,4,6]", "scale": 1 / 255, "zero": np.int8(-128)},
            {},
            PIXELS / 255,
        ),
    ],
)
def test_a_model_sees_the_pixels_that_it_expects(tmp_path, body, file, options, seen):
    logits, *_ = imported(save(tmp_path, body, **file), tmp_path, **options)
    np.testing.assert_allclose(logits, logits_of(seen), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("name", "kind", "error"),
    [
        ("float16", TensorProto.FLOAT16, 0.01),
        ("bfloat16", TensorProto.BFLOAT16, 0.05),
        ("double", TensorProto.DOUBLE, 1e-5),
    ],
)
@pytest.mark.parametrize("is_inside", [False, True])
def test_other_floats_become_float32(tmp_path, name, kind, error, is_inside):
    body = f"i = Cast<to={kind}>(x) {AFTER.replace('y =', 'z =')} y = Cast<to=1>(z)" if is_inside else NET
    outside = "float" if is_inside else name
    file = save(tmp_path, body, f"{outside}[1,3,4,6]", f"{outside}[1,4] y", dtype=helper.tensor_dtype_to_np_dtype(kind))
    np.testing.assert_allclose(imported(file, tmp_path)[0], logits_of(PIXELS / 255), atol=error)


def test_grey_images_with_no_channel_axis(tmp_path):
    dense = np.random.default_rng(0).normal(size=(24, 4))
    file = save(tmp_path, "f = Flatten(x) y = MatMul(f, dense)", "float[N,4,6]", dense=dense)
    logits, *_ = imported(file, tmp_path, FRAMES[..., :1])
    np.testing.assert_allclose(logits, PIXELS[..., 0].reshape(5, -1) / 255 @ dense, atol=1e-5)


def test_an_autoencoder_in_bgr_is_found_among_its_outputs_and_gives_rgb(tmp_path):
    (tmp_path / "guard").mkdir()
    member = save(tmp_path, NET, "float[1,3,12,12]")
    body, gives = "code = GlobalAveragePool(x) y = Mul(x, keep)", "float[1,3,1,1] code, float[1,3,12,12] y"
    no_blue = save(tmp_path / "guard", body, "float[1,3,12,12]", gives, keep=np.reshape([0.0, 1, 1], (3, 1, 1)))
    bundle = vedette.export_models([member], tmp_path / "bundle", autoencoder=no_blue, color="bgr")
    frames = np.resize(FRAMES, (2, 12, 12, 3))
    _, rebuilt = open_session(bundle.read(bundle.manifest.autoencoder)).run(None, {"frames": frames})
    assert np.array_equal(rebuilt, frames * [1, 1, 0])


def test_what_is_assumed_is_said(tmp_path, caplog):
    caplog.set_level(logging.INFO, "vedette")
    file = save(tmp_path, NET, "float[N,C,H,W]")
    imported(file, tmp_path / "assumed", size=(4, 6))
    assert "RGB as NCHW float32, from 0 to 1" in caplog.text
    assert "give --color; --layout; --range, --mean and --std" in caplog.text
    caplog.clear()
    imported(file, tmp_path / "given", size=(4, 6), layout="nchw", **CAFFE)
    assert caplog.messages[1].endswith("BGR as NCHW float32, from 0 to 255, less 104,117,124, over 1")


def test_an_ultralytics_file_brings_its_names_and_its_crop(tmp_path):
    said = {"author": "Ultralytics", "task": "classify", "names": "{0: 'a', 1: \"b's\", 2: 'c', 3: 'd'}"}
    manifest = vedette.export_models([save(tmp_path, NET, metadata=said)], tmp_path / "bundle").manifest
    assert (manifest.classes, manifest.frame) == (["a", "b's", "c", "d"], FrameFormat(4, 6, "rgb", "bilinear", "crop"))


def test_the_command_passes_on_its_options(tmp_path):
    (tmp_path / "labels.txt").write_text("0 a\n1 b\n2 c\n3 d\n")
    options = "--color bgr --range -1,1 --fit letterbox --crop-share 0.9 --resize bicubic --classes labels.txt"
    output_of("export", "--member", save(tmp_path, NET), "--out", "bundle", *options.split(), cwd=tmp_path)
    bundle = Bundle.open(tmp_path / "bundle")
    assert bundle.manifest.frame == FrameFormat(4, 6, "rgb", "bicubic", "letterbox", 0.9)
    assert bundle.manifest.classes == ["a", "b", "c", "d"]
    logits = open_session(bundle.read(bundle.manifest.members[0])).run(None, {"frames": FRAMES})[0]
    np.testing.assert_allclose(logits, logits_of(PIXELS[..., ::-1] / 127.5 - 1), atol=1e-4)


@pytest.mark.parametrize(
    ("body", "file", "options", "cause"),
    [
        (NET, {}, {"mean": [124, 117, 104]}, "--range 0,255"),
        (NET, {}, {"pixel_range": (1, 1)}, "black and of white"),
        (NET, {}, {"size": (6, 4)}, r"takes NCHW of \[1, 3, 4, 6\]"),
        (NET, {}, {"crop_share": 2}, "crop_share"),
        (NET, {"takes": "float[1,3,4,6] mask, float[1,3,4,6]"}, {}, "'mask', 'x'"),
        (NET, {"takes": "float[1,2,3,4,6]"}, {}, "2 to 4 axes"),
        (LAST_TO_FIRST, {"takes": "float[N,H,W,C]"}, {"size": (4, 6)}, "--layout"),
        (f"i = Cast<to=1>(x) {AFTER}", {"takes": "uint8[1,3,4,6]"}, {"mean": [0.5]}, "scales them itself"),
        (NET.replace("Relu", "com.microsoft.Gelu"), {}, {}, "com.microsoft.Gelu"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, body, file, options, cause):
    with pytest.raises(InputError, match=cause):
        imported(save(tmp_path, body, **file), tmp_path, **options)
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("best.pth", "module:factory@"), ("net.h5", "tf2onnx"), ("empty.onnx", "whole ONNX"), ("resnet18", "hub name")],
)
def test_what_is_no_model_is_told_what_would_be(tmp_path, name, cause):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=cause):
        imported(tmp_path / name, tmp_path)
