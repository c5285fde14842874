"""The frames given as --known and --unknown, and where each came from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette.data import copies, datasets, large_arrays
from vedette.data.datasets import Dataset
from vedette.images import FrameFormat, Pixels

Mask = NDArray[np.bool_]


class FrameSets:
    """Columns have a row for each frame: the known set's first, as in an `Evaluation`."""

    def __init__(self, known: Path, unknown: Sequence[Path], frame_format: FrameFormat) -> None:
        self.known = datasets.load(known, frame_format, ["test", "val"])
        self._unknown = {path: datasets.load(path, frame_format) for path in unknown}
        self._all = [(known, self.known), *self._unknown.items()]
        self.sources = self._column(lambda path, data: [str(path)] * len(data))
        self.classes = self._column(lambda path, data: (data.classes[label] for label in data.labels))
        self.files = self._column(_files)
        self.given_as_known = np.arange(len(self.files)) < len(self.known)

    @property
    def unknown(self) -> Pixels:
        return large_arrays.concatenate([self.known.frames[:0], *(data.frames for data in self._unknown.values())])

    @cached_property
    def groups(self) -> NDArray[np.int64]:
        """The frames of one object, and copies of one picture, share a number."""
        numbers = [self.known_groups, *(copies.grouped(data).groups for data in self._unknown.values())]
        return np.concatenate([each * len(numbers) + place for place, each in enumerate(numbers)])

    @cached_property
    def known_groups(self) -> NDArray[np.int64]:
        return copies.grouped(self.known).groups

    def by_source(self, rows: Mask) -> Iterator[tuple[str, Mask]]:
        return _by_value(self.sources, rows)

    def by_class(self, rows: Mask) -> Iterator[tuple[str, Mask]]:
        return _by_value(self.classes, rows)

    def by_source_and_class(self, rows: Mask) -> Iterator[tuple[str, str | None, Mask]]:
        """A set with no classes comes whole, with None."""
        for source, of_source in self.by_source(rows):
            has_classes = len(set(self.classes[self.sources == source])) > 1
            for name, of_class in self.by_class(of_source):
                yield source, name if has_classes else None, of_class

    def _column(self, texts: Callable[[Path, Dataset], Iterable[str]]) -> NDArray[np.object_]:
        """A file's name need not be UTF-8, but JSON and a page must be."""
        whole = (text for each in self._all for text in texts(*each))
        return np.array([text.encode(errors="backslashreplace").decode() for text in whole], object)


def _files(path: Path, data: Dataset) -> Iterator[str]:
    archive = "" if path.is_dir() else f"{path}, "
    return (archive + data.name(row) for row in range(len(data)))


def _by_value(column: NDArray[Any], rows: Mask) -> Iterator[tuple[str, Mask]]:
    return ((value, rows & (column == value)) for value in dict.fromkeys(column[rows]))
