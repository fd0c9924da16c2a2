"""The layers of YOLOv8n and YOLO11n, for benchmarks with random weights."""

import torch
from torch import Tensor, nn

CLASSES, BINS, STRIDES = 80, 16, (8, 16, 32)


def unit(inputs: int, outputs: int, taps: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Gather(nn.Module):  # type: ignore[misc]
    """Widens to `pieces` of `width` channels, passes the last through each of `chain`, and joins them all."""

    def __init__(
        self, inputs: int, outputs: int, width: int, chain: list[nn.Module], pieces: int = 2
    ) -> None:
        super().__init__()
        self.first, self.chain, self.width = unit(inputs, pieces * width), nn.ModuleList(chain), width
        self.last = unit((pieces + len(chain)) * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).split(self.width, 1))
        for link in self.chain:
            parts.append(link(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Bypass(nn.Module):  # type: ignore[misc]
    """Half of the channels go through `inner`, and half go around it."""

    def __init__(self, width: int, inner: nn.Module) -> None:
        super().__init__()
        self.through, self.around = nn.Sequential(unit(width, width // 2), inner), unit(width, width // 2)
        self.last = unit(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(torch.cat([self.through(x), self.around(x)], 1))


class Attention(nn.Module):  # type: ignore[misc]
    """Two heads over the pixels, which lie along the last axis."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.near, self.last = (
            unit(128, 256)[:2],
            unit(128, 128, 3, 1, 128)[:2],
            unit(128, 128)[:2],
        )

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.first(x).reshape(1, 2, 128, -1).split([32, 32, 64], 2)
        weights = (queries.transpose(2, 3) @ keys / 32**0.5).softmax(-1)
        return self.last(
            (values @ weights.transpose(2, 3)).reshape(x.shape) + self.near(values.reshape(x.shape))
        )


class AttendHalf(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = unit(256, 256), unit(256, 256)
        self.block = nn.Sequential(Residual(Attention()), Residual(unit(128, 256), unit(256, 128)[:2]))

    def forward(self, x: Tensor) -> Tensor:
        kept, attended = self.first(x).split(128, 1)
        return self.last(torch.cat([kept, self.block(attended)], 1))


def pair(width: int, middle: int, residual: bool = True) -> nn.Module:
    return (Residual if residual else nn.Sequential)(unit(width, middle, 3), unit(middle, width, 3))


def stage_v8(inputs: int, outputs: int, count: int = 1, residual: bool = True) -> nn.Module:
    width = outputs // 2
    return Gather(inputs, outputs, width, [pair(width, width, residual) for _ in range(count)])


def stage_11(inputs: int, outputs: int, width: int, deep: bool = False) -> nn.Module:
    half = width // 2
    link = Bypass(width, nn.Sequential(pair(half, half), pair(half, half))) if deep else pair(width, half)
    return Gather(inputs, outputs, width, [link])


class Yolo(nn.Module):  # type: ignore[misc]
    def __init__(self, version: int) -> None:
        super().__init__()
        pools = Gather(256, 256, 128, [nn.MaxPool2d(5, 1, 2) for _ in range(3)], pieces=1)
        if version == 8:
            first = [stage_v8(32, 32), unit(32, 64, 3, 2), stage_v8(64, 64, 2)]
            rest = [
                [unit(64, 128, 3, 2), stage_v8(128, 128, 2)],
                [unit(128, 256, 3, 2), stage_v8(256, 256), pools],
            ]
            neck = [stage_v8(a, b, 1, False) for a, b in ((384, 128), (192, 64), (192, 128), (384, 256))]
        else:
            first = [stage_11(32, 64, 16), unit(64, 64, 3, 2), stage_11(64, 128, 32)]
            rest = [
                [unit(128, 128, 3, 2), stage_11(128, 128, 64, True)],
                [unit(128, 256, 3, 2), stage_11(256, 256, 128, True), pools, AttendHalf()],
            ]
            neck = [
                stage_11(a, b, b // 2, b == 256) for a, b in ((384, 128), (256, 64), (192, 128), (384, 256))
            ]
        levels = [[unit(3, 16, 3, 2), unit(16, 32, 3, 2), *first], *rest]
        self.backbone, self.neck = nn.ModuleList(nn.Sequential(*own) for own in levels), nn.ModuleList(neck)
        self.down = nn.ModuleList(unit(width, width, 3, 2) for width in (64, 128))

        def scoring(inputs: int) -> list[nn.Module]:
            return (
                [unit(inputs, 80, 3)]
                if version == 8
                else [unit(inputs, inputs, 3, 1, inputs), unit(inputs, 80)]
            )

        self.boxes, self.scores = nn.ModuleList(), nn.ModuleList()
        for width in (64, 128, 256):
            self.boxes.append(nn.Sequential(unit(width, 64, 3), unit(64, 64, 3), nn.Conv2d(64, 4 * BINS, 1)))
            self.scores.append(nn.Sequential(*scoring(width), *scoring(80), nn.Conv2d(80, CLASSES, 1)))
            # Random scores would make every cell a detection.
            nn.init.normal_(self.scores[-1][-1].weight, std=1e-3)
            nn.init.constant_(self.scores[-1][-1].bias, -8)
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(float(BINS)).reshape(1, BINS, 1, 1)
        cells = [(x + 0.5, y + 0.5, s) for s in STRIDES for y in range(640 // s) for x in range(640 // s)]
        self.register_buffer("centres", torch.tensor(cells).T[None, :2].contiguous())
        self.register_buffer("strides", torch.tensor(cells).T[None, 2:].contiguous())

    def forward(self, x: Tensor) -> Tensor:
        levels = [x := level(x) for level in self.backbone]
        for level, stage in zip((1, 0), self.neck[:2], strict=True):
            larger = nn.functional.interpolate(levels[level + 1], scale_factor=2)
            levels[level] = stage(torch.cat([larger, levels[level]], 1))
        for level, (down, stage) in enumerate(zip(self.down, self.neck[2:], strict=True), 1):
            levels[level] = stage(torch.cat([down(levels[level - 1]), levels[level]], 1))
        heads = zip(levels, self.boxes, self.scores, strict=True)
        cells = [
            torch.cat([box(x), score(x)], 1).reshape(1, 4 * BINS + CLASSES, -1) for x, box, score in heads
        ]
        bins, scores = torch.cat(cells, 2).split([4 * BINS, CLASSES], 1)
        reach = self.expectation(bins.reshape(1, 4, BINS, -1).transpose(1, 2).softmax(1)).reshape(1, 4, -1)
        low, high = self.centres - reach[:, :2], self.centres + reach[:, 2:]
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * self.strides, scores.sigmoid()], 1)
