#!/usr/bin/env python3
"""Train the built-in `sample` model on pictures that this script draws.

Writes models/sample.onnx, photos/shapes.png and photos/shapes.truth.png. Needs PyTorch, ONNX,
ONNX Runtime and Pillow, and about three minutes of one core.
"""

import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional

ROOT = Path(__file__).resolve().parent.parent
CLASSES = ["background", "circle", "square", "triangle"]
CORNERS = {"circle": 64, "square": 4, "triangle": 3}
SIDE = 128
PICTURES, HELD_OUT, STEPS, BATCH = 3000, 300, 1400, 12

Bytes = NDArray[np.uint8]


def background(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    """A gradient or soft blotches around one colour, sometimes with stripes."""
    cells = 2 if rng.random() < 0.5 else int(rng.integers(3, 12))
    coarse = rng.uniform(20, 235, 3) + rng.uniform(-40, 40, (cells, cells, 3))
    smooth = Image.fromarray(coarse.clip(0, 255).astype(np.uint8))
    smooth = smooth.resize((width, height), Image.Resampling.BICUBIC)
    if rng.random() < 0.5:
        return smooth
    across, down = rng.uniform(-70, 70, 2)
    phase = np.linspace(0, down, height)[:, None] + np.linspace(0, across, width)
    striped = np.asarray(smooth) + rng.uniform(3, 12) * np.sin(phase)[..., None]
    return Image.fromarray(striped.clip(0, 255).astype(np.uint8))


def draw(
    rng: np.random.Generator, width: int, height: int, shapes: list[str]
) -> tuple[Image.Image, Image.Image]:
    """A picture of those `shapes` that find room, and its class IDs."""
    picture, truth = background(rng, width, height), Image.new("L", (width, height))
    placed: list[tuple[float, float, float]] = []
    for shape in shapes:
        for _ in range(50):
            radius = rng.uniform(0.13, 0.26) * min(width, height)
            x, y = rng.uniform(radius, width - radius), rng.uniform(radius, height - radius)
            if all(math.hypot(x - u, y - v) > radius + other for u, v, other in placed):
                break
        else:
            continue
        placed.append((x, y, radius))
        behind = np.asarray(picture)[int(y), int(x)]
        while np.abs((colour := rng.integers(0, 256, 3)) - behind).max() < 90:
            pass
        circle, turn = (x, y, radius * (0.85 if shape == "circle" else 1)), rng.uniform(0, 360)
        ImageDraw.Draw(picture).regular_polygon(circle, CORNERS[shape], turn, tuple(colour.tolist()))
        ImageDraw.Draw(truth).regular_polygon(circle, CORNERS[shape], turn, CLASSES.index(shape))
    return picture, truth


def data_set(seed: int, count: int) -> tuple[Bytes, Bytes]:
    """Pictures of several aspect ratios, stretched to the model's input as the runner does it."""
    rng = np.random.default_rng(seed)
    pictures, truths = [], []
    for _ in range(count):
        shapes = [CLASSES[i] for i in rng.integers(1, len(CLASSES), rng.integers(2, 6))]
        picture, truth = draw(rng, int(rng.integers(150, 250)), 160, shapes)
        pictures.append(np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))
        truths.append(np.asarray(truth.resize((SIDE, SIDE), Image.Resampling.NEAREST)))
    return np.stack(pictures).transpose(0, 3, 1, 2), np.stack(truths)


def unit(depth: int, channels: int, kernel: int, stride: int = 1) -> nn.Module:
    """Convolution, batch norm and ReLU."""
    conv = nn.Conv2d(depth, channels, kernel, stride, (kernel - stride) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels), nn.ReLU())


class Fire(nn.Module):  # type: ignore[misc]
    """SqueezeNet's module: squeeze the channels, then expand them by 1x1 and 3x3 side by side."""

    def __init__(self, depth: int, squeezed: int, channels: int) -> None:
        super().__init__()
        self.squeeze = unit(depth, squeezed, 1)
        self.point, self.area = unit(squeezed, channels // 2, 1), unit(squeezed, channels // 2, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.squeeze(x)
        return torch.cat([self.point(x), self.area(x)], 1)


class Net(nn.Module):  # type: ignore[misc]
    """The coarse path tells the shapes apart, and the fine one finds their edges."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(unit(3, 16, 6, 4), Fire(16, 16, 32))
        self.middle = nn.Sequential(nn.MaxPool2d(2), Fire(32, 24, 64), Fire(64, 24, 64))
        self.coarse = nn.Sequential(nn.MaxPool2d(2), Fire(64, 24, 96))
        self.context = nn.ModuleList([Fire(96, 24, 96), Fire(96, 24, 96)])
        self.narrow = unit(96, 16, 1)
        self.head = nn.Sequential(Fire(48, 16, 16), nn.Conv2d(16, len(CLASSES), 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = self.fine(x)
        coarse = self.coarse(self.middle(fine))
        for fire in self.context:
            coarse = coarse + fire(coarse)
        enlarged = functional.interpolate(self.narrow(coarse), scale_factor=4, mode="bilinear")
        return self.head(torch.cat([fine, enlarged], 1))


def enlarge(logits: torch.Tensor, side: int) -> torch.Tensor:
    return functional.interpolate(logits, size=(side, side), mode="bilinear")


def train(pictures: Bytes, truths: Bytes) -> nn.Module:
    net = Net().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.012, total_steps=STEPS, pct_start=0.15)
    images, ids = torch.from_numpy(pictures), torch.from_numpy(truths)
    # Each output cell learns the share of each class in its 4x4 pixels, which places edges within it.
    shares = torch.stack([functional.avg_pool2d((ids == i).float(), 4) for i in range(len(CLASSES))], 1)
    for step in range(STEPS):
        chosen = torch.randint(len(images), (BATCH,))
        flips = [axis for axis in (2, 3) if torch.rand(()) < 0.5]
        x = images[chosen][:, torch.randperm(3)].flip(flips) / 255
        logits = net(x.contiguous(memory_format=torch.channels_last))
        loss = functional.cross_entropy(logits, shares[chosen].flip(flips))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return net.to(memory_format=torch.contiguous_format).eval()


def score(model: Path, pictures: Bytes, truths: Bytes) -> str:
    """Pixel accuracy and mean IoU of the exported file."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    confusion = np.zeros((len(CLASSES), len(CLASSES)))
    for picture, truth in zip(pictures, truths, strict=True):
        (logits,) = session.run(None, {"image": picture[None].astype(np.float32) / 255})
        np.add.at(confusion, (truth, enlarge(torch.from_numpy(logits), SIDE)[0].argmax(0).numpy()), 1)
    right = confusion.diagonal()
    iou = right / (confusion.sum(0) + confusion.sum(1) - right)
    return f"pixel accuracy {right.sum() / confusion.sum():.4f}, mean IoU {iou.mean():.4f}"


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    net = train(*data_set(0, PICTURES))
    model = ROOT / "models/sample.onnx"
    example = (torch.zeros(1, 3, SIDE, SIDE),)
    torch.onnx.export(
        net, example, model, input_names=["image"], output_names=["logits"], opset_version=13, dynamo=False
    )
    onnx.checker.check_model(model, full_check=True)
    print(f"{model.name}: {model.stat().st_size} bytes")
    print(f"{HELD_OUT} held-out pictures: {score(model, *data_set(1, HELD_OUT))}")

    picture, truth = draw(np.random.default_rng(2), 480, 360, CLASSES[1:])
    assert len(np.unique(np.asarray(truth))) == len(CLASSES), "a shape found no room"
    picture.save(ROOT / "photos/shapes.png", optimize=True)
    truth.save(ROOT / "photos/shapes.truth.png", optimize=True)


if __name__ == "__main__":
    main()
