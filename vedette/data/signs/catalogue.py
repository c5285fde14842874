"""Every sign that can be rendered. Those that GTSRB has carry its class names."""

from collections.abc import Callable
from functools import partial

from vedette.data.signs import pictograms, plates
from vedette.data.signs.lettering import write
from vedette.data.signs.pen import BLACK, BLUE, GREEN, RED, WHITE, YELLOW, Pen
from vedette.data.signs.plates import Make

Drawing = Callable[[Pen, Make], object]


def _speed_limit(km_per_h: int, pen: Pen, make: Make) -> None:
    height, narrowing = (0.81, 1.0) if km_per_h < 100 else (0.79, 0.68)
    write(plates.red_ring(pen, make), str(km_per_h), height, narrowing * make.narrowing)


def _blue_arrow(turn_deg: float, pen: Pen, make: Make) -> None:
    pictograms.straight_arrow(plates.blue_disc(pen, make).at(turn_deg=turn_deg), make)


def _turn_ahead(side: int, pen: Pen, make: Make) -> None:
    pictograms.right_turn_arrow(plates.blue_disc(pen, make).at(stretch_x=side), make)


def _steep_descent(pen: Pen, make: Make) -> None:
    pen = plates.triangle(pen, make)
    pen.fill((-0.52, 0.35), (-0.33, 0), (0.52, 0.35))
    write(pen.at(0.04, -0.07, turn_deg=22), "10", 0.27)


def _footpath(pen: Pen, make: Make) -> None:
    pen = plates.blue_disc(pen, make)
    pictograms.walker(pen.at(-0.2, 0, scale=0.7))
    pictograms.walker(pen.at(0.35, 0.27, scale=0.42))


def _no_stopping(pen: Pen, make: Make) -> None:
    pen = plates.red_disc(pen, make)
    pen.ink(BLUE).disc(0, 0, 0.73)
    for turn_deg in (45, -45):
        pen.ink(RED).at(turn_deg=turn_deg).stroke(0.19, (0, -0.8), (0, 0.8))


def _one_way_street(pen: Pen, make: Make) -> None:
    plates.square(pen.at(scale=0.38, stretch_x=1 / 0.38), make)
    pen = pen.ink(WHITE)
    pen.box(-0.5, -0.14, 0.85, 0.14)
    pen.fill((-0.9, 0), (-0.48, -0.3), (-0.48, 0.3))
    pen.ink(BLACK).stroke(0.06, (-0.45, 0), (0.78, 0))  # the word "Einbahnstraße", as it looks from a distance


def _dead_end(pen: Pen, make: Make) -> None:
    pen = plates.square(pen, make)
    pen.box(-0.17, -0.4, 0.17, 0.8)
    pen.box(-0.55, -0.72, 0.55, -0.3)
    pen.ink(RED).box(-0.5, -0.67, 0.5, -0.35)


def _bus_stop(pen: Pen, make: Make) -> None:
    pen.ink(YELLOW).disc(0, 0, 1)
    pen.ink(GREEN).disc(0, 0, 0.95)
    pen.ink(YELLOW).disc(0, 0, 0.95 - 0.17 * make.border)
    write(pen.ink(GREEN), "H", 1.1, 1.15)


def _pedestrian_crossing(pen: Pen, make: Make) -> None:
    pen = plates.square(pen, make)
    pen.fill((0, -0.8), (0.85, 0.72), (-0.85, 0.72))
    for x in (-0.5, -0.25, 0, 0.25, 0.5):
        pen.ink(BLACK).stroke(0.12, (0.85 * x, 0.42), (1.1 * x, 0.66))
    pictograms.walker(pen.ink(BLACK).at(y=0.08, scale=0.45))


_KNOWN: dict[str, Drawing] = {
    **{f"speed limit {limit}": partial(_speed_limit, limit) for limit in (30, 50, 60, 70, 80, 100, 120)},
    "no passing": lambda pen, make: pictograms.passing_cars(plates.red_ring(pen, make), make),
    "right of way at next intersection": lambda pen, make: pictograms.priority_junction(plates.triangle(pen, make)),
    "priority road": plates.diamond,
    "yield": lambda pen, make: plates.triangle(pen.at(turn_deg=180), make),
    "stop": lambda pen, make: write(plates.octagon(pen, make), "STOP", 0.72, 0.76),
    "no vehicles": plates.red_ring,
    "no entry": lambda pen, make: plates.red_disc(pen, make).stroke(0.33, (-0.83, 0), (0.83, 0)),
    "general caution": lambda pen, make: pictograms.exclamation_mark(plates.triangle(pen, make)),
    "turn right ahead": partial(_turn_ahead, 1),
    "turn left ahead": partial(_turn_ahead, -1),
    "ahead only": partial(_blue_arrow, 0),
    "keep right": partial(_blue_arrow, 135),
    "roundabout": lambda pen, make: pictograms.roundabout_arrows(plates.blue_disc(pen, make), make),
}

# Look-alikes from each family, so that a plate's shape and colour alone never earn a label. GTSRB has none of them.
_CONFUSERS: dict[str, Drawing] = {
    "speed limit 40": partial(_speed_limit, 40),
    "weight limit": lambda pen, make: write(plates.red_ring(pen, make), "7,5t", 0.62, 0.9),
    "no bicycles": lambda pen, make: pictograms.bicycle(plates.red_ring(pen, make).at(scale=0.6)),
    "no motor vehicles": lambda pen, make: pictograms.car(plates.red_ring(pen, make).at(scale=0.48), make),
    "crossroads": lambda pen, make: pictograms.saltire(plates.triangle(pen, make)),
    "two-way traffic": lambda pen, make: pictograms.two_way_arrows(plates.triangle(pen, make), make),
    "steep descent": _steep_descent,
    "falling rocks": lambda pen, make: pictograms.falling_rocks(plates.triangle(pen, make)),
    "cycle path": lambda pen, make: pictograms.bicycle(plates.blue_disc(pen, make).at(scale=0.78)),
    "footpath": _footpath,
    "turn left here": partial(_blue_arrow, -90),
    "end of speed limit 60": lambda pen, make: write(plates.struck_disc(pen, make), "60", 0.85, make.narrowing),
}

# Never trained on: the strangers in the demo's stream.
_UNKNOWN: dict[str, Drawing] = {
    "parking": lambda pen, make: write(plates.square(pen, make).at(x=0.04), "P", 1.4, 1.25),
    "no stopping": _no_stopping,
    "one-way street": _one_way_street,
    "dead end": _dead_end,
    "bus stop": _bus_stop,
    "pedestrian crossing": _pedestrian_crossing,
}

KNOWN: tuple[str, ...] = tuple(_KNOWN)
CONFUSERS: tuple[str, ...] = tuple(_CONFUSERS)
UNKNOWN: tuple[str, ...] = tuple(_UNKNOWN)
DRAWINGS: dict[str, Drawing] = {**_KNOWN, **_CONFUSERS, **_UNKNOWN}
