"""The benchmark networks, with seeded random weights. Usage: NAME OUT.onnx, which exports one.

Each is built by its own library, but for the U-Net, YOLOv8n and YOLO11n. Nothing is downloaded.
"""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models

from export_architectures import TORCHSCRIPT
from on_gpu.sizes import SIZES
from on_gpu.yolo import Yolo

TORCHVISION = {
    "resnet50": models.resnet50,
    "densenet121": models.densenet121,
    "mobilenet_v3": models.mobilenet_v3_large,
    "efficientnet_b0": models.efficientnet_b0,
    "shufflenet_v2": models.shufflenet_v2_x1_0,
    "regnet_y_800mf": models.regnet_y_800mf,
}
TIMM = {
    "efficientvit_b1": "efficientvit_b1",
    "convnext_t": "convnext_tiny",
    "swin_t": "swin_tiny_patch4_window7_224",
    "vit_b": "vit_base_patch16_224",
    "dinov3_s": "vit_small_patch16_dinov3",
    "mobilevit_xs": "mobilevit_xs",
    "ghostnet": "ghostnet_100",
    "hrnet_w18_small": "hrnet_w18_small",
    "poolformer_s12": "poolformer_s12",
    "resnext50": "resnext50_32x4d",
    "resnest14": "resnest14d",
    "fastvit_t8": "fastvit_t8",
    "mixnet_m": "mixnet_m",
}


class OneOutput(nn.Module):  # type: ignore[misc]
    """A network with the one tensor that `pick` takes from its answer."""

    def __init__(self, inner: nn.Module, pick: Callable[[Any], torch.Tensor]) -> None:
        super().__init__()
        self.inner = inner
        self.pick = pick

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.pick(self.inner(x))


def first(answer: Any) -> torch.Tensor:
    """torchvision's segmenters and Hugging Face's models answer with a dict."""
    return next(iter(answer.values())) if isinstance(answer, dict) else answer


def mean_detection(answer: Any) -> torch.Tensor:
    """Random weights give tied scores, so the order of a detector's best rows would fail any check."""
    rows = torch.cat([answer["pred_boxes"], answer["logits"]], 2) if isinstance(answer, dict) else answer
    return rows.mean(1)


class UNet(nn.Module):  # type: ignore[misc]
    """The classic one, from 32 to 512 channels, with batch norm."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        self.down = nn.ModuleList(map(self.stage, [3, *widths], widths))
        self.bottom = self.stage(256, 512)
        self.rise = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in reversed(widths))
        self.up = nn.ModuleList(self.stage(2 * width, width) for width in reversed(widths))
        self.head = nn.Conv2d(32, 2, 1)

    @staticmethod
    def stage(inputs: int, outputs: int) -> nn.Module:
        layers = []
        for depth in (inputs, outputs):
            layers += [nn.Conv2d(depth, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for stage in self.down:
            skips.append(stage(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for rise, stage in zip(self.rise, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), rise(x)], 1))
        return self.head(x)


# The libraries below take seconds to load, so each is imported only for its own networks.
def from_timm(name: str) -> nn.Module:
    import timm

    # With an open size, DINOv3 works out its positions on the CPU at each run, which no CUDA graph can hold.
    size = {"img_size": SIZES[name][1], "dynamic_img_size": False} if name == "dinov3_s" else {}
    return timm.create_model(TIMM[name], **size)


def from_ultralytics(name: str) -> nn.Module:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_VERBOSE": "false"}
    tasks = importlib.import_module("ultralytics.nn.tasks")
    net = tasks.DetectionModel(f"{name}.yaml", verbose=False)
    if name == "yolo26n":
        net.end2end = True
    net.model[-1].export = True
    net.model[-1].format = "onnx"
    return net


def from_transformers(name: str) -> nn.Module:
    import transformers

    if name == "vit_s":
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
        return transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, num_labels=1000))
    if name == "segformer_b0":
        return transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=150))
    if name == "depth_anything_s":
        net = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
        # With the library's small weights, the depths would be below fp16's normal range.
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        return net
    backbone = transformers.RTDetrResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=80,
        num_denoising=0,
        freeze_backbone_batch_norms=False,
    )
    return transformers.RTDetrForObjectDetection(config)


def make(name: str) -> nn.Module:
    name = name.removesuffix("_batch8")
    if name in TORCHSCRIPT | TORCHVISION:
        return (TORCHSCRIPT | TORCHVISION)[name]()
    if name in TIMM:
        return from_timm(name)
    if name in ("yolov8n", "yolo11n"):
        return Yolo(8 if name == "yolov8n" else 11)
    if name.startswith("yolo"):
        return from_ultralytics(name)
    return UNet() if name == "unet" else from_transformers(name)


def example(name: str) -> torch.Tensor:
    batch, height, width = SIZES[name]
    return torch.randn(batch, 3, height, width)


def network(name: str) -> nn.Module:
    """Batch norm is fitted to noise, like a picture's and like a test tensor's, so fp16 has room."""
    torch.manual_seed(0)
    net = OneOutput(make(name), mean_detection if name in ("yolo26n", "rtdetr_r18") else first)
    net.eval().requires_grad_(False)
    norms = [layer for layer in net.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        shape = (3, *SIZES[name][1:])
        noise = torch.stack([torch.randn(shape), torch.rand(shape)])
        net(noise[:1] if isinstance(net.inner, Yolo) else noise)
    return net.eval()


if __name__ == "__main__":
    name, path = sys.argv[1:]
    torch.onnx.export(network(name), (example(name),), Path(path), opset_version=17, dynamo=False)
