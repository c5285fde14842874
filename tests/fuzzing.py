"""Damage to sound input. Starting from that reaches checks that random input never would."""

import copy

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 3, 17, 65_536, 2**31, 2**63, 10**30, 0.5, -0.5, 1e308, 1e-320),
    *("", "x", "\0", "é" * 300, "\ud800", "../x", [], [0], [[]], [1, 2], [2**40] * 3, [0.5] * 4, {}, {"x": 1}),
]


def damaged_bytes(content, rng):
    damaged = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        start = rng.randrange(1 + min(len(damaged), rng.choice([40, 200, len(damaged)])))  # headers come first
        end = start + rng.choice([0, 1, 1, 2, 4, 4, 50, len(damaged)])
        filling = rng.choice([b"\0", b"\xff", rng.randbytes(1)]) * min(end - start, 50)
        damaged[start:end] = rng.choice([filling, filling, b"", rng.randbytes(3), 2 * damaged[start:end]])
    return bytes(damaged)


def damaged_json(value, rng):
    """With one part removed, repeated, or replaced by an odd value or by another part."""
    damaged = copy.deepcopy(value)
    places = list(_places(damaged))
    parent, key = rng.choice(places)
    other_parent, other_key = rng.choice(places)
    change = rng.randrange(6)
    if change == 0:
        del parent[key]
    elif change == 1 and isinstance(parent, list):
        parent.append(parent[key])
    else:
        parent[key] = copy.deepcopy(other_parent[other_key] if change == 2 else rng.choice(ODD_VALUES))
    return damaged


def _places(value):
    """Only the ends of a list, or long lists of numbers would take nearly every turn."""
    for key in value if isinstance(value, dict) else sorted({0, len(value) - 1}):
        yield value, key
        if value[key] and isinstance(value[key], dict | list):
            yield from _places(value[key])
