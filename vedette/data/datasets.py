"""Labelled images from a folder of class folders or an .npz, and splits that keep groups whole."""

import logging
import math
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
from vedette.data import large_arrays, layouts
from vedette.data.layouts import Split
from vedette.errors import InputError
from vedette.images import FrameFormat, Pixels

log = logging.getLogger(__name__)

FormatChooser = Callable[[Sequence[tuple[int, ...]]], FrameFormat]
"""Picks a format, given the HWC shapes of a sample of the images."""

_SHAPE_SAMPLE_SIZE = 64


@dataclass(frozen=True)
class Dataset:
    format: FrameFormat
    frames: Pixels
    labels: NDArray[np.int64]  # indices into `classes`
    classes: list[str]
    groups: NDArray[np.int64]  # frames of one physical object share a number
    files: NDArray[np.object_] | None = None  # each frame's path, or its row in an .npz

    def __len__(self) -> int:
        return len(self.frames)

    def take(self, rows: NDArray[Any]) -> "Dataset":
        frames = large_arrays.take(self.frames, rows)
        files = None if self.files is None else self.files[rows]
        return Dataset(self.format, frames, self.labels[rows], self.classes, self.groups[rows], files)

    def name(self, row: int) -> str:
        file = row if self.files is None else self.files[row]
        return file if isinstance(file, str) else f"frame {file}"

    def joined(self, other: "Dataset") -> "Dataset":
        """With the frames of another set of the same classes."""
        frames, labels = large_arrays.concatenate([self.frames, other.frames]), np.r_[self.labels, other.labels]
        groups = np.r_[self.groups, other.groups + self.groups.max() + 1]
        files = None if self.files is None or other.files is None else np.r_[self.files, other.files]
        return Dataset(self.format, frames, labels, self.classes, groups, files)

    def labels_in(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Each frame's index into these classes, matched by name, or -1."""
        return np.array([classes.index(name) if name in classes else -1 for name in self.classes])[self.labels]

    def only(self, classes: Sequence[str]) -> "Dataset":
        """The frames of the given classes, numbered in that order."""
        numbers = self.labels_in(classes)
        renumbered = Dataset(self.format, self.frames, numbers, list(classes), self.groups, self.files)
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


def load(path: Path, frame_format: FrameFormat | FormatChooser, splits: Sequence[Split] = ()) -> Dataset:
    """Read DATA. A folder with images but no class folders, or an .npz with no labels, is a single class.

    From a folder of splits, the first of `splits` that it has is read.
    """
    choose = frame_format if callable(frame_format) else lambda shapes: frame_format
    if path.is_dir():
        return _load_folder(_wanted_split(path, splits), choose)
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
    # An object has one class, so a number that several classes use stands for several objects.
    numbered_groups = np.unique(groups, return_inverse=True)[1] * len(classes) + labels.astype(np.int64)
    frames = large_arrays.filled((len(pixels), *chosen.shape), np.uint8, lambda rows: chosen.fit_all(pixels[rows]))
    return Dataset(
        chosen, frames, labels.astype(np.int64), classes, numbered_groups, np.arange(len(frames)).astype(object)
    )


def survey(path: Path, splits: Sequence[Split] = ()) -> tuple[int, list[tuple[int, ...]]]:
    """How many images `load` would read, and the shapes of a sample."""
    if not path.is_dir():
        pixels = read_npz(path)["images"]
        return len(pixels), [images.to_uint8(pixels[0]).shape]
    root = _wanted_split(path, splits)
    paths = [path for paths in layouts.files_by_class(root).values() for path in paths]
    return len(paths), _sample_shapes(root, paths)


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


def _wanted_split(root: Path, wanted: Sequence[Split]) -> Path:
    if not (found := layouts.splits(root)):
        return root
    for split in wanted:
        if split in found:
            log.info("%s holds splits: using %s", root, found[split])
            return found[split]
    raise InputError(f"{root} holds splits, not classes; give one of them, such as {list(found.values())[-1]}")


def _sample_shapes(root: Path, paths: Sequence[Path]) -> list[tuple[int, ...]]:
    sample = (next(images.read_pages(path)) for path in paths[:: max(1, len(paths) // _SHAPE_SAMPLE_SIZE)])
    first_pages = [page if isinstance(page, InputError) else page.shape for page in sample]
    shapes = [shape for shape in first_pages if not isinstance(shape, InputError)]
    if not shapes:
        cause = f"{paths[0]}: {first_pages[0]}" if paths else "expected JPEG, PNG or other files that Pillow reads"
        raise InputError(f"{root} holds no readable image; {cause}")
    return shapes


def _load_folder(root: Path, choose: FormatChooser) -> Dataset:
    by_class = layouts.files_by_class(root)
    files = [(label, path) for label, paths in enumerate(by_class.values()) for path in paths]
    chosen = choose(_sample_shapes(root, [path for _, path in files]))

    frames = large_arrays.empty((sum(images.count_pages(path) for _, path in files), *chosen.shape))
    labels: list[int] = []
    groups, names = [], []
    for label, path in files:
        for number, page in enumerate(images.read_pages(path, chosen.reduction)):
            if isinstance(page, InputError):
                log.warning("skipped %s%s: %s", path, f", page {number}" if number else "", page)
                continue
            frames[len(labels)] = chosen.fit(page)
            labels.append(label)
            groups.append(layouts.group_of(path))
            names.append(f"{path}, page {number}" if number else str(path))
    classes = [unicodedata.normalize("NFC", name) for name in by_class]
    numbered_groups = np.unique(groups, return_inverse=True)[1]
    return Dataset(chosen, frames[: len(labels)], np.array(labels), classes, numbered_groups, np.array(names, object))
