import subprocess
import sys

import pytest
from PIL import Image

SIDE = 6000
ONE_DECODING_BYTES = 7 * SIDE * SIDE

PROGRAM = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from vedette.images import FrameFormat

def memory_bytes(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

file, fit = Path(sys.argv[1]).read_bytes(), FrameFormat(8, 8, "rgb", "area").fit
before = memory_bytes("VmRSS")
bytearray(30_000_000)  # once a block this large has been freed, glibc keeps the next ones
with ThreadPoolExecutor(4) as pool:
    assert all(pixels.shape == (8, 8, 3) for pixels in pool.map(fit, [file] * 4))
    print(memory_bytes("VmHWM") - before, memory_bytes("VmRSS") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_four_threads_take_the_memory_of_one_large_image_and_keep_none(tmp_path):
    Image.new("RGB", (SIDE, SIDE), "red").save(tmp_path / "large.png", compress_level=1)
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path / "large.png"], timeout=300)
    peak_bytes, kept_bytes = map(int, printed.split())
    assert peak_bytes < 1.25 * ONE_DECODING_BYTES and kept_bytes < 0.25 * ONE_DECODING_BYTES
