import argparse
import collections
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from vedette.errors import InputError
from vedette.export.models.checkpoints import load_weights


class AttributeDict(dict):
    """As Lightning keeps its settings."""


class Touching:
    """Unpickling it in the usual way makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Linear(4, 2))


def under(prefix, seed=0):
    return {prefix + name: tensor for name, tensor in network(seed).state_dict().items()}


def loads_seed_0(weights):
    load_weights(module := network(9), str(weights))
    return all(torch.equal(tensor, under("")[name]) for name, tensor in module.state_dict().items())


@pytest.mark.parametrize(
    "content",
    [
        {"epoch": 3, "state_dict": under("module."), "optimizer": {"state": {0: {"step": torch.ones(())}}}},
        {"model": under("module._orig_mod."), "args": argparse.Namespace(lr=0.1), "best": np.float64(0.9)},
        {"state_dict": under("net.") | {"loss.weight": torch.ones(2)}, "hyper_parameters": AttributeDict(at=Path("a"))},
        {"weights": under(""), "copy": under(""), "history": collections.defaultdict(list, loss=[np.ones(2)])},
        {name: tensor for name, tensor in under("").items() if "tracked" not in name},
        [under(""), 3],
        network(0),
        {"model": nn.DataParallel(network(0))},
    ],
)
def test_weights_are_found_however_they_were_wrapped(tmp_path, content):
    torch.save(content, tmp_path / "best #1.pth")
    assert loads_seed_0(tmp_path / "best #1.pth")


def test_the_format_from_before_pytorch_1_6_is_named_with_a_remedy_that_works(tmp_path):
    torch.save({"state_dict": under("module.")}, tmp_path / "old.pth.tar", _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"before PyTorch 1\.6.*torch\.save it again"):
        loads_seed_0(tmp_path / "old.pth.tar")
    torch.save(torch.load(tmp_path / "old.pth.tar", weights_only=False), tmp_path / "new.pth")
    assert loads_seed_0(tmp_path / "new.pth")


def test_a_checkpoints_code_is_not_run(tmp_path):
    torch.save({"model": under(""), "callback": Touching(tmp_path / "touched")}, tmp_path / "best.pth")
    assert loads_seed_0(tmp_path / "best.pth")
    assert not (tmp_path / "touched").exists()


def test_of_two_sets_of_weights_the_user_chooses(tmp_path):
    torch.save({"state_dict": under("", seed=1), "state_dict_ema": under("module.")}, tmp_path / "best.pth")
    with pytest.raises(InputError, match=r"best.pth#state_dict or .*best.pth#state_dict_ema"):
        loads_seed_0(tmp_path / "best.pth")
    assert loads_seed_0(tmp_path / "best.pth#state_dict_ema")
    assert not loads_seed_0(tmp_path / "best.pth#state_dict")


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (under("") | {"3.weight": torch.ones(2)}, "Unexpected.*3.weight"),
        ({name: tensor for name, tensor in under("").items() if name != "2.bias"}, "Missing.*2.bias"),
        (under("") | {"2.bias": torch.ones(5)}, "size mismatch for 2.bias"),
        ({"fc.weight": torch.ones(2)}, "fc.weight"),
    ],
)
def test_another_networks_weights_are_refused(tmp_path, weights, cause):
    torch.save({"model": weights}, tmp_path / "best.pth")
    with pytest.raises(InputError, match=cause):
        loads_seed_0(tmp_path / "best.pth")


@pytest.mark.parametrize("length", [0, 40, 2000])
def test_a_cut_file_is_refused(tmp_path, length):
    torch.save(under(""), tmp_path / "best.pth")
    (tmp_path / "best.pth").write_bytes((tmp_path / "best.pth").read_bytes()[:length])
    with pytest.raises(InputError, match="damaged"):
        loads_seed_0(tmp_path / "best.pth")
