import os
import subprocess
import sys

import torch

from vedette.training.networks import Member

NARROW_TRAINING = """
import torch
from vedette.training.networks import Autoencoder, Gate, Member
torch.set_num_threads(1)
pixels = (255 * torch.rand(48, 32, 32, 3)).permute(0, 3, 1, 2)
for width in (1, 2, 4, 7):
    for network in Member(3, 4, width, "half"), Autoencoder((32, 32, 3), width, 8), Gate((32, 32, 3), width):
        network.to(memory_format=torch.channels_last)
        for _ in range(4):
            sum(output.sum() for output in network(pixels)).backward()
"""


def test_narrow_networks_train_on_one_avx2_thread():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "MALLOC_PERTURB_": "85"}
    assert subprocess.run([sys.executable, "-c", NARROW_TRAINING], env=environment).returncode == 0


def test_a_projection_gives_the_same_maps_in_training_as_in_use():
    projection, maps = Member(3, 4, 4, "half").trunk[-2].skip[0], torch.rand(2, 16, 5, 6)
    torch.testing.assert_close(projection.train()(maps), projection.eval()(maps))
