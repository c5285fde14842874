import errno
import threading

import numpy as np
import pytest
from typer.testing import CliRunner

import vedette
from tests.runtime.service import Server, ipc, until
from vedette import images
from vedette.bundle import Bundle
from vedette.calibration.evidence import Evidence
from vedette.cli.main import app
from vedette.data import signs
from vedette.errors import InputError
from vedette.runtime.decision import Decision
from vedette.runtime.monitor import rejected_folder, saver
from vedette.runtime.monitor.rejected_folder import BLOCK_BYTES
from vedette.runtime.server.batcher import Job
from vedette.runtime.transport.wire import Header


@pytest.fixture
def bundle(demo_bundle):
    return Bundle.open(demo_bundle)


@pytest.fixture
def rejected(bundle):
    """Jobs whose frames are filled with the given values."""

    def jobs(values, stream="cam"):
        decision, shape = Decision(status="rejected", reason="gate"), bundle.manifest.frame.shape
        frames = [np.full(shape, value, np.uint8).tobytes() for value in values]
        return [Job(0, None, None, Header(stream=stream), 0, 0, 0, pixels=each, decision=decision) for each in frames]

    return jobs


@pytest.fixture
def save(bundle, rejected):
    def one_run(folder, values, quota_files=1000, stream="cam"):
        with saver.saving(folder, (quota_files + 0.5) * BLOCK_BYTES / 1e6) as running:
            running.observe(bundle, rejected(values, stream))

    return one_run


def saved_values(folder):
    return [images.read(path)[0, 0, 0] for path in images.find(folder)]


def test_the_oldest_go_first_and_the_quota_holds_across_restarts(tmp_path, save):
    save(tmp_path, range(5), quota_files=3)
    assert saved_values(tmp_path) == [2, 3, 4]
    save(tmp_path, [5], quota_files=3)
    assert saved_values(tmp_path) == [3, 4, 5]
    save(tmp_path, [], quota_files=1)
    assert saved_values(tmp_path) == [5]


def test_only_its_own_files_are_deleted(tmp_path, save):
    save(tmp_path, range(2))
    edited, untouched = images.find(tmp_path)
    (tmp_path / "kept").mkdir()
    theirs = [edited, tmp_path / "0.png", tmp_path / ".0.partial", tmp_path / "kept" / untouched.name]
    unfinished = tmp_path / f".{untouched.name}.0f.partial"
    for path in [*theirs, unfinished]:
        path.write_bytes(b"something else")
    save(tmp_path, range(3), quota_files=1)
    assert [path.exists() for path in [*theirs, untouched, unfinished]] == [True] * 4 + [False] * 2


@pytest.mark.parametrize("stream", ["../../up", "/", "\0\n", "止" * 5000, {"a": ["."]}, None], ids=range(6))
def test_any_stream_gives_a_plain_name_that_is_found_again(tmp_path, save, stream):
    folder = tmp_path / "a" / "b"
    for value in range(2):
        save(folder, [value], quota_files=1, stream=stream)
    (path,) = tmp_path.rglob("*.png")
    assert (path.parent, path.name.isascii(), path.name.isprintable()) == (folder, True, True)
    assert saved_values(folder) == [1]


def test_a_stuck_and_then_full_disk_costs_only_the_files(tmp_path, bundle, rejected, monkeypatch):
    writing, released = threading.Event(), threading.Event()

    def stall_and_fail(path, content):
        writing.set()
        released.wait(60)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(saver, "QUEUE_FRAMES", 3)
    with saver.saving(tmp_path, None) as running:
        with monkeypatch.context() as full_disk:
            full_disk.setattr(rejected_folder, "write_atomically", stall_and_fail)
            running.observe(bundle, rejected([0]))
            assert writing.wait(60)
            running.observe(bundle, rejected(range(10)))
            assert running.counts == {"saved": 0, "skipped": 7, "failed": 0}
            released.set()
            until(lambda: running.counts["failed"] == 4)
        running.observe(bundle, rejected([42]))
    assert saved_values(tmp_path) == [42]


def test_mistakes_are_named(tmp_path, save):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="a folder that can be written"):
        save(tmp_path / "file", [])
    for quota_files in (0, float("nan"), float("inf")):
        with pytest.raises(InputError, match="got a quota"):
            save(tmp_path, [], quota_files)
    with saver.saving(tmp_path, None), pytest.raises(InputError, match="another server"):
        save(tmp_path, [])


def test_training_and_calibration_take_the_folder_as_it_is(tmp_path, save, bundle_copy, known_signs):
    from vedette.training import material, recipe

    folder, known = tmp_path / "rejected", tmp_path / "known.npz"
    save(folder, range(10))
    np.savez(known, images=known_signs[0][::4], labels=known_signs[1][::4] // 10)
    confusers = material.gather(recipe.Recipe(), known, folder, None, None).confusers
    assert sorted(confusers[:, 0, 0, 0]) == list(range(10))

    arguments = ["calibrate", bundle_copy, "--known", known, "--unknown", folder, "--keep", 0.95]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    assert len(Evidence.stored_in(Bundle.open(bundle_copy)).unknown.card.labels) == 10


def test_a_server_saves_pictures_large_enough_to_train_on_and_one_for_each_track(tmp_path, demo_bundle):
    scene = signs.render_backgrounds(1, seed=5, size_px=480)[0]
    address, folder = ipc(tmp_path, "in"), tmp_path / "rejected"
    with Server(demo_bundle, "--in", address, "--save-rejected", folder), vedette.Client(address) as client:
        frames = [vedette.Frame(scene, stream="whole")]
        frames += [vedette.Frame(scene, stream="yard", objects=[{"box": [10, 20, 90, 60], "track": 7}])] * 40
        frames += [vedette.Frame(scene, stream="yard", objects=[{"box": [200, 200, 50, 50], "track": "brief"}])]
        assert {each.status for each in client.classify(frames)} == {"rejected"}
    saved = {path.name.split("-", 3)[3].split(".")[0]: images.read(path) for path in images.find(folder)}
    assert len(images.find(folder)) == 3
    assert saved["whole"].shape == (224, 224, 3)
    assert (saved["yard-track_7"] == scene[20:80, 10:100]).all()
    assert (saved["yard-track_brief"] == scene[200:250, 200:250]).all()


def test_a_track_is_saved_when_another_object_takes_its_id(tmp_path, demo_bundle):
    scenes = signs.render_backgrounds(2, seed=5, size_px=64)
    address, folder = ipc(tmp_path, "in"), tmp_path / "rejected"
    with Server(demo_bundle, "--in", address, "--save-rejected", folder), vedette.Client(address) as client:
        recording = [vedette.Frame(scene, track=7, captured_at=60.0 * minute) for minute, scene in enumerate(scenes)]
        assert {each.status for each in client.classify(recording)} == {"rejected"}
    assert np.array_equal([images.read(path) for path in images.find(folder)], scenes)
