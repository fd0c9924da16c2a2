"""torchvision's detectors, exported whole with their resizing and suppression.

`python -m swept.detectors` writes the tiny ones of tests/data/fixtures/reports/torchvision again.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.fcos import FCOSHead

FIXTURES = Path(__file__).resolve().parents[2] / "data/fixtures/reports/torchvision"
# The models enlarge the picture to 100x75, and pad that to 128x96.
HEIGHT, WIDTH = 48, 64
RESIZING = {"min_size": 75, "max_size": 120}
# The best detections that are compared.
COUNT = 8


class Pyramid(nn.Module):  # type: ignore[misc]
    """A backbone of two small levels."""

    out_channels: Any = 4

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Conv2d(3, 4, 5, 16, 2)
        self.coarse = nn.Conv2d(4, 4, 3, 2, 1)

    def forward(self, x: Any) -> Any:
        fine = self.fine(x).relu()
        return {"0": fine, "1": self.coarse(fine).relu()}


def tiny_retinanet() -> Any:
    anchors = AnchorGenerator(((24,), (48,)), ((0.5, 2.0),) * 2)
    return detection.RetinaNet(Pyramid(), 3, anchor_generator=anchors, **RESIZING)


def tiny_fcos() -> Any:
    anchors = AnchorGenerator(((16,), (32,)), ((1.0,),) * 2)
    return detection.FCOS(Pyramid(), 1, anchor_generator=anchors, head=FCOSHead(4, 1, 1, 0), **RESIZING)


def tiny_ssd() -> Any:
    backbone = Pyramid()
    backbone.out_channels = [4, 4]
    return detection.ssd.SSD(backbone, DefaultBoxGenerator([[2], [2]]), (96, 96), 2)


def published(name: str, **settings: Any) -> Any:
    return getattr(detection, name)(weights_backbone=None, num_classes=5, **settings)


# Each model, and whether it is exported with a list of pictures.
Detectors = dict[str, tuple[Callable[[], Any], bool]]
TINY: Detectors = {"retinanet": (tiny_retinanet, True), "fcos": (tiny_fcos, False), "ssd": (tiny_ssd, True)}
PUBLISHED: Detectors = {
    "retinanet": (partial(published, "retinanet_resnet50_fpn", **RESIZING), False),
    "retinanet_v2": (partial(published, "retinanet_resnet50_fpn_v2", **RESIZING), True),
    "fcos": (partial(published, "fcos_resnet50_fpn", **RESIZING), True),
    "ssdlite": (partial(published, "ssdlite320_mobilenet_v3_large"), True),
}


def enliven(net: Any, pictures: Any) -> None:
    """Scales each convolution to results of one size, so that scores are neither tied nor saturated."""

    def scale(layer: Any, _: Any, result: Any) -> Any:
        if layer not in scaled:
            scaled.add(layer)
            layer.weight /= 2 * result.std()
            return result / (2 * result.std())

    scaled: set[Any] = set()
    layers = [layer for layer in net.modules() if isinstance(layer, nn.Conv2d)]
    for layer in layers:
        if layer.bias is not None:
            layer.bias.zero_()
    if isinstance(net, detection.FCOS):
        # Its distances go through a ReLU, and would leave most boxes empty.
        net.head.regression_head.bbox_reg.bias.fill_(1)
    hooks = [layer.register_forward_hook(scale) for layer in layers]
    net(pictures)
    for hook in hooks:
        hook.remove()


def write(make: Callable[[], Any], as_list: bool, model: Path) -> None:
    """Writes `model`, a picture beside it, and torchvision's best detections with their threshold."""
    torch.manual_seed(0)
    pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT // 4, WIDTH // 4, 3), np.uint8)
    pixels = pixels.repeat(4, 0).repeat(4, 1)
    picture = torch.from_numpy(pixels).permute(2, 0, 1) / 255
    net = make().eval().requires_grad_(False)
    enliven(net, [picture])
    (found,) = net([picture])
    model.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(net, ([picture] if as_list else picture[None],), model, dynamo=False, opset_version=17)
    onnx.checker.check_model(model)
    Image.fromarray(pixels).save(model.with_name("picture.png"))
    rows = zip(*(found[key][:COUNT].tolist() for key in ("labels", "scores", "boxes")), strict=True)
    detections = [dict(zip(("id", "score", "box"), row, strict=True)) for row in rows]
    known = {"threshold": found["scores"][COUNT - 1 : COUNT + 1].mean().item(), "detections": detections}
    model.with_suffix(".json").write_text(json.dumps(known) + "\n")


if __name__ == "__main__":
    for name, (make, as_list) in TINY.items():
        write(make, as_list, FIXTURES / f"{name}.onnx")
