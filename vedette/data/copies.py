"""Finding copies and near copies by content: augmented exports, bursts, and neighbouring frames of a video.

They are nearly one sample. Split between training and calibration, they make the networks look better than they are,
and the thresholds come out too strict for new frames. Grouping pictures that are merely similar does the opposite
harm, so thumbnails only propose pairs, and a pair must then share its fine detail.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, reduce
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.data import thumbnails
from vedette.data.datasets import Dataset
from vedette.images import Pixels

_SIDE_PX = 12
_BLOCK_FRAMES = 2048  # compared each with each, which keeps the time linear in the frames
_MOST_PRODUCTS = _BLOCK_FRAMES**2
_SAME = 0.004  # 1 − correlation. Below this, two frames are one picture saved twice
# A near copy is much closer than the frame's other neighbours are (Lowe's ratio test). No fixed distance would do:
# two traffic signs are more alike than a flower and its own crop.
_NEIGHBOUR, _RATIO = 24, 0.35
_BURST_SHARE = 0.03  # the next file need only be among this share of a frame's nearest
_MOST_OF_A_CLASS = 0.2  # near copies chain, and a class must stay splittable
_MIDDLE_ZOOM = 1.2
_DETAIL_PX, _DETAIL_MARGIN_PX, _DETAIL_SIGMA_PX = 32, 6, 1.2
_LEAST_SHARED_DETAIL = 0.6  # a correlation. Radar chips a degree apart have 0.5, and a tracked sign's frames 0.8
_POSES_TRIED = 4


class _Pose(NamedTuple):
    degrees: float
    zoom: float = 1.0
    mirror: int = 1

    def of(self, picture: NDArray[np.float32], zoom: float = 1.0) -> NDArray[np.float32]:
        middle = (len(picture) - 1) / 2
        transform = cv2.getRotationMatrix2D((middle, middle), self.degrees, zoom * self.zoom)
        return np.asarray(cv2.warpAffine(picture[:, :: self.mirror], transform, picture.shape[:2]), np.float32)


_POSES = [
    *(_Pose(degrees, zoom, mirror) for degrees in (0, -6, 6, -12, 12) for zoom in (1.0, 1.15) for mirror in (1, -1)),
    *(_Pose(90), _Pose(180), _Pose(270), _Pose(180, mirror=-1)),
]
"""As augmenters turn, zoom and mirror a picture. The first leaves it as it is."""


class _Pair(NamedTuple):
    distance: float
    first: int
    second: int
    poses: list[int]  # the likeliest. Those past the end of _POSES are for the first picture, not the second


def grouped(data: Dataset) -> Dataset:
    """With the groups that show the same picture merged, within each class.

    Data that came with groups knows its objects best, so only its exact copies are added to them.
    """
    groups, has_groups = _Groups(data.groups), len(np.unique(data.groups)) < len(data)
    for label in np.unique(data.labels):
        rows = np.flatnonzero(data.labels == label)
        pictures = thumbnails.shrunk((data.frames[row] for row in rows), 2 * _SIDE_PX)
        for pair in sorted(pair for block in _blocks(pictures) for pair in _close_pairs(pictures, block)):
            first, second = rows[pair.first], rows[pair.second]
            if pair.distance < _SAME or (
                not has_groups
                and groups.could_merge(first, second, _MOST_OF_A_CLASS * len(rows))
                and _share_detail(data.frames[first], data.frames[second], pair.poses)
            ):
                groups.merge(first, second)
    return replace(data, groups=groups.numbers())


def _blocks(pictures: NDArray[np.float32]) -> Iterator[NDArray[np.intp]]:
    """Copies are neighbours by name or, if they are not, by brightness."""
    in_order = np.arange(len(pictures))
    count = -(-len(pictures) // _BLOCK_FRAMES)
    yield from np.array_split(in_order, count)
    if count > 1:
        yield from np.array_split(np.argsort(pictures.mean(axis=(1, 2, 3)), kind="stable"), count + 1)


def _close_pairs(pictures: NDArray[np.float32], block: NDArray[np.intp]) -> Iterator[_Pair]:
    views = _views(pictures[block])
    upright = views[0]
    # In few products: where a core is busy, each waits milliseconds for BLAS's threads.
    parts = np.array_split(views, -(-len(views) * len(block) ** 2 // _MOST_PRODUCTS))
    products = ((part.reshape(-1, upright.shape[1]) @ upright.T).reshape(-1, len(block), len(block)) for part in parts)
    likeness = reduce(np.maximum, (each.max(axis=0) for each in products))
    distances = 1 - np.maximum(likeness, likeness.T)
    np.fill_diagonal(distances, 2)
    ordered = np.sort(distances, axis=1)
    # Past the frame's own exact copies, however many there are.
    place = np.minimum((ordered < _SAME).sum(axis=1) + _NEIGHBOUR, 3 * (len(block) - 1) // 4)
    usual = ordered[np.arange(len(block)), place]
    limits = np.maximum(_SAME, _RATIO * np.minimum(usual[:, None], usual))
    is_close = (distances < limits) & (distances <= ordered[:, min(_NEIGHBOUR, len(block) - 1), None])
    nearest_few = ordered[:, int(_BURST_SHARE * len(block))]
    before = np.flatnonzero(np.diff(block) == 1)
    is_close[before, before + 1] |= distances[before, before + 1] <= np.maximum(
        nearest_few[before], nearest_few[before + 1]
    )
    for first, second in np.argwhere(is_close & (is_close.cumsum(axis=1, dtype=np.int16) <= _NEIGHBOUR)).tolist():
        distance, poses = float(distances[first, second]), []
        if distance >= _SAME:
            by_pose = np.concatenate([views[:, second] @ upright[first], views[1:, first] @ upright[second]])
            poses = np.argsort(-by_pose)[:_POSES_TRIED].tolist()
        yield _Pair(distance, block[first], block[second], poses)


def _share_detail(first: Pixels, second: Pixels, poses: list[int]) -> bool:
    """Whether they match at some shift, with all but their edges and grain taken away."""
    grey = thumbnails.shrunk((first, second), _DETAIL_PX).mean(axis=3)
    one, other = (each - cv2.GaussianBlur(each, (0, 0), _DETAIL_SIGMA_PX) for each in grey)
    middle = slice(_DETAIL_MARGIN_PX, -_DETAIL_MARGIN_PX)
    for index in poses:
        still, posed = (
            (one, _POSES[index].of(other)) if index < len(_POSES) else (other, _POSES[index - len(_POSES) + 1].of(one))
        )
        if cv2.matchTemplate(posed, still[middle, middle], cv2.TM_CCOEFF_NORMED).max() >= _LEAST_SHARED_DETAIL:
            return True
    return False


def _views(pictures: NDArray[np.float32]) -> thumbnails.Vectors:
    """[poses, pictures, values]"""
    planes = pictures.transpose(0, 3, 1, 2).reshape(-1, (2 * _SIDE_PX) ** 2)
    posed = (planes @ _pose_matrices()).reshape(len(planes), len(_POSES), -1).swapaxes(0, 1)
    views = posed.reshape(len(_POSES), len(pictures), -1)
    for view in views:
        view[:] = thumbnails.as_vectors(view)
    return np.ascontiguousarray(views)


@cache
def _pose_matrices() -> NDArray[np.float32]:
    return np.hstack([_pose_matrix(pose) for pose in _POSES])


def _pose_matrix(pose: _Pose) -> NDArray[np.float32]:
    """Takes a flattened picture to the middle of it, posed. Corners are left out, as turning fills them."""
    side = 2 * _SIDE_PX
    impulses = np.eye(side * side, dtype=np.float32).reshape(side, side, -1)
    fours = np.split(impulses, side * side // 4, axis=2)  # as channels, of which OpenCV warps four at once
    moved = np.concatenate([pose.of(each, _MIDDLE_ZOOM).transpose(2, 0, 1) for each in fours])
    return moved.reshape(-1, _SIDE_PX, 2, _SIDE_PX, 2).mean(axis=(2, 4)).reshape(side * side, -1)


class _Groups:
    """A union-find over the groups that the data came with."""

    def __init__(self, groups: NDArray[np.int64]) -> None:
        _, self._of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._sizes = sizes.tolist()
        self._parents = list(range(len(sizes)))

    def could_merge(self, first_row: int, second_row: int, most_frames: float) -> bool:
        first, second = self._root(self._of_row[first_row]), self._root(self._of_row[second_row])
        return first != second and self._sizes[first] + self._sizes[second] <= most_frames

    def merge(self, first_row: int, second_row: int) -> None:
        first, second = self._root(self._of_row[first_row]), self._root(self._of_row[second_row])
        if first != second:
            self._parents[max(first, second)] = min(first, second)
            self._sizes[min(first, second)] += self._sizes[max(first, second)]

    def numbers(self) -> NDArray[np.int64]:
        return np.array([self._root(group) for group in range(len(self._parents))], np.int64)[self._of_row]

    def _root(self, group: int) -> int:
        while self._parents[group] != group:
            self._parents[group] = self._parents[self._parents[group]]
            group = self._parents[group]
        return group
