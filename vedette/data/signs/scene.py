"""A sign by the road: its pose, wear and light, its pole and its neighbours."""

import math
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from vedette.data.signs.backdrops import Radiance, backdrop
from vedette.data.signs.faces import MAKE_COUNT, face
from vedette.data.signs.pen import CANVAS_HALF_WIDTH

# Only trained-on signs, so that no part of an unknown one leaks into a training frame.
_NEIGHBOURS = ("general caution", "falling rocks", "speed limit 60", "no passing", "yield", "priority road", "footpath")
_ALPHA_TO_TRANSPARENCY = np.array([[0, 0, 0, -1 / 255, 1]] * 3)


def empty_scene(rng: Random, size_px: int) -> Radiance:
    """A backdrop that may be in deep shade or far brighter than the sign in front of it."""
    return backdrop(rng, size_px) * np.float32(rng.lognormvariate(-0.45, 0.65))


def sign_scene(rng: Random, name: str, size_px: int, sign_share: float) -> Radiance:
    """A square crop around the named sign, which spans about `sign_share` of it."""
    scene = empty_scene(rng, size_px)
    backlit = rng.random() < 0.06
    if backlit:
        scene *= rng.uniform(4, 12)
    radius_px = size_px * sign_share / 2
    pose = _pose(rng, size_px, radius_px)
    if rng.random() < 0.75:
        top = -3 if rng.random() < 0.35 else 0
        _paint_box(scene, pose, (-0.1, top, 0.1, 3), rng.uniform(40, 190))
    if rng.random() < 0.15:
        _add_text_plate(rng, scene, pose)
    for side in (-1, 1):
        if rng.random() < 0.12:
            along_pole = np.array([[1.15, 0, 0], [0, 1.15, side * rng.uniform(2.1, 2.3)], [0, 0, 1]])
            _add_sign(rng, scene, rng.choice(_NEIGHBOURS), pose @ along_pole, 1.15 * radius_px)
    _add_sign(rng, scene, name, pose, radius_px)
    if rng.random() < 0.13:
        _add_stickers(rng, scene, pose)
    if rng.random() < 0.04:  # a branch or post in front
        ends = [(rng.randrange(size_px), y) for y in (0, size_px)]
        cv2.line(scene, ends[0], ends[1], (rng.uniform(20, 120),) * 3, max(1, size_px // 24))
    if rng.random() < 0.45:
        scene *= _uneven_light(rng, size_px)
    if backlit:  # the camera exposes for the sky, leaving the sign in the dark
        scene *= 0.35
    return scene


def _pose(rng: Random, size_px: int, radius_px: float) -> NDArray[np.float64]:
    """The homography from face units to pixels."""
    roll, shear = rng.gauss(0, 0.055 if rng.random() < 0.85 else 0.13), rng.gauss(0, 0.035)
    width_px, height_px = radius_px * rng.gauss(0.99, 0.04), radius_px * rng.gauss(1, 0.035)
    if rng.random() < 0.1:  # seen from the side
        width_px *= rng.uniform(0.72, 0.95)
    x_px, y_px = ((size_px - 1) / 2 + size_px * rng.gauss(0.008, 0.022) for _ in range(2))
    cos, sin = math.cos(roll), math.sin(roll)
    placed = np.array([[width_px * cos, -width_px * sin, x_px], [height_px * (sin + shear), height_px * cos, y_px]])
    depth = np.array([rng.gauss(0, 0.025), rng.gauss(0, 0.02), 1])
    placed[:, :2] += placed[:, 2:] * depth[:2]  # foreshorten about the sign's centre, not the frame's corner
    return np.array([placed[0], placed[1], depth])


def _add_sign(rng: Random, scene: Radiance, name: str, pose: NDArray[np.float64], radius_px: float) -> None:
    image = face(name, rng.randrange(MAKE_COUNT), 2.6 * CANVAS_HALF_WIDTH * radius_px)
    step = 2 * CANVAS_HALF_WIDTH / len(image)
    corner = step / 2 - CANVAS_HALF_WIDTH
    to_face_units = np.array([[step, 0, corner], [0, step, corner], [0, 0, 1]])
    warped = cv2.warpPerspective(image, pose @ to_face_units, scene.shape[:2]).astype(np.float32)
    scene *= cv2.transform(warped, _ALPHA_TO_TRANSPARENCY)
    scene += cv2.transform(warped, _weathering(rng))


def _weathering(rng: Random) -> NDArray[np.float64]:
    """Maps premultiplied RGBA to RGB. Inks shift and fade while white stays white."""
    fade = rng.uniform(0.2, 0.6) if rng.random() < 0.15 else rng.uniform(-0.15, 0.15)
    yellowing = rng.uniform(0.1, 0.45) if rng.random() < 0.07 else rng.gauss(0, 0.04)
    dimming, cyan = rng.uniform(0, 0.35), rng.gauss(0.03, 0.08)
    inks = np.array([[1 - dimming, dimming, 0], [yellowing, 1 - yellowing - cyan, cyan], [0, 0, 1]])
    faded = (1 - fade) * inks + fade / 3
    dirt = 0.2 * rng.random() ** 4
    return np.column_stack([(1 - dirt) * faded, [0.7 * dirt] * 3])


def _paint_box(scene: Radiance, pose: NDArray[np.float64], box: tuple[float, float, float, float], grey: float) -> None:
    left, top, right, bottom = box
    corners = np.array([[[left, top], [right, top], [right, bottom], [left, bottom]]], np.float64)
    corners_px = cv2.perspectiveTransform(corners, pose)[0]
    cv2.fillConvexPoly(scene, (16 * corners_px).astype(np.int32), (grey, grey, grey), shift=4)


def _add_text_plate(rng: Random, scene: Radiance, pose: NDArray[np.float64]) -> None:
    half_width, top = rng.uniform(0.7, 1.1), rng.uniform(1.02, 1.15)
    _paint_box(scene, pose, (-half_width, top, half_width, 2), rng.uniform(190, 250))
    for left in (-0.6, -0.15, 0.3):
        _paint_box(scene, pose, (left, top + 0.22, left + rng.uniform(0.1, 0.4), top + 0.45), 70)


def _add_stickers(rng: Random, scene: Radiance, pose: NDArray[np.float64]) -> None:
    for _ in range(rng.randint(1, 3)):
        x, y = rng.uniform(-0.6, 0.45), rng.uniform(-0.5, 0.7)
        box = (x, y, x + rng.uniform(0.04, 0.35), y + rng.uniform(0.04, 0.22))
        _paint_box(scene, pose, box, rng.choice((50, 150, 230, 230)))


def _uneven_light(rng: Random, size_px: int) -> Radiance:
    """A gain for each pixel: a gentle gradient, dappled shade, or the edge of a shadow."""
    cells = rng.choice((2, 2, 3, 5))
    levels = np.array([[rng.gauss(0, 1) for _ in range(cells)] for _ in range(cells)], np.float32)
    field = np.asarray(cv2.resize(levels, (size_px, size_px), interpolation=cv2.INTER_CUBIC), np.float32)
    if rng.random() < 0.25:
        field = np.tanh(6 * field) * np.float32(1.6)
    gain = np.exp(rng.uniform(0.08, 0.3) * field)
    return np.asarray(cv2.merge([gain] * 3), np.float32)
