import pytest
import torch
from torch import nn

from vedette.training.loop import Run
from vedette.training.networks import conv
from vedette.training.replay import Replay

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def trained(device, replays):
    """With a loss that changes half way, as a scout's does."""
    steps_done, python_runs = [], []

    def on_step():
        steps_done.append(None)
        if replays and len(steps_done) == 10:
            replay.forget()

    def loss():
        python_runs.append(None)
        pixels = torch.rand(16, 3, 8, 8, generator=rng, device=device)
        return (network(pixels).float() - pixels * (1 if len(steps_done) < 10 else 2)).square().mean()

    run = Run(0, 20, torch.device(device), on_step)
    network, rng = run.create(lambda: nn.Sequential(conv(3, 8), nn.Conv2d(8, 3, 1)))
    replay = Replay(rng) if replays else None
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        return run.optimise(network, loss, 0.03, replay).state_dict(), len(python_runs)


@pytest.mark.parametrize(("device", "python_runs"), [("cpu", 20), pytest.param("cuda", 6, marks=needs_gpu)])
def test_replayed_steps_give_the_weights_of_plain_ones(device, python_runs):
    weights, runs = trained(device, replays=True)
    torch.testing.assert_close(weights, trained(device, replays=False)[0])
    assert runs == python_runs
