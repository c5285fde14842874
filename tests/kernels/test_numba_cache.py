import os

import numba
import pytest

from vedette.kernels.numba_cache import compile_cached


def doubled(number):
    return 2 * number


def start():
    """Whether the kernel came from the cache."""
    kernel = compile_cached(doubled, numba.int64(numba.int64))
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert not start()


def flip_a_bit(content):
    return content[:2000] + bytes([content[2000] ^ 1]) + content[2001:]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("nbi", lambda _: b""), ("nbi", lambda old: old[:50]), ("nbc", flip_a_bit), ("sha256", lambda _: b"junk")],
)
def test_a_damaged_file_is_made_again(tmp_path, suffix, damage):
    assert start()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [False, True]


def test_a_full_disk_costs_only_time(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    next(tmp_path.rglob("*.nbc")).write_bytes(b"")
    monkeypatch.setattr(os, "replace", no_space)
    assert not start()
