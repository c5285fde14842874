"""`train --ray`: workers train the members and the probes, and this machine saves each as it comes back."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
import torch

from vedette.cluster import workers
from vedette.cores import thread_count
from vedette.storage import cache_folder, write_atomically
from vedette.training.material import Material
from vedette.training.recipe import Recipe
from vedette.training.trainer import Trainer

log = logging.getLogger(__name__)


def train_members(address: str, trainer: Trainer) -> None:
    if not (names := [name for name in trainer.unfinished if name in trainer.members_and_probes]):
        return
    with workers.connect(address, trainer.device.type == "cuda", len(names)) as pool:
        log.info("training %d networks on %d Ray workers", len(names), min(pool.count, len(names)))
        material = ray.put(trainer.material)
        under_way = {pool.start(_train, trainer.recipe, material, name): name for name in names}
        while under_way:
            (done,), _ = ray.wait(list(under_way))
            name = under_way.pop(done)
            write_atomically(trainer.checkpoints[name].path, ray.get(done))
            log.info("%s is trained; %d to go", name, len(under_way))


def _train(recipe: Recipe, material: Material, name: str) -> bytes:
    torch.set_num_threads(thread_count())
    with TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        return Trainer(Path(folder), recipe, material).fit_alone(name).read_bytes()
