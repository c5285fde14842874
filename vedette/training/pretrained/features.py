"""A trunk's features of many frames, kept under the bundle's weights so that no frame is measured twice."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from vedette.calibration.distance import Features
from vedette.calibration.fitted_frames import digests
from vedette.images import Pixels
from vedette.progress import progress
from vedette.storage import write_atomically
from vedette.training import weights
from vedette.training.augment import shrunk
from vedette.training.loop import as_pixels, autocast, best_device, side_by_side
from vedette.training.pretrained.trunk import Trunk

_BATCH = 16
_SAVE_INTERVAL_S = 30


def folder_of(bundle_folder: Path, trunk: Trunk) -> Path:
    return bundle_folder / weights.FOLDER_NAME / f"features-{trunk.fingerprint[:8]}"


class FeatureStore:
    def __init__(self, bundle_folder: Path, trunk: Trunk) -> None:
        self.trunk = trunk
        self._folder = folder_of(bundle_folder, trunk)
        self._rows: dict[int, Features] = {}
        for path in self._folder.glob("*.safetensors"):
            part = safetensors.numpy.load_file(path)
            self._rows.update(zip(part["digests"].tolist(), part["features"], strict=True))

    def of(self, frames: Pixels, layers: Sequence[int]) -> Features:
        """These of the trunk's taps, side by side."""
        keys = digests(frames)
        _, firsts = np.unique(keys, return_index=True)
        if missing := [row for row in np.sort(firsts).tolist() if keys[row] not in self._rows]:
            self._measure(frames, keys, missing)
        edges = np.cumsum([0, *self.trunk.tap_sizes])
        columns = np.concatenate([np.arange(edges[tap], edges[tap + 1]) for tap in layers])
        return np.array([self._rows[key][columns] for key in keys.tolist()], np.float32).reshape(-1, len(columns))

    def _measure(self, frames: Pixels, keys: NDArray[np.int64], rows: list[int]) -> None:
        device, saved_s = best_device(), time.monotonic()
        unsaved: list[int] = []
        batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]

        def of_batch(batch: list[int]) -> NDArray[np.float16]:
            pixels = shrunk(as_pixels(torch.from_numpy(frames[batch]).to(device)), self.trunk.size)
            with autocast(device):
                taps = self.trunk.taps(pixels)
            return torch.cat(taps, 1).half().cpu().numpy()

        self.trunk.to(device)
        description = f"measuring features at {self.trunk.size[1]}×{self.trunk.size[0]}"
        with progress(description, len(rows)) as advance, side_by_side(device, len(batches)) as pool:
            for batch, features in zip(batches, pool.map(of_batch, batches), strict=True):
                self._rows.update(zip(keys[batch].tolist(), features, strict=True))
                unsaved += keys[batch].tolist()
                if batch is batches[-1] or time.monotonic() > saved_s + _SAVE_INTERVAL_S:
                    self._save(unsaved)
                    unsaved, saved_s = [], time.monotonic()
                advance(len(batch))
        self.trunk.cpu()

    def _save(self, keys: list[int]) -> None:
        part = {"digests": np.array(keys), "features": np.array([self._rows[key] for key in keys])}
        write_atomically(self._folder / f"{keys[0] % 2**64:016x}.safetensors", safetensors.numpy.save(part))
