"""Networks that no library has, written here with the operators that their published kin use."""

import string
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torchvision import models


def layer(depth: int, channels: int, stride: int = 1) -> Any:
    return nn.Sequential(nn.Conv2d(depth, channels, 3, stride, 1), nn.BatchNorm2d(channels), nn.ReLU())


def volume_layer(depth: int, channels: int, stride: int = 1) -> Any:
    return nn.Sequential(nn.Conv3d(depth, channels, 3, stride, 1), nn.BatchNorm3d(channels), nn.ReLU())


class Stereo(nn.Module):  # type: ignore[misc]
    """As PSMNet: a cost volume that is written by slices, a 3-D hourglass, and the expected disparity."""

    def __init__(self, width: int, disparities: int) -> None:
        super().__init__()
        self.disparities = disparities
        self.features = nn.Sequential(layer(3, width, 2), layer(width, width, 2), layer(width, width))
        self.entry = volume_layer(2 * width, width)
        self.down = nn.Sequential(volume_layer(width, 2 * width, 2), volume_layer(2 * width, 2 * width))
        self.up = nn.Sequential(nn.ConvTranspose3d(2 * width, width, 3, 2, 1, 1), nn.BatchNorm3d(width))
        self.cost = nn.Conv3d(width, 1, 3, 1, 1)

    def forward(self, left: Any, right: Any) -> Any:
        size = left.shape[2:]
        left, right = self.features(left), self.features(right)
        batch, channels, height, width = left.shape
        volume = left.new_zeros(batch, 2 * channels, self.disparities // 4, height, width)
        for shift in range(self.disparities // 4):
            volume[:, :channels, shift, :, shift:] = left[..., shift:]
            volume[:, channels:, shift, :, shift:] = right[..., : width - shift]
        volume = self.entry(volume)
        cost = self.cost(torch.relu(volume + self.up(self.down(volume))))
        cost = functional.interpolate(cost, (self.disparities, *size), mode="trilinear")
        weights = torch.softmax(cost.squeeze(1), 1)
        return (weights * torch.arange(self.disparities).view(1, -1, 1, 1)).sum(1, keepdim=True)


class Crnn(nn.Module):  # type: ignore[misc]
    """A reader of one line of text: convolutions, and two recurrent layers that go both ways."""

    ALPHABET = string.digits + string.ascii_lowercase

    def __init__(self, recurrent: Any, width: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            layer(1, width // 4),
            nn.MaxPool2d(2),
            layer(width // 4, width // 2),
            nn.MaxPool2d(2),
            layer(width // 2, width),
            nn.MaxPool2d((2, 1)),
            nn.Conv2d(width, width, (4, 1)),
        )
        self.recurrent = recurrent(width, width, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(2 * width, 1 + len(self.ALPHABET))

    def forward(self, line: Any) -> Any:
        columns = self.features(line).squeeze(2).permute(2, 0, 1)
        return self.letters(self.recurrent(columns)[0]).transpose(0, 1).log_softmax(2)


class Matting(nn.Module):  # type: ignore[misc]
    """As Robust Video Matting: MobileNetV3 on a shrunk frame, a convolutional GRU, and a guided filter."""

    STATE_CHANNELS = 16

    def __init__(self) -> None:
        super().__init__()
        channels = self.STATE_CHANNELS
        self.encoder = nn.Sequential(models.mobilenet_v3_large().features[:7], layer(40, channels))
        self.gates = nn.Conv2d(2 * channels, 2 * channels, 3, 1, 1)
        self.candidate = nn.Conv2d(2 * channels, channels, 3, 1, 1)
        self.coarse = nn.Conv2d(channels, 1, 1)

    def forward(self, frame: Any, state: Any) -> Any:
        small = functional.interpolate(frame, scale_factor=0.5, mode="bilinear")
        features = self.encoder(small)
        reset, update = self.gates(torch.cat([features, state], 1)).sigmoid().chunk(2, 1)
        candidate = self.candidate(torch.cat([features, reset * state], 1)).tanh()
        state = (1 - update) * state + update * candidate
        coarse = functional.interpolate(self.coarse(state), small.shape[2:], mode="bilinear")

        guide = small.mean(1, keepdim=True)
        products = torch.cat([guide, coarse, guide * coarse, guide * guide], 1)
        mean_guide, mean_coarse, mixed, squared = functional.avg_pool2d(products, 3, 1, 1).chunk(4, 1)
        slope = (mixed - mean_guide * mean_coarse) / (squared - mean_guide * mean_guide + 0.1)
        line = torch.cat([slope, mean_coarse - slope * mean_guide], 1)
        slope, offset = functional.interpolate(line, frame.shape[2:], mode="bilinear").chunk(2, 1)
        return (slope * frame.mean(1, keepdim=True) + offset).sigmoid(), state
