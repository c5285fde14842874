import os
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from vedette import images
from vedette.data import datasets
from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime.sources import stills

FORMAT = FrameFormat(8, 8, "rgb", "area")
pillow_heif.register_heif_opener()


def put(path, kind, *levels, **options):
    first, *rest = (Image.new("RGB", (64, 48), (level, 0, 0)) for level in levels)
    first.save(path, kind, **({"save_all": True, "append_images": rest} if rest else {}), **options)


def levels(frames):
    return [round(frame[..., 0].mean() / 20) * 20 for frame in frames]


def classified(folder):
    return levels(frame.fit(FORMAT) for frame in stills.folder_frames(folder, "s"))


def test_images_are_found_by_content_and_the_rest_is_named_in_one_line(tmp_path, caplog):
    kinds = {"a.jfif": "JPEG", "b.avif": "AVIF", "c.HEIC": "HEIF", "d.gif": "GIF", "e": "PNG", "f.dat": "JPEG2000"}
    for number, (name, kind) in enumerate({**kinds, "g.tga": "TGA", "h.png": "WEBP"}.items()):
        put(tmp_path / name, kind, 20 * number)
    for number in range(30):
        (tmp_path / f"label{number:02}.txt").write_text("0 0.5 0.5 0.1 0.1")
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "loop").symlink_to(tmp_path)

    assert classified(tmp_path) == list(range(0, 160, 20))
    (message,) = caplog.messages
    assert "(31): label00.txt and 29 more like it, pipe.jpg" in message
    assert levels(datasets.load(tmp_path, FORMAT).frames) == list(range(0, 160, 20))


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "AVIF", "HEIF"])
def test_every_page_is_read(tmp_path, kind):
    put(tmp_path / "pages", kind, 40, 120, 200)
    assert classified(tmp_path) == [40, 120, 200]
    assert [frame.meta["page"] for frame in stills.folder_frames(tmp_path, "s")] == [0, 1, 2]
    data = datasets.load(tmp_path, FORMAT)
    assert levels(data.frames) == [40, 120, 200] and len(set(data.groups)) == 1
    with pytest.raises(InputError, match="several pages"):
        images.read(tmp_path / "pages")


def test_previews_are_not_pages(tmp_path):
    put(tmp_path / "phone.jpg", "MPO", 40, 200)
    put(tmp_path / "scan.tif", "TIFF", 80, 200, tiffinfo={254: 1})
    assert classified(tmp_path) == levels(datasets.load(tmp_path, FORMAT).frames) == [40, 80]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_file_that_is_cut_short_keeps_its_first_pages_and_reports_the_loss(tmp_path):
    path = tmp_path / "cut.tif"
    put(path, "TIFF", 40, 120, 200, 240)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    pages = list(images.read_pages(path))
    assert levels(pages[:2]) == [40, 120] and len(pages) == images.count_pages(path)
    assert {type(page) for page in pages[2:]} == {InputError}


def test_postscript_is_never_handed_to_an_interpreter(tmp_path, caplog):
    put(tmp_path / "drawing.eps", "EPS", 40)
    assert images.find(tmp_path) == [] and "drawing.eps" in caplog.text
    with pytest.raises(InputError, match="no image"):
        images.read(tmp_path / "drawing.eps")


def test_heic_without_the_extra_names_the_remedy(tmp_path):
    put(tmp_path / "photo.heic", "HEIF", 40)
    program = (
        "import sys, pathlib; sys.modules['pillow_heif'] = None; from vedette import images;"
        "print(*images.read_pages(*images.find(pathlib.Path(sys.argv[1]))))"
    )
    assert 'pip install ".[heic]"' in subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)


def test_each_page_is_turned_upright(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    turned = Image.fromarray(np.rot90(picture))
    turned.save(tmp_path / "a.tif", save_all=True, append_images=[turned], tiffinfo={274: 6}, compression="tiff_lzw")
    assert [np.array_equal(page, picture) for page in images.read_pages(tmp_path / "a.tif")] == [True, True]
