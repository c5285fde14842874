"""German traffic signs drawn from geometry and framed like GTSRB's crops. Needs only NumPy and OpenCV."""

from vedette.data.signs.catalogue import CONFUSERS, KNOWN, UNKNOWN
from vedette.data.signs.frames import render, render_backgrounds

__all__ = ["CONFUSERS", "KNOWN", "UNKNOWN", "render", "render_backgrounds"]
