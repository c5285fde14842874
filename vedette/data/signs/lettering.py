"""Digits and a few letters after DIN 1451, the typeface of German signs, as strokes of even width."""

from vedette.data.signs.pen import Pen, Points, arc, path

_STROKE_WIDTH = 0.155
_LETTER_GAP = 0.32  # between centre lines
_OVAL = path(arc(0.24, 0.24, 0.24, 180, 360), arc(0.24, 0.76, 0.24, 0, 180), (0, 0.24))

# Each glyph is its width and its centre lines, which run from y = 0 at the top to y = 1 on the baseline.
_GLYPHS: dict[str, tuple[float, list[Points]]] = {
    "0": (0.48, [_OVAL]),
    "1": (0.24, [path((0, 0.18), (0.24, 0)), path((0.24, -0.07), (0.24, 1.07))]),
    "2": (0.48, [path(arc(0.24, 0.23, 0.23, 185, 395), (0.01, 0.98)), path((-0.06, 1), (0.55, 1))]),
    "3": (0.48, [arc(0.23, 0.235, 0.235, 195, 460), arc(0.23, 0.735, 0.265, 260, 525)]),
    "4": (0.54, [path((0.33, -0.06), (0, 0.8), (0.62, 0.8)), path((0.42, 0.45), (0.42, 1.07))]),
    "5": (
        0.48,
        [path((0.5, 0), (0.03, 0), (0.03, 0.5), arc(0.25, 0.61, 0.23, 225, 360), arc(0.24, 0.76, 0.24, 0, 170))],
    ),
    "6": (0.5, [path((0.36, -0.06), (0.03, 0.6)), arc(0, 0.72, 0.28) * (0.9, 1) + path((0.25, 0))]),
    "7": (0.48, [path((0, 0.2), (0, 0), (0.5, 0), (0.13, 1.06))]),
    "8": (0.52, [arc(0.26, 0.235, 0.235), arc(0.26, 0.735, 0.265)]),
    ",": (0.02, [path((0.03, 0.9), (-0.02, 1.22))]),
    "t": (0.2, [path((0.06, 0.2), arc(0.2, 0.86, 0.14, 180, 90)), path((-0.08, 0.42), (0.26, 0.42))]),
    "H": (0.55, [path((0, -0.07), (0, 1.07)), path((0.55, -0.07), (0.55, 1.07)), path((0, 0.5), (0.55, 0.5))]),
    "O": (0.48, [_OVAL]),
    "P": (0.48, [path((0, 1.07), (0, 0), arc(0.22, 0.28, 0.28, 270, 450), (0, 0.56))]),
    "S": (0.48, [path(arc(0.24, 0.24, 0.24, 335, 115), arc(0.24, 0.75, 0.25, 295, 520))]),
    "T": (0.42, [path((-0.1, 0), (0.52, 0)), path((0.21, 0), (0.21, 1.07))]),
}


def write(pen: Pen, text: str, height: float, narrowing: float = 1.0) -> None:
    """Write `text` centred on the pen's origin. A `narrowing` below 1 condenses the glyphs only."""
    pen = pen.at(scale=height / (1 + _STROKE_WIDTH))
    x = -(sum(_GLYPHS[letter][0] * narrowing + _LETTER_GAP for letter in text) - _LETTER_GAP) / 2
    for letter in text:
        width, centre_lines = _GLYPHS[letter]
        for line in centre_lines:
            pen.stroke(_STROKE_WIDTH, line * (narrowing, 1) + path((x, -0.5)))
        x += width * narrowing + _LETTER_GAP
