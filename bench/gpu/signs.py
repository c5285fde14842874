"""Rendered signs, for a GPU machine that has no data: `python -m bench.gpu.signs FOLDER`.

It writes train.npz, known.npz and mixed.npz. A quarter of the mixed frames are other signs and empty roadsides.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from vedette.data import signs

_PER_CLASS_AND_SEED = 50
_TRAINING_SEEDS, _TEST_SEEDS = range(12), range(100, 104)


def main(folder: Path) -> None:
    def save(name: str, *parts: tuple[np.ndarray, np.ndarray]) -> None:
        images, labels = map(np.concatenate, zip(*parts, strict=True))
        np.savez(folder / name, images=images, labels=labels, classes=[*signs.KNOWN, "unknown"][: labels.max() + 1])

    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        rendered = partial(pool.map, partial(signs.render, signs.KNOWN, _PER_CLASS_AND_SEED))
        training, known = rendered(_TRAINING_SEEDS), list(rendered(_TEST_SEEDS))
        save("train", *training)
    save("known", *known)
    unknown = np.concatenate([signs.render(signs.UNKNOWN, 100, seed=100)[0], signs.render_backgrounds(400, seed=100)])
    save("mixed", *known[:3], (unknown, np.full(len(unknown), len(signs.KNOWN))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
