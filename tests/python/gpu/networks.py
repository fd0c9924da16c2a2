"""The benchmark networks, with seeded random weights. Usage: NAME OUT.onnx, which exports one."""

import sys
from pathlib import Path

import torch
from torch import nn

from export_architectures import TORCHSCRIPT
from gpu.sizes import SIZES
from gpu.yolo import Yolo


class FirstOutput(nn.Module):  # type: ignore[misc]
    """torchvision's segmenters and Hugging Face's models answer with a dict."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.inner(x)
        return next(iter(y.values())) if isinstance(y, dict) else y


def make(name: str, attention: str) -> nn.Module:
    if name in TORCHSCRIPT:
        return TORCHSCRIPT[name]()
    if name.startswith("yolo"):
        return Yolo(8 if name == "yolov8n" else 11)
    import transformers  # It takes seconds to load.

    if name == "vit_s":
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
        config = transformers.ViTConfig(**sizes, num_labels=1000, attn_implementation=attention)
        return transformers.ViTForImageClassification(config)
    config = transformers.SegformerConfig(num_labels=150, attn_implementation=attention)
    return transformers.SegformerForSemanticSegmentation(config)


def network(name: str, attention: str = "eager") -> nn.Module:
    """Batch norm is fitted to noise, so that fp16 does not overflow."""
    torch.manual_seed(0)
    net = FirstOutput(make(name, attention))
    batch = 1 if name.startswith("yolo") else 2
    torch.optim.swa_utils.update_bn([torch.randn(batch, 3, *SIZES[name])], net)
    return net.eval().requires_grad_(False)


def export(name: str, path: Path) -> None:
    opset = 17 if name in ("vit_s", "segformer_b0") else 13
    torch.onnx.export(
        network(name), (torch.randn(1, 3, *SIZES[name]),), path, opset_version=opset, dynamo=False
    )


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
