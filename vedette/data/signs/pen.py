"""Drawing primitives, in face units: x runs right and y down, from -1 to 1 across the sign."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Colour = tuple[int, int, int]
Points = NDArray[np.float64]

# Traffic colours as a camera sees them in daylight, which is duller than their RAL swatches.
WHITE: Colour = (240, 240, 240)
BLACK: Colour = (18, 18, 20)
GREY: Colour = (85, 85, 88)
RED: Colour = (200, 36, 34)
BLUE: Colour = (26, 72, 175)
YELLOW: Colour = (240, 165, 30)
GREEN: Colour = (20, 115, 75)

CANVAS_PX = 256
CANVAS_HALF_WIDTH = 1.125  # in face units; the spare rim keeps edges soft when a face is warped
_SUBPIXEL_BITS = 4


def arc(x: float, y: float, radius: float, start_deg: float = 0, end_deg: float = 360) -> Points:
    """Points on a circle. Angles run clockwise from three o'clock."""
    angles = np.radians(np.linspace(start_deg, end_deg, 3 + int(abs(end_deg - start_deg) / 10)))
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])


def path(*parts: ArrayLike) -> Points:
    """Join single points and runs of points."""
    return np.vstack([np.asarray(part, dtype=np.float64) for part in parts])


def regular_polygon(sides: int, inradius: float, first_corner_deg: float, corner_radius: float = 0.0) -> Points:
    """A regular polygon about the origin, with rounded corners."""
    half_turn_deg = 180 / sides
    reach = (inradius - corner_radius) / np.cos(np.radians(half_turn_deg))
    corners = []
    for angle_deg in first_corner_deg + 2 * half_turn_deg * np.arange(sides):
        x, y = reach * np.cos(np.radians(angle_deg)), reach * np.sin(np.radians(angle_deg))
        corners.append(arc(x, y, corner_radius, angle_deg - half_turn_deg, angle_deg + half_turn_deg))
    return path(*corners)


@dataclass(frozen=True)
class Pen:
    """Draws on an RGBA canvas. Derived pens share the canvas and differ in colour or coordinates."""

    canvas: NDArray[np.uint8]
    to_pixels: NDArray[np.float64]
    colour: Colour = BLACK
    boldness: float = 1.0

    @classmethod
    def on_blank_canvas(cls, boldness: float = 1.0) -> Pen:
        px_per_unit, centre_px = CANVAS_PX / 2 / CANVAS_HALF_WIDTH, (CANVAS_PX - 1) / 2
        to_pixels = np.array([[px_per_unit, 0, centre_px], [0, px_per_unit, centre_px], [0, 0, 1]])
        return cls(np.zeros((CANVAS_PX, CANVAS_PX, 4), np.uint8), to_pixels, boldness=boldness)

    def ink(self, colour: Colour) -> Pen:
        return replace(self, colour=colour)

    def at(self, x: float = 0, y: float = 0, scale: float = 1, turn_deg: float = 0, stretch_x: float = 1) -> Pen:
        """A pen whose origin is at (x, y), turned clockwise. A `stretch_x` of -1 mirrors."""
        cos, sin = scale * np.cos(np.radians(turn_deg)), scale * np.sin(np.radians(turn_deg))
        local = np.array([[cos * stretch_x, -sin, x], [sin * stretch_x, cos, y], [0, 0, 1]])
        return replace(self, to_pixels=self.to_pixels @ local)

    def fill(self, *outline: ArrayLike) -> None:
        cv2.fillPoly(self.canvas, [self._fixed_point(path(*outline))], (*self.colour, 255), shift=_SUBPIXEL_BITS)

    def disc(self, x: float, y: float, radius: float) -> None:
        self.fill(arc(x, y, radius))

    def box(self, left: float, top: float, right: float, bottom: float) -> None:
        self.fill((left, top), (right, top), (right, bottom), (left, bottom))

    def stroke(self, width: float, *centre_line: ArrayLike) -> None:
        """A line with square ends and bevelled joins, as on signs; OpenCV's own lines have round ends."""
        points = path(*centre_line)
        points = points[np.r_[True, np.abs(np.diff(points, axis=0)).sum(axis=1) > 1e-6]]
        steps = np.diff(points, axis=0)
        normals = steps[:, ::-1] * (1, -1) / np.linalg.norm(steps, axis=1, keepdims=True)
        offsets = np.repeat(normals, 2, axis=0) * width * self.boldness / 2
        ends = np.repeat(points, 2, axis=0)[1:-1]
        left, right = self._fixed_point(ends + offsets), self._fixed_point(ends - offsets)
        for quad in np.stack([left[:-1], left[1:], right[1:], right[:-1]], axis=1):
            cv2.fillPoly(self.canvas, [quad], (*self.colour, 255), shift=_SUBPIXEL_BITS)

    def _fixed_point(self, points: Points) -> NDArray[np.int32]:
        pixels = points @ self.to_pixels[:2, :2].T + self.to_pixels[:2, 2]
        return np.rint(pixels * (1 << _SUBPIXEL_BITS)).astype(np.int32)
