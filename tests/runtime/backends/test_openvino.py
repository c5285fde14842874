import numpy as np
import pytest

from tests.export.passes import uneven_network
from vedette.runtime.backends.onnxruntime import open_session

pytest.importorskip("openvino")
from vedette.runtime.backends import openvino


@pytest.mark.parametrize(("max_batch", "large_work"), [(1, 0), (11, 0), (3, np.inf), (41, np.inf)])
def test_every_count_of_frames_gets_its_own_rows(tmp_path, monkeypatch, max_batch, large_work):
    monkeypatch.setattr(openvino, "_LARGE_WORK", large_work)
    monkeypatch.setattr(openvino, "thread_count", lambda: 2)
    bundle, rng = uneven_network.bundle(tmp_path, side=72), np.random.default_rng(0)
    graph, backend = bundle.read(bundle.manifest.members[0]), openvino.OpenVinoBackend((72, 72, 3), max_batch)
    engine, oracle = backend.load(backend.compile(graph)), open_session(graph)
    for count in range(1, max_batch + 1):
        frames = rng.integers(0, 256, (count, 72, 72, 3), np.uint8)
        np.testing.assert_allclose(engine(frames)[0], oracle.run(None, {"frames": frames})[0], atol=1e-3)
