"""ResNet18 from pixels to the pooled output of each of its four stages."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline.errors import CzslError, some_of

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Normalise(nn.Module):
    """Pixels from 0 to 255, (images, height, width, 3), to ImageNet's scale, (images, 3, height, width)."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(IMAGENET_STD).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) / self.std


class ResNet18(nn.Module):
    """Its parameters have torchvision's and timm's names."""

    def __init__(self) -> None:
        from torchvision.models import resnet18

        super().__init__()
        net = resnet18()
        self.normalise = Normalise()
        self.conv1, self.bn1, self.maxpool = net.conv1, net.bn1, net.maxpool
        self.layer1, self.layer2, self.layer3, self.layer4 = net.layer1, net.layer2, net.layer3, net.layer4

    def forward(self, pixels: Tensor) -> Tensor:
        """(images, height, width, 3) to the four stages side by side, (images, 64 + 128 + 256 + 512)."""
        maps = self.maxpool(self.bn1(self.conv1(self.normalise(pixels))).relu())
        pooled = []
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps = stage(maps)
            pooled.append(nn.functional.adaptive_avg_pool2d(maps, 1).flatten(1))
        return torch.cat(pooled, dim=1)


class Conv4(nn.Module):
    """The few-shot literature's small network, trained from scratch. (images, height, width, 3) to (images, 64).

    It has GroupNorm in place of BatchNorm, which would pass statistics between queries.
    """

    WIDTH = 64

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [Normalise()]
        for inputs in (3, self.WIDTH, self.WIDTH, self.WIDTH):
            convolution = nn.Conv2d(inputs, self.WIDTH, 3, padding=1)
            layers += [convolution, nn.GroupNorm(8, self.WIDTH), nn.MaxPool2d(2), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.layers(pixels).mean((2, 3))
        return features


def load_resnet18(path: Path) -> ResNet18:
    """Read safetensors, or a torch file without running anything in it."""
    remedy = "Point extract.weights at a ResNet18 in torchvision's or timm's layout, or fetch the file again."
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        tensors = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
    except Exception as error:  # the readers raise many kinds
        raise CzslError(
            f"{path} is cut, or holds more than plain tensors ({type(error).__name__}). {remedy}"
        ) from error
    backbone = ResNet18()
    try:
        missing, extra = backbone.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        raise CzslError(f"{path} is not a ResNet18: its layers have other shapes. {remedy}") from error
    if wrong := [name for name in (*missing, *extra) if not name.endswith("num_batches_tracked")]:
        raise CzslError(f"{path} is not a ResNet18: it differs in {some_of(wrong, 3)}. {remedy}")
    return backbone.eval()
