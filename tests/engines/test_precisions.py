"""Which precision is tried first."""

import pytest
from msgspec.structs import replace

from vedette.bundle import Bundle
from vedette.engines import precisions
from vedette.errors import EngineError, InputError
from vedette.runtime import backends


@pytest.fixture(autouse=True)
def unpinned(monkeypatch, tmp_path):
    monkeypatch.delenv("VEDETTE_PRECISIONS")
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path))


@pytest.fixture
def order(demo_bundle):
    bundle, (entry, _) = Bundle.open(demo_bundle), backends.candidates("onnxruntime", None)[0]

    def when_calibrated_in(precision):
        manifest = replace(bundle.manifest, calibration=replace(bundle.calibration, precision=precision))
        return precisions.in_order(Bundle(demo_bundle, manifest), entry, 4, entry.precisions, bundle.ranges())

    return when_calibrated_in


@pytest.mark.parametrize(
    ("calibrated", "int8_s", "first"),
    [("int8", 0.5, "int8"), ("int8", 1.1, "int8"), ("int8", 1.2, "fp32"), ("fp32", 0.9, "fp32"), ("fp32", 0.8, "int8")],
)
def test_the_calibrated_precision_yields_only_to_a_clear_gain(order, monkeypatch, calibrated, int8_s, first):
    monkeypatch.setattr(precisions, "time_graph", lambda *_: {"int8": int8_s, "fp32": 1.0})
    assert order(calibrated)[0] == first


def test_a_device_times_once_and_keeps_its_choice(order, monkeypatch, caplog):
    caplog.set_level("INFO", "vedette")
    first = order("int8")
    assert "frames in int8" in caplog.text and "frames in fp32" in caplog.text
    monkeypatch.delattr(precisions, "time_graph")
    assert order("int8") == first


def test_a_rival_that_does_not_build_leaves_the_order_alone(order, monkeypatch):
    def refuse(*_):
        raise EngineError("no kernel")

    monkeypatch.setattr(precisions, "time_graph", refuse)
    assert order("int8") == ["int8", "fp32"]


def test_the_order_can_be_pinned(order, monkeypatch):
    monkeypatch.setenv("VEDETTE_PRECISIONS", "fp16,fp32")
    assert order("int8") == ["fp32", "int8"]
    monkeypatch.setenv("VEDETTE_PRECISIONS", "fast")
    with pytest.raises(InputError, match="VEDETTE_PRECISIONS"):
        order("int8")


def test_the_machine_that_trains_does_not_rule_int8_out_by_its_own_speed(order, demo_bundle, monkeypatch):
    monkeypatch.setattr(precisions, "time_graph", lambda *_: {"int8": 2.0, "fp32": 1.0})
    new = Bundle(demo_bundle, replace(Bundle.open(demo_bundle).manifest, calibration=None))
    entry, _ = backends.candidates("onnxruntime", None)[0]
    assert precisions.in_order(new, entry, 4, entry.precisions, {})[0] == "int8"
