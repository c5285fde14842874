"""The networks that `train` makes. Each takes NCHW floats from 0 to 255 and normalises them itself."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vedette.training.closeness import Closeness
from vedette.training.recipe import Stem

FrameShape = tuple[int, int, int]

FEATURES = 128
_STANDARD_CONTRAST = 56  # grey levels that one standard deviation becomes in the autoencoder's target


def standardise(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each frame at zero mean and unit variance, and its brightness from -1 to 1.

    The square root lifts shadows, so a dark object against a bright sky keeps its detail.
    """
    light = torch.sqrt(pixels + 1)
    mean = light.mean((1, 2, 3), keepdim=True)
    centred = light - mean
    variance = (centred * centred).mean((1, 2, 3), keepdim=True)
    return centred / torch.sqrt(variance + 0.01), mean / 8 - 1


def classifier_input(pixels: Tensor) -> Tensor:
    standard, brightness = standardise(pixels)
    return standard + brightness  # classes may differ in brightness alone


class _Projection(nn.Conv2d):
    """A 1×1 convolution that takes its stride by slicing while it trains, which gives the same result.

    With a stride and under 8 channels, stored last, PyTorch 2.13's backward pass corrupts the heap on AVX2.
    """

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return super().forward(maps)
        return functional.conv2d(maps[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> nn.Sequential:
    layer = (_Projection if kernel == 1 else nn.Conv2d)(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    layers = nn.Sequential(layer, nn.BatchNorm2d(outputs))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


def _halvings(shape: FrameShape, grid_px: int) -> int:
    """How many stride-2 layers bring the longer side down to `grid_px` or less."""
    return max(2, ((max(shape[:2]) - 1) // grid_px).bit_length())


def _pyramid(channels: int, widths: list[int]) -> nn.Sequential:
    return nn.Sequential(*(conv(i, o, stride=2) for i, o in zip([channels, *widths], widths, strict=False)))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(inputs, outputs, stride=stride), conv(outputs, outputs, relu=False))
        self.skip = nn.Identity() if stride == 1 else conv(inputs, outputs, 1, stride, relu=False)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(self.body(maps) + self.skip(maps), inplace=True)


class Member(nn.Module):
    """ResNet-18 (He et al. 2016) with a linear feature layer and a head without bias, as Objectosphere wants.

    `width` 64 with the `quarter` stem is the original. The other stems suit small frames.
    """

    def __init__(self, channels: int, classes: int, width: int, stem: Stem, unknown_class: bool = False) -> None:
        super().__init__()
        kernel, stride = {"fine": (3, 1), "half": (5, 2), "quarter": (7, 2)}[stem]
        self.trunk = conv(channels, width, kernel, stride)
        if stem == "quarter":
            self.trunk.append(nn.MaxPool2d(3, 2, 1))
        self.trunk.extend([_Block(width, width, 1), _Block(width, width, 1)])
        for inputs in (width, 2 * width, 4 * width):
            self.trunk.extend([_Block(inputs, 2 * inputs, 2), _Block(2 * inputs, 2 * inputs, 1)])
        self.features = nn.Linear(8 * width, FEATURES)
        self.head = nn.Linear(FEATURES, classes, bias=False)
        self.unknown = nn.Linear(FEATURES, 1) if unknown_class else None  # the (N+1)th logit
        self.closeness = Closeness(8 * width, classes)

    def pool(self, pixels: Tensor) -> Tensor:
        return self.trunk(classifier_input(pixels)).mean((2, 3))

    def embed(self, pixels: Tensor) -> Tensor:
        return self.features(self.pool(pixels))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, feature magnitude and closeness."""
        pooled = self.pool(pixels)
        features = self.features(pooled)
        logits = self.head(features)
        closeness = self.closeness(pooled, logits.argmax(1))
        if self.unknown:
            is_known = torch.cat([logits, self.unknown(features)], 1).softmax(1)[:, :-1].sum(1)
            closeness = closeness + is_known.clamp(min=1e-6).log()
        return logits, features.norm(dim=1), closeness


class Autoencoder(nn.Module):
    """Returns (target, reconstruction), both from 0 to 255.

    The target is the standardised frame. On raw pixels SSIM mostly measures contrast: dark frames all score high.
    """

    def __init__(self, shape: FrameShape, width: int, latents: int) -> None:
        super().__init__()
        height, frame_width, channels = shape
        halvings = _halvings(shape, 4)
        widths = [width * min(2**level, 4) for level in range(halvings)]
        self.grid = widths[-1], -(-height // 2**halvings), -(-frame_width // 2**halvings)
        cells = self.grid[0] * self.grid[1] * self.grid[2]
        self.encoder = nn.Sequential(_pyramid(channels, widths), nn.Flatten(), nn.Linear(cells, latents))
        self.seed = nn.Sequential(nn.Linear(latents, cells), nn.ReLU(inplace=True))
        self.decoder = conv(widths[-1], widths[-1], 1)
        for level in range(halvings - 1, 1, -1):
            self.decoder.extend([nn.Upsample(scale_factor=2), conv(widths[level], widths[level - 1])])
        # The last two doublings are a pixel shuffle, so no convolution runs at full size.
        self.decoder.extend([nn.Conv2d(widths[1], 16 * channels, 3, padding=1), nn.PixelShuffle(4)])

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        standard, _ = standardise(pixels)
        decoded = self.decoder(self.seed(self.encoder(standard)).reshape(-1, *self.grid)).float()
        decoded = decoded[:, :, : pixels.shape[2], : pixels.shape[3]]
        return to_levels(standard), to_levels(decoded)


def to_levels(standard: Tensor) -> Tensor:
    return (standard * _STANDARD_CONTRAST + 128).clamp(0, 255)


def lit_like(levels: Tensor, pixels: Tensor) -> Tensor:
    """The frames whose autoencoder target is `levels`, at the brightness and contrast of `pixels`."""
    deviation, mean = torch.std_mean(torch.sqrt(pixels + 1), (1, 2, 3), keepdim=True)
    light = (levels - 128) / _STANDARD_CONTRAST * deviation.clamp(min=0.3) + mean
    return light.clamp(1, 16).square() - 1


class Gate(nn.Module):
    """One logit a frame: real or generated."""

    def __init__(self, shape: FrameShape, width: int) -> None:
        super().__init__()
        widths = [width * min(2**level, 4) for level in range(_halvings(shape, 4))]
        self.trunk = _pyramid(shape[2], widths).append(conv(widths[-1], widths[-1]))
        self.head = nn.Linear(widths[-1], 1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.trunk(classifier_input(pixels)).mean((2, 3)))


class Generator(nn.Module):
    """Moves a confuser to a chosen SSIM: it sees the autoencoder's pair and how far their score is from the aim.

    Starting from varied confusers, not from a noise vector, is what keeps its images from collapsing to one.
    """

    def __init__(self, channels: int, width: int = 32) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(2 * channels + 1, width, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, 4 * (channels + 1), 1),
            nn.PixelShuffle(2),
        )

    def forward(self, target: Tensor, reconstruction: Tensor, shortfall: Tensor) -> Tensor:
        hint = (4 * shortfall)[:, None, None, None].expand_as(target[:, :1])
        seen = torch.cat([target / 64 - 2, reconstruction / 64 - 2, hint], 1)
        steps = self.body(seen).float()[:, :, : target.shape[2], : target.shape[3]]
        blend, touch_up = steps[:, :1] + hint / 4, steps[:, 1:]
        return (target + blend * (reconstruction - target) + 16 * touch_up).clamp(0, 255)
