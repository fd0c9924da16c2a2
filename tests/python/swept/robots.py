"""The models that robots run today: either as published, or with few layers and a small picture.

usage: python -m swept.robots NAME torchscript|dynamo FOLDER    exports one as published
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import timm
import transformers
from torch import nn

from .subject import Subject, build, export, hugging_face, picture
from .written import Crnn, Matting, Stereo

DETECTIONS = ("logits", "pred_boxes")


def vit_small(full: bool) -> dict[str, Any]:
    if full:
        return {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 12}
    return {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 4}


def with_lively_weights(net: Any) -> Any:
    """The library's small weights would leave outputs below fp16's normal range, and scores tied."""
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    for name, layer in net.named_modules():
        if isinstance(layer, nn.Linear) and layer.weight.abs().max() == 0:
            nn.init.normal_(layer.weight, std=0.02 if "bbox" in name else 0.01)
    return net


def depth_anything(full: bool) -> Any:
    backbone = transformers.Dinov2Config(
        **vit_small(full),
        image_size=518,
        patch_size=14,
        out_indices=[3, 6, 9, 12] if full else [1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    settings = {"backbone_config": backbone, "reassemble_hidden_size": backbone.hidden_size}
    return with_lively_weights(hugging_face("DepthAnythingForDepthEstimation", "DepthAnything", **settings))


def dinov3(full: bool) -> Any:
    return hugging_face("DINOv3ViTModel", "DINOv3ViT", **vit_small(full), num_register_tokens=4)


def detector(model: str, full: bool, **settings: Any) -> Any:
    decoder = {"decoder_layers": 3} if full else {"decoder_layers": 2, "num_queries": 30}
    net = hugging_face(f"{model}ForObjectDetection", model, num_labels=80, **decoder, **settings)
    return with_lively_weights(net)


def rf_detr(full: bool) -> Any:
    backbone = transformers.RfDetrDinov2Config(
        **vit_small(full),
        image_size=384 if full else 128,
        patch_size=16,
        num_windows=2,
        out_indices=[3, 6, 9, 12] if full else [2, 4],
    )
    return detector("RfDetr", full, backbone_config=backbone, group_detr=1)


def real_time_detr(model: str, full: bool, backbone: Any, **settings: Any) -> Any:
    return detector(
        model,
        full,
        backbone_config=backbone,
        encoder_in_channels=backbone.hidden_sizes[1:],
        hidden_expansion=0.5,
        num_denoising=0,
        freeze_backbone_batch_norms=False,
        **settings,
    )


def d_fine(full: bool) -> Any:
    widths = [64, 256, 512, 1024]
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, *widths[:3]],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=widths,
        hidden_sizes=widths,
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3 if full else 1] * 4,
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4],
    )
    return real_time_detr("DFine", full, backbone, depth_mult=0.34, decoder_n_points=[3, 6, 3])


def rt_detr_v2(full: bool) -> Any:
    backbone = transformers.RTDetrResNetConfig(
        layer_type="basic",
        depths=[2 if full else 1] * 4,
        hidden_sizes=[64, 128, 256, 512],
        out_indices=[2, 3, 4],
    )
    return real_time_detr("RTDetrV2", full, backbone)


def subjects(full: bool) -> dict[str, Subject]:
    def sized(published: int, small: int) -> int:
        return published if full else small

    timm_dinov3 = partial(timm.create_model, "vit_small_patch16_dinov3", depth=sized(12, 2))
    segformer = partial(hugging_face, "SegformerForSemanticSegmentation", "Segformer", num_labels=19)
    stereo = partial(Stereo, sized(32, 8), sized(192, 32))
    view = (1, 3, sized(256, 32), sized(512, 64))
    frame = sized(512, 128)
    state = (1, Matting.STATE_CHANNELS, frame // 16, frame // 16)
    line = (1, 1, 32, sized(256, 96))
    return {
        "depth-anything-v2": Subject(partial(depth_anything, full), picture(sized(518, 126)), "depth"),
        "dinov3": Subject(partial(dinov3, full), picture(sized(224, 96)), "embed"),
        "dinov3-timm": Subject(timm_dinov3, picture(sized(256, 96)), "embed"),
        "rf-detr": Subject(partial(rf_detr, full), picture(sized(384, 128)), "detect", DETECTIONS),
        "d-fine": Subject(partial(d_fine, full), picture(sized(640, 128)), "detect", DETECTIONS),
        "rt-detr-v2": Subject(partial(rt_detr_v2, full), picture(sized(640, 128)), "detect", DETECTIONS),
        "segformer-b0": Subject(segformer, picture(sized(512, 128)), "segment"),
        "matting": Subject(Matting, [*picture(frame), state], "raw"),
        "stereo": Subject(stereo, [view, view], "raw"),
        "crnn-lstm": Subject(partial(Crnn, nn.LSTM, sized(256, 32)), [line], "text"),
        "crnn-gru": Subject(partial(Crnn, nn.GRU, sized(256, 32)), [line], "text"),
    }


class MeanDetection(nn.Module):  # type: ignore[misc]
    """Random weights give nearly tied queries, which fp16 ranks in another order. Their mean stays."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, picture: Any) -> Any:
        return tuple(rows.mean(1) for rows in self.net(picture))


if __name__ == "__main__":
    name, exporter, folder = sys.argv[1:]
    subject = subjects(full=True)[name]
    net, inputs = build(subject)
    export(
        MeanDetection(net).eval() if subject.task == "detect" else net,
        inputs,
        exporter == "dynamo",
        Path(folder),
    )
