"""`vedette sort`: pictures into folders of similar ones, so that naming a folder makes a class."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import AgglomerativeClustering

from vedette.calibration.distance import Features, unit_length
from vedette.data import datasets
from vedette.errors import InputError
from vedette.export.models import hub
from vedette.images import FrameFormat
from vedette.training.pretrained.features import FeatureStore
from vedette.training.pretrained.trunk import LAYERS, trunks

OTHERS = "others"
_FEWEST_IN_A_GROUP = 5
_MOST_CLUSTERED = 4000  # which takes memory by the square; the rest join their nearest
# In cosine distance. Chosen on training classes of flowers, steel defects and waste, whose scales differ threefold.
_REACH_PER_NEIGHBOUR_GAP, _REACH_LIMITS = 1.9, (0.25, 0.6)


def sort(source: Path, out: Path, backbone: str) -> dict[str, int]:
    """Copies each readable picture to one folder. Returns the folders' names and sizes, the largest group first."""
    if not source.is_dir():
        raise InputError(f"{source} is no folder; expected one of pictures, such as `serve --save-rejected` fills")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose another --out")
    trunk = next(trunks(hub.fetch(backbone), None))
    pictures = datasets.load(source, FrameFormat(*trunk.size, "rgb", "fast"))
    pictures = pictures.take(np.array([Path(pictures.name(row)).is_file() for row in range(len(pictures))]))  # page 0
    with tempfile.TemporaryDirectory() as scratch:
        groups = groups_of(FeatureStore(Path(scratch), trunk).of(pictures.frames, LAYERS["last"]))
    sizes: dict[str, int] = {}
    for row in np.argsort(np.where(groups < 0, len(groups), groups), kind="stable"):
        folder, path = OTHERS if groups[row] < 0 else f"group-{groups[row] + 1:02}", Path(pictures.name(row))
        target = out / folder / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
        sizes[folder] = sizes.get(folder, 0) + 1
    return sizes


def groups_of(features: Features) -> NDArray[np.int64]:
    """Numbered by size, with -1 for a picture that few resemble. By average linkage, out to about twice the usual
    distance to a fifth neighbour."""
    if len(features) <= _FEWEST_IN_A_GROUP:
        return np.full(len(features), -1)
    points = unit_length(features)
    sample = points[:: -(-len(points) // _MOST_CLUSTERED)]
    gaps = np.maximum(1 - sample @ sample.T, 0)
    usual = np.median(np.partition(gaps, _FEWEST_IN_A_GROUP)[:, _FEWEST_IN_A_GROUP])
    reach = float(np.clip(_REACH_PER_NEIGHBOUR_GAP * usual, *_REACH_LIMITS))
    of_sample = AgglomerativeClustering(None, metric="precomputed", linkage="average", distance_threshold=reach)
    labels = of_sample.fit_predict(gaps)
    clusters = []
    for part in np.array_split(points, 1 + len(points) // _MOST_CLUSTERED):
        likeness = part @ sample.T
        clusters.append(np.where(1 - likeness.max(axis=1) <= reach, labels[likeness.argmax(axis=1)], -1))
    found, places, counts = np.unique(np.concatenate(clusters), return_inverse=True, return_counts=True)
    counts[found < 0] = 0
    ranks = np.argsort(-counts, kind="stable").argsort()
    return np.where(counts >= _FEWEST_IN_A_GROUP, ranks, -1)[places]
