"""The blank plate of each family of signs. Each function returns a pen set up for that family's pictogram."""

from dataclasses import dataclass

from vedette.data.signs.pen import BLACK, BLUE, GREY, RED, WHITE, YELLOW, Colour, Pen, arc, regular_polygon


@dataclass(frozen=True)
class Make:
    """How one physical sign departs from the standard drawing, as signs of different ages and makers do."""

    boldness: float = 1.0
    border: float = 1.0
    symbol_scale: float = 1.0
    narrowing: float = 1.0
    mounting_deg: float = 0.0  # the roundabout has no obvious top, so it gets hung any way up
    before_1992: bool = False  # the older signs have heart-shaped arrowheads and rounder cars


def red_ring(pen: Pen, make: Make) -> Pen:
    pen.ink(WHITE).disc(0, 0, 1)
    pen.ink(RED).disc(0, 0, 0.96)
    pen.ink(WHITE).disc(0, 0, 0.96 - 0.25 * make.border)
    return pen.at(scale=make.symbol_scale)


def _solid_disc(pen: Pen, make: Make, colour: Colour) -> Pen:
    pen.ink(WHITE).disc(0, 0, 1)
    pen.ink(colour).disc(0, 0, 1 - 0.04 * make.border)
    return pen.ink(WHITE).at(scale=make.symbol_scale)


def blue_disc(pen: Pen, make: Make) -> Pen:
    return _solid_disc(pen, make, BLUE)


def struck_disc(pen: Pen, make: Make) -> Pen:
    pen.ink(WHITE).disc(0, 0, 1)
    pen.stroke(0.025, arc(0, 0, 0.95))
    for offset in (-0.16, -0.08, 0, 0.08, 0.16):
        pen.at(turn_deg=45).stroke(0.04, (offset, -0.94), (offset, 0.94))
    return pen.ink(GREY).at(scale=make.symbol_scale)


def triangle(pen: Pen, make: Make) -> Pen:
    """Apex up, stretched to fill the square as in a resized crop. The returned pen's origin is the centroid."""
    pen = pen.at(y=0.29, scale=1.12, stretch_x=0.89)
    pen.ink(WHITE).fill(regular_polygon(3, 0.63, -90, 0.11))
    pen.ink(RED).fill(regular_polygon(3, 0.6, -90, 0.08))
    pen.ink(WHITE).fill(regular_polygon(3, 0.6 - 0.18 * make.border, -90))
    return pen.at(scale=make.symbol_scale)


def red_disc(pen: Pen, make: Make) -> Pen:
    return _solid_disc(pen, make, RED)


def octagon(pen: Pen, make: Make) -> Pen:
    pen.ink(WHITE).fill(regular_polygon(8, 1, 22.5))
    pen.ink(RED).fill(regular_polygon(8, 1 - 0.075 * make.border, 22.5))
    return pen.ink(WHITE).at(scale=make.symbol_scale)


def diamond(pen: Pen, make: Make) -> Pen:
    core_inradius = 0.73 - 0.31 * make.border**0.5
    pen.ink(WHITE).fill(regular_polygon(4, 0.73, 0, 0.08))
    pen.ink(BLACK).fill(regular_polygon(4, 0.71, 0, 0.06))
    pen.ink(WHITE).fill(regular_polygon(4, 0.685, 0, 0.04))
    pen.ink(BLACK).fill(regular_polygon(4, core_inradius + 0.012, 0))
    pen.ink(YELLOW).fill(regular_polygon(4, core_inradius, 0))
    return pen


def square(pen: Pen, make: Make, colour: Colour = BLUE) -> Pen:
    pen.ink(WHITE).fill(regular_polygon(4, 1, 45, 0.13))
    pen.ink(colour).fill(regular_polygon(4, 1 - 0.05 * make.border, 45, 0.09))
    return pen.ink(WHITE).at(scale=make.symbol_scale)
