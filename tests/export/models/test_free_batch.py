"""Files traced at one batch size, against PyTorch at another."""

import numpy as np
import pytest
import timm
import torch
from torch import nn

from tests.export.models.onnx_files import FRAMES, HEAD, PIXELS, TRUNK, imported, logits_of, save
from vedette.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")  # of tracing


class Tokens(nn.Module):
    """A class token, and PyTorch's own attention, which puts the batch second and merges it with other axes."""

    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(3, 8, 4, 4), nn.Parameter(torch.randn(1, 1, 8))
        self.attention, self.head = nn.MultiheadAttention(8, 2, batch_first=True), nn.Linear(8, 4)

    def forward(self, images):
        patches = self.patches(nn.functional.interpolate(images, (8, 12))).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(images.shape[0], -1, -1), patches], 1)
        tokens = tokens + self.attention(tokens, tokens, tokens, need_weights=False)[0]
        return self.head(nn.functional.gelu(torch.stack([tokens[:, 0], tokens[:, 1]]).mean(0)))


def swin():
    """Its masks are laid out for each window of each frame."""
    return timm.models.SwinTransformer(16, 2, num_classes=4, embed_dim=8, depths=(2,), num_heads=(2,), window_size=4)


@pytest.mark.parametrize(("factory", "batch", "opset"), [(Tokens, 1, 20), (Tokens, 2, 14), (swin, 1, 17)])
def test_a_traced_transformer_takes_any_batch(tmp_path, factory, batch, opset):
    torch.manual_seed(0)
    network, frames = factory().eval(), np.resize(FRAMES, (5, 16, 16, 3))
    images = torch.tensor(frames).permute(0, 3, 1, 2).contiguous() / 255
    torch.onnx.export(network, (images[:batch],), tmp_path / "net.onnx", dynamo=False, opset_version=opset)
    np.testing.assert_allclose(
        imported(tmp_path / "net.onnx", tmp_path, frames)[0], network(images).detach(), atol=1e-5
    )


@pytest.mark.parametrize(
    "flatten",
    [
        "Reshape(p, one_row)",  # only the declaration was made dynamic
        "Squeeze(p)",  # would drop a batch of one
        "Flatten(p) n = Shape<end=1>(p) k = Squeeze(n) rows = Range(zero, k, one)",
    ],
)
def test_a_file_that_declares_any_batch_takes_any(tmp_path, flatten):
    head = f"g = Gather(f, rows) {HEAD.replace('(f', '(g')}" if "rows" in flatten else HEAD
    body = f"{TRUNK.replace('Flatten(p)', flatten)} {head}"
    file = save(tmp_path, body, "float[N,3,4,6]", one_row=[1, -1], zero=0, one=1)
    np.testing.assert_allclose(imported(file, tmp_path)[0], logits_of(PIXELS / 255), atol=1e-5)


def test_a_result_that_depends_on_the_other_frames_is_refused(tmp_path):
    body = f"{TRUNK} m = ReduceMean<axes=[0]>(f) g = Sub(f, m) {HEAD.replace('(f', '(g')}"
    with pytest.raises(InputError, match=r"eval mode.*depends on the batch"):
        imported(save(tmp_path, body), tmp_path)
