"""Finished networks, kept in the bundle as safetensors so that a killed training picks up where it stopped."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
from torch import nn

from vedette.errors import InputError
from vedette.storage import write_atomically
from vedette.training.loop import Network

FOLDER_NAME = "weights"


def fingerprint(*inputs: Any) -> str:
    """Stands for the data and settings that a network is trained from."""
    checksum = hashlib.sha256()
    for each in inputs:
        checksum.update(np.ascontiguousarray(each).data if isinstance(each, np.ndarray) else msgspec.json.encode(each))
    return checksum.hexdigest()


def claim(bundle_folder: Path, mark: str) -> None:
    """For training that keeps no weights of its own. Raises InputError if the folder holds another's."""
    Checkpoint(bundle_folder, "member-00", mark).is_finished()
    Checkpoint(bundle_folder, "backbone", mark).load_or_fit(nn.Identity, nn.Identity)


@dataclass(frozen=True)
class Checkpoint:
    bundle_folder: Path
    name: str
    fingerprint: str

    @property
    def path(self) -> Path:
        return self.bundle_folder / FOLDER_NAME / f"{self.name}.safetensors"

    def is_finished(self) -> bool:
        """Raises InputError rather than let other training be overwritten."""
        if not self.path.exists():
            return False
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                same = (file.metadata() or {}).get("fingerprint") == self.fingerprint
        except safetensors.SafetensorError as error:
            raise InputError(f"{self.path} is damaged ({error}); delete it to train that network again") from error
        if not same:
            raise InputError(
                f"{self.path} was trained on other data, with other settings or by an earlier release;"
                f" choose another --out, or delete {self.path.parent}"
            )
        return True

    def load_or_fit(self, create: Callable[[], Network], fit: Callable[[], Network]) -> Network:
        """The network, frozen. A new one is read back too, so that a resumed run is the same as a whole one."""
        if not self.is_finished():
            tensors = {name: tensor.cpu().contiguous() for name, tensor in fit().state_dict().items()}
            write_atomically(self.path, safetensors.torch.save(tensors, {"fingerprint": self.fingerprint}))
        network = create()
        network.load_state_dict(safetensors.torch.load_file(self.path))
        return network.eval().requires_grad_(False)
