"""The symbols on signs, each drawn about the pen's origin."""

from vedette.data.signs.pen import RED, WHITE, Pen, arc
from vedette.data.signs.plates import Make

_SHAFT_WIDTH = 0.21


def arrowhead(pen: Pen, make: Make) -> None:
    """Points up, with its tip on the origin. A shaft should end 0.3 below the tip."""
    for half in (pen, pen.at(stretch_x=-1)):
        if make.before_1992:
            half.fill((0, -0.03), (0.33, 0.6), (0.22, 0.62), (0, 0.5))
        else:
            barb = 0.24 * pen.boldness
            half.fill((0, 0), (0.38, 0.41), (0.38, 0.46 + barb), (0, 0.06 + barb))


def straight_arrow(pen: Pen, make: Make) -> None:
    pen.stroke(_SHAFT_WIDTH, (0, 0.78), (0, -0.55))
    arrowhead(pen.at(y=-0.8), make)


def right_turn_arrow(pen: Pen, make: Make) -> None:
    pen.stroke(_SHAFT_WIDTH, (-0.38, 0.68), arc(0.02, 0.12, 0.4, 180, 270), (0.45, -0.28))
    arrowhead(pen.at(0.7, -0.28, scale=0.92, turn_deg=90), make)


def roundabout_arrows(pen: Pen, make: Make) -> None:
    for turn_deg in (0, 120, 240):
        third = pen.at(turn_deg=turn_deg + make.mounting_deg)
        third.stroke(0.115, arc(0, 0, 0.63, 265, 178))
        arrowhead(third.at(-0.61, 0.19, scale=0.55, turn_deg=178), make)


def two_way_arrows(pen: Pen, make: Make) -> None:
    for turn_deg in (0, 180):
        straight_arrow(pen.at(y=0.04, turn_deg=turn_deg).at(x=0.15, scale=0.38), make)


def car(pen: Pen, make: Make) -> None:
    """Seen end on; two units wide."""
    roof = 0.52 if make.before_1992 else 0.62
    pen.fill((-1, 0.5), (-1, -0.05), (-0.82, -0.2), (-roof, -0.8), (roof, -0.8), (0.82, -0.2), (1, -0.05), (1, 0.5))
    for half in (pen, pen.at(stretch_x=-1)):
        half.box(0.55, 0.5, 0.9, 0.82)
        half.ink(WHITE).fill((0, -0.65), (roof - 0.1, -0.65), (0.64, -0.24), (0, -0.24))
        half.ink(WHITE).disc(0.7, 0.13, 0.09)


def passing_cars(pen: Pen, make: Make) -> None:
    car(pen.ink(RED).at(x=-0.33, scale=0.275), make)
    car(pen.at(x=0.33, scale=0.275), make)


def exclamation_mark(pen: Pen) -> None:
    top, foot = 0.075 * pen.boldness, 0.042 * pen.boldness
    pen.fill(arc(0, -0.41, top, 180, 360), (foot, 0.11), (-foot, 0.11))
    pen.disc(0, 0.26, 0.075 * pen.boldness)


def priority_junction(pen: Pen) -> None:
    half_width = 0.14 * pen.boldness**0.5
    pen.fill((0, -0.43), (half_width, -0.24), (half_width, 0.35), (0, 0.27), (-half_width, 0.35), (-half_width, -0.24))
    pen.stroke(0.11, (-0.28, 0.01), (0.28, 0.01))


def saltire(pen: Pen) -> None:
    for turn_deg in (45, -45):
        pen.at(y=0.07, turn_deg=turn_deg).stroke(0.11, (0, -0.34), (0, 0.34))


def falling_rocks(pen: Pen) -> None:
    pen.fill((0.5, 0.35), (0.08, 0.35), (0.13, 0.12), (0.05, -0.08), (0.08, -0.42))
    for x, y, radius in ((-0.08, -0.2, 0.05), (-0.12, 0, 0.07), (-0.1, 0.22, 0.06), (-0.3, 0.27, 0.085)):
        pen.disc(x, y, radius)


def bicycle(pen: Pen) -> None:
    for x in (-0.6, 0.6):
        pen.stroke(0.09, arc(x, 0.22, 0.36))
    pen.stroke(0.09, (-0.6, 0.22), (-0.38, -0.5), (-0.15, -0.52))
    pen.stroke(0.09, (-0.43, -0.3), (0.3, -0.3), (0.6, 0.22), (0.08, 0.22), (-0.43, -0.3))
    pen.stroke(0.09, (0.08, 0.22), (0.34, -0.45), (0.18, -0.45), (0.5, -0.45))


def walker(pen: Pen) -> None:
    """Two units tall, striding left."""
    pen.disc(-0.08, -0.84, 0.17)
    pen.stroke(0.36, (-0.03, -0.62), (0.04, 0.12))
    pen.stroke(0.19, (-0.45, 1), (-0.26, 0.45), (0.02, 0), (0.2, 0.52), (0.5, 0.95))
    pen.stroke(0.13, (-0.5, -0.02), (-0.25, -0.25), (-0.03, -0.6), (0.34, -0.3), (0.4, 0.08))
