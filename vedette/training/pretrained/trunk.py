"""A published network as a trunk: frames in, pooled features from several depths out."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vedette.bundle import Backbone
from vedette.errors import InputError
from vedette.export.models.hub import Published
from vedette.training import weights

LAYERS = {"last": (2, 3), "middle": (0, 1), "all": (0, 1, 2, 3), "maps": (0, 1, 2)}
"""The taps that a bundle may use. Textures show in the middle layers, and objects in the last."""

_TRANSFORMER_SIDES_PX, _CONVOLUTIONAL_SIDES_PX = (112, 168), (160, 224)
_MOST_STAGES = 7  # a network with more outputs than this has blocks of one width, not stages


class Trunk(nn.Module):
    """Takes NCHW floats from 0 to 255. Its four taps are the mean of the feature maps at three depths, and the
    network's own embedding; each is scaled to unit length. One that the network lacks is empty.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, published: Published, size: tuple[int, int]) -> None:
        super().__init__()
        self.network, self.size = network, size
        self.taps_used: Sequence[int] = LAYERS["all"]
        self._is_timm = published.library == "timm"
        prepared = published.preprocessing
        self._color = prepared.color
        for name, values in (("mean", prepared.mean), ("std", prepared.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1))
        self.eval().requires_grad_(False)
        self.fingerprint = weights.fingerprint(*(tensor.numpy() for tensor in self.state_dict().values()), size)
        try:
            self.tap_sizes = [tap.shape[1] for tap in self.taps(torch.zeros(1, 3, *size))]
        except Exception as error:  # each architecture fails in its own way
            raise InputError(f"{published.name} does not run on images of {size[1]}×{size[0]}: {error}") from error

    def forward(self, pixels: Tensor) -> Tensor:
        taps = self.taps(pixels)
        return torch.cat([taps[index] for index in self.taps_used if taps[index].shape[1]], 1)

    def taps(self, pixels: Tensor) -> list[Tensor]:
        if self._color != "rgb":
            pixels = pixels.mean(1, keepdim=True) if self._color == "gray" else pixels.flip(1)
        means, embedding = (self._of_timm if self._is_timm else self._of_transformers)((pixels - self.mean) / self.std)
        count = len(means)
        depths = (count // 2, 3 * count // 4, count) if count > _MOST_STAGES else (count - 2, count - 1, count)
        taps = [*(means[depth - 1] if depth > 0 else None for depth in depths), embedding]
        return [pixels.new_zeros(pixels.shape[0], 0) if tap is None else _unit(tap.float()) for tap in taps]

    def _of_timm(self, images: Tensor) -> tuple[list[Tensor], Tensor | None]:
        if not hasattr(self.network, "forward_intermediates"):
            return [], self.network(images)
        final, maps = self.network.forward_intermediates(images, norm=True)
        return [each.mean((2, 3)) for each in maps], self.network.forward_head(final, pre_logits=True)

    def _of_transformers(self, images: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Not its pooler, whose weights a classifier's checkpoint lacks."""
        any_size = "interpolate_pos_encoding"
        options = {any_size: True} if any_size in inspect.signature(self.network.forward).parameters else {}
        output = self.network(pixel_values=images, output_hidden_states=True, **options)
        last, states = output.last_hidden_state, output.hidden_states[1:-1]
        if last.ndim == 4:
            return [each.mean((2, 3)) for each in (*states, last)], None
        return [nn.functional.layer_norm(each, each.shape[2:]).mean(1) for each in (*states, last)], last[:, 0]


def trunks(published: Published, wanted: tuple[int, int] | None) -> Iterator[Trunk]:
    """One for each size of input to try, cheapest first. A transformer's sides are whole patches."""
    network: Any = published.create(num_classes=0) if published.library == "timm" else published.create()
    network = getattr(network, "vision_model", network)  # of a model that also reads text
    patch = getattr(getattr(network, "patch_embed", getattr(network, "config", None)), "patch_size", 1)
    patch_px = patch if isinstance(patch, int) else patch[0]
    sides = _TRANSFORMER_SIDES_PX if patch_px >= 8 else _CONVOLUTIONAL_SIDES_PX
    is_fixed = getattr(network, "pretrained_cfg", {}).get("fixed_input_size")
    if is_fixed and not hasattr(network, "set_input_size"):
        yield Trunk(network, published, (published.preprocessing.height, published.preprocessing.width))
        return
    for height, width in [wanted] if wanted else [(side, side) for side in sides]:
        size, sized = (_rounded(height, patch_px), _rounded(width, patch_px)), copy.deepcopy(network)
        if is_fixed:
            sized.set_input_size(img_size=size)
        yield Trunk(sized, published, size)


def credit(published: Published, layers: str) -> Backbone:
    """A bundle travels, so it does not hold the path of a folder."""
    return Backbone(
        published.folder.name if Path(published.name).is_dir() else published.name, published.licence, layers
    )


def _rounded(side_px: int, patch_px: int) -> int:
    return patch_px * max(2, int(side_px / patch_px + 0.5))


def _unit(features: Tensor) -> Tensor:
    return features / features.norm(dim=1, keepdim=True).clamp(min=1e-4)
