"""Export the skeletons in tests/data/architectures: real exporters' graphs, less their weights.

Needs PyTorch, torchvision and onnxscript. The tests need only the skeletons.
"""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn
from torchvision import models
from torchvision.models import segmentation
from torchvision.models.convnext import CNBlockConfig
from torchvision.models.efficientnet import MBConvConfig

from architectures import SKELETONS


class UNet(nn.Module):  # type: ignore[misc]
    """Two levels, with a different transposed convolution and normalisation in each."""

    def __init__(self) -> None:
        super().__init__()
        first = nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")
        self.top = nn.Sequential(first, nn.InstanceNorm2d(8, affine=True), nn.LeakyReLU(0.1))
        self.middle = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, 1, 1), nn.GroupNorm(4, 16), nn.Mish()
        )
        self.bottom = nn.Sequential(
            nn.AvgPool2d(2), nn.Conv2d(16, 32, 3, 1, 1), nn.PReLU(32), nn.ConvTranspose2d(32, 16, 2, 2)
        )
        self.rise = nn.Sequential(nn.ConvTranspose2d(32, 8, 3, 2, 1, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Conv2d(16, 5, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        top = self.top(x)
        middle = self.middle(top)
        risen = self.rise(torch.cat([middle, self.bottom(middle)], 1))
        return self.head(torch.cat([top, risen], 1))


def fcn_resnet18() -> nn.Module:
    net = models.resnet18()
    stem = [net.conv1, net.bn1, net.relu, net.maxpool]
    stages = [net.layer1, net.layer2, net.layer3, net.layer4]
    return nn.Sequential(*stem, *stages, segmentation.fcn.FCNHead(net.fc.in_features, 21))


def convnext() -> nn.Module:
    return models.ConvNeXt([CNBlockConfig(16, 32, 1), CNBlockConfig(32, None, 2)], num_classes=10)


def efficientnet() -> nn.Module:
    stages = [MBConvConfig(1, 3, 1, 16, 8, 1), MBConvConfig(4, 5, 2, 8, 24, 2)]
    return models.EfficientNet(stages, dropout=0.2, num_classes=10)


Maker = Callable[[], nn.Module]

TORCHSCRIPT: dict[str, Maker] = {
    "squeezenet1_1": models.squeezenet1_1,
    "resnet18": models.resnet18,
    "mobilenet_v2": models.mobilenet_v2,
    "fcn_resnet18": fcn_resnet18,
    "lraspp": lambda: segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
    "fcn_resnet50": lambda: segmentation.fcn_resnet50(weights_backbone=None),
}
DYNAMO: dict[str, Maker] = {
    "dynamo_convnext": convnext,
    "dynamo_efficientnet": efficientnet,
    "dynamo_shufflenet_v2": lambda: models.ShuffleNetV2([2, 2, 2], [12, 24, 44, 88, 64], num_classes=10),
    "dynamo_unet": UNet,
}


def strip(model: onnx.ModelProto) -> None:
    """Drop the weights, and the exporter's notes, which hold paths of this machine."""
    for tensor in model.graph.initializer:
        # Smaller tensors are scales, limits and other constants that the structure depends on.
        if tensor.data_type == onnx.TensorProto.FLOAT and math.prod(tensor.dims) > 4:
            tensor.ClearField("raw_data")
    graph = model.graph
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def export(name: str, net: nn.Module) -> None:
    # Exporters merge equal tensors and drop zeros, so no parameter may keep its constant start.
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.uniform_(0.5, 1.5)
    side = 32 if name == "fcn_resnet50" else 64
    dynamo = name in DYNAMO
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        example = (torch.zeros(1, 3, side, side),)
        torch.onnx.export(net.eval(), example, path, opset_version=None if dynamo else 13, dynamo=dynamo)
        model = onnx.load(path)
    strip(model)
    onnx.save(model, SKELETONS / f"{name}.onnx")


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, make in (TORCHSCRIPT | DYNAMO).items():
        export(name, make())
