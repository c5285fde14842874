"""Labelled images from a folder of class folders or an .npz, and splits that keep groups whole."""

import logging
import math
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette import images
from vedette.data import large_arrays
from vedette.errors import InputError
from vedette.images import FrameFormat, Pixels

log = logging.getLogger(__name__)

FormatChooser = Callable[[Sequence[tuple[int, ...]]], FrameFormat]
"""Picks a format, given the HWC shapes of a sample of the images."""

_TRACK_NAME = re.compile(r"(\d{5})_\d{5}")  # GTSRB's TRACK_FRAME
_CHIP_NAME = re.compile(r"\w+_(real|synth)_A_elevDeg_.*")  # SAMPLE's, which lie in SCALING/real/CLASS folders
_SPLIT_NAME = re.compile(r"(final_)?(train(ing)?|val(id(ation)?)?|test(ing)?)", re.IGNORECASE)
_SHAPE_SAMPLE_SIZE = 64


@dataclass(frozen=True)
class Dataset:
    format: FrameFormat
    frames: Pixels
    labels: NDArray[np.int64]  # indices into `classes`
    classes: list[str]
    groups: NDArray[np.int64]  # frames of one physical object share a number

    def __len__(self) -> int:
        return len(self.frames)

    def take(self, rows: NDArray[Any]) -> "Dataset":
        frames = large_arrays.take(self.frames, rows)
        return Dataset(self.format, frames, self.labels[rows], self.classes, self.groups[rows])

    def joined(self, other: "Dataset") -> "Dataset":
        """With the frames of another set of the same classes."""
        frames, labels = large_arrays.concatenate([self.frames, other.frames]), np.r_[self.labels, other.labels]
        return Dataset(
            self.format, frames, labels, self.classes, np.r_[self.groups, other.groups + self.groups.max() + 1]
        )

    def only(self, classes: Sequence[str]) -> "Dataset":
        """The frames of the given classes, numbered in that order."""
        numbers = np.array([classes.index(name) if name in classes else -1 for name in self.classes])[self.labels]
        renumbered = Dataset(self.format, self.frames, numbers, list(classes), self.groups)
        return renumbered if (numbers >= 0).all() else renumbered.take(numbers >= 0)

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """(the rest, about `share` of each class). Groups stay whole, and every class keeps one in the rest."""
        rng = np.random.default_rng(seed)
        _, first_rows, group_of_row = np.unique(self.groups, return_index=True, return_inverse=True)
        held = np.zeros(len(first_rows), bool)
        owed = 0.0  # carried between classes, so that rounding does not add up
        for label in range(len(self.classes)):
            groups = rng.permutation(np.flatnonzero(self.labels[first_rows] == label))
            owed += share * len(groups)
            count = max(0, min(int(np.ceil(owed - 1e-9)), len(groups) - 1))
            held[groups[:count]] = True
            owed -= count
        return self.take(~held[group_of_row]), self.take(held[group_of_row])


def load(path: Path, frame_format: FrameFormat | FormatChooser) -> Dataset:
    """Read DATA. A folder with images but no class folders, or an .npz with no labels, is a single class."""
    choose = frame_format if callable(frame_format) else lambda shapes: frame_format
    if path.is_dir():
        return _load_folder(path, choose)
    arrays = read_npz(path)
    pixels = arrays["images"]
    labels = arrays.get("labels", np.zeros(len(pixels), np.int64))
    groups = arrays.get("groups", np.arange(len(pixels)))
    for name, column in (("labels", labels), ("groups", groups)):
        if column.shape != (len(pixels),):
            raise InputError(
                f"{path}: `{name}` has shape {column.shape}; expected one for each of {len(pixels)} images"
            )
    if "classes" not in arrays:
        arrays["classes"], labels = np.unique(labels, return_inverse=True)
    classes = arrays["classes"].astype(str).tolist()
    if labels.dtype.kind not in "iu" or not 0 <= labels.min() <= labels.max() < len(classes):
        raise InputError(f"{path}: `labels` must be integers from 0 to {len(classes) - 1}, indices into `classes`")
    chosen = choose([images.to_uint8(pixels[0]).shape])
    numbered_groups = np.unique(groups, return_inverse=True)[1]
    frames = large_arrays.filled((len(pixels), *chosen.shape), np.uint8, lambda rows: chosen.fit_all(pixels[rows]))
    return Dataset(chosen, frames, labels.astype(np.int64), classes, numbered_groups)


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    if not path.exists():
        raise InputError(f"{path} does not exist; expected a folder of images or an .npz")
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is neither a folder of images nor a whole .npz")
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: _read_array(archive, name) for name in archive}
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if "images" not in arrays:
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}; expected an array called `images`")
    if arrays["images"].ndim not in (3, 4) or arrays["images"].size == 0:
        raise InputError(f"{path}: `images` has shape {arrays['images'].shape}; expected N × height × width × channels")
    return arrays


def _read_array(archive: Any, name: str) -> NDArray[Any]:
    member = archive.zip.getinfo(f"{name}.npy") if name == "images" else None
    if member is None or member.file_size <= large_arrays.MOST_IN_MEMORY_BYTES:
        return np.asarray(archive[name])
    with archive.zip.open(member) as file:  # np.load would read it whole
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        stored = shape[::-1] if fortran_order else shape
        row_bytes = math.prod(stored[1:]) * dtype.itemsize

        def next_rows(rows: slice) -> NDArray[Any]:
            return np.frombuffer(file.read((rows.stop - rows.start) * row_bytes), dtype).reshape(-1, *stored[1:])

        array = large_arrays.filled(stored, dtype, next_rows)
        return array.T if fortran_order else array


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    """A class is a folder under the root, after any wrappers such as GTSRB/Final_Training/Images."""
    paths = images.find(root)
    if paths and all(_CHIP_NAME.fullmatch(path.stem) for path in paths):
        names = sorted({path.parent.name for path in paths})
        return {name: [path for path in paths if path.parent.name == name] for name in names}
    while True:
        folders = sorted(path for path in root.iterdir() if path.is_dir() and not images.is_clutter(path.name))
        loose = [path for path in paths if path.parent == root]
        if len(folders) != 1 or loose:
            break
        root = folders[0]
    if len(folders) < 2:
        return {root.resolve().name: paths}
    if loose:
        raise InputError(f"{loose[0]} lies beside the class folders; move it into one, or out of {root}")
    if all(_SPLIT_NAME.fullmatch(folder.name) for folder in folders):
        likeliest = max(folders, key=lambda folder: "train" in folder.name.lower())
        raise InputError(f"{root} holds splits, not classes; give one of them, such as {likeliest}")
    by_class: dict[str, list[Path]] = {folder.name: [] for folder in folders}
    for path in paths:
        by_class[path.parts[len(root.parts)]].append(path)
    return by_class


def _group_of(path: Path) -> str:
    if track := _TRACK_NAME.fullmatch(path.stem):
        return str(path.with_name(track[1]))
    return path.name if _CHIP_NAME.fullmatch(path.stem) else str(path)  # a chip has one name in both scalings


def _load_folder(root: Path, choose: FormatChooser) -> Dataset:
    by_class = _files_by_class(root)
    files = [(label, path) for label, paths in enumerate(by_class.values()) for path in paths]
    sample = (next(images.read_pages(path)) for _, path in files[:: max(1, len(files) // _SHAPE_SAMPLE_SIZE)])
    first_pages = [page if isinstance(page, InputError) else page.shape for page in sample]
    shapes = [shape for shape in first_pages if not isinstance(shape, InputError)]
    if not shapes:
        cause = f"{files[0][1]}: {first_pages[0]}" if files else "expected JPEG, PNG or other files that Pillow reads"
        raise InputError(f"{root} holds no readable image; {cause}")
    chosen = choose(shapes)

    frames = large_arrays.empty((sum(images.count_pages(path) for _, path in files), *chosen.shape))
    labels: list[int] = []
    groups = []
    for label, path in files:
        for number, page in enumerate(images.read_pages(path)):
            if isinstance(page, InputError):
                log.warning("skipped %s%s: %s", path, f", page {number}" if number else "", page)
                continue
            frames[len(labels)] = chosen.fit(page)
            labels.append(label)
            groups.append(_group_of(path))
    classes = [unicodedata.normalize("NFC", name) for name in by_class]
    return Dataset(chosen, frames[: len(labels)], np.array(labels), classes, np.unique(groups, return_inverse=True)[1])
