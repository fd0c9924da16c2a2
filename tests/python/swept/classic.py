"""Classifiers, segmenters and the older transformers."""

import importlib
from functools import partial
from typing import Any

import timm
import torchvision
import transformers

from .subject import Subject, hugging_face, picture

TORCHVISION = [
    "densenet121", "efficientnet_v2_s", "googlenet", "mnasnet0_5", "mobilenet_v3_small", "regnet_y_400mf",
]  # fmt: skip
TIMM = [
    "convnextv2_atto", "deit_tiny_distilled_patch16_224", "eca_nfnet_l0", "edgenext_xx_small",
    "efficientformerv2_s0", "efficientvit_b0", "eva02_tiny_patch14_224", "fastvit_t8", "ghostnetv2_100",
    "levit_128s", "mobilenetv4_conv_small", "mobilevit_xxs", "mobilevitv2_050", "poolformerv2_s12",
    "repvit_m0_9", "resnest14d", "resnetv2_50x1_bit", "swin_tiny_patch4_window7_224",
    "tf_efficientnet_lite0", "tiny_vit_5m_224", "xcit_nano_12_p16_224",
]  # fmt: skip
SEGMENTERS = [
    "DeepLabV3Plus", "FPN", "Linknet", "MAnet", "PAN", "PSPNet", "Segformer", "UPerNet", "Unet",
    "UnetPlusPlus",
]  # fmt: skip


def segmenter(name: str) -> Any:
    library = importlib.import_module("segmentation_models_pytorch")
    return getattr(library, name)("resnet18", encoder_weights=None, classes=3)


def subjects() -> dict[str, Subject]:
    found: dict[str, Subject] = {}
    for name in TORCHVISION:
        found[f"torchvision-{name}"] = Subject(
            partial(torchvision.models.get_model, name), picture(64), "classify"
        )
    for name in ["convnext_tiny", "maxvit_t", "swin_t", "swin_v2_t", "vit_b_32"]:
        found[f"torchvision-{name}"] = Subject(
            partial(torchvision.models.get_model, name), picture(224), "classify"
        )
    deeplab = partial(torchvision.models.get_model, "deeplabv3_mobilenet_v3_large", weights_backbone=None)
    found["torchvision-deeplabv3"] = Subject(deeplab, picture(64), "segment")
    for name in TIMM:
        side = 256 if "mobilevit" in name else 224
        task = "embed" if name.startswith("eva02") else "classify"  # That one comes with no head.
        found[f"timm-{name}"] = Subject(partial(timm.create_model, name), picture(side), task)
    for name in SEGMENTERS:
        make = partial(segmenter, name)
        found[f"smp-{name}"] = Subject(make, picture(128), "segment")
    small = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 128}
    resnet = transformers.ResNetConfig(depths=[1, 1, 1, 1], out_features=["stage4"])
    dpt = {"backbone_out_indices": [0, 1, 2, 3], "neck_hidden_sizes": [8, 16, 32, 32], "image_size": 224}
    detr = {"backbone_config": resnet, "encoder_layers": 1, "decoder_layers": 2, "num_labels": 91}
    table: list[tuple[str, str, dict[str, Any], str]] = [
        ("ViTForImageClassification", "ViT", small, "classify"),
        ("Dinov2Model", "Dinov2", {**small, "image_size": 518, "patch_size": 14}, "embed"),
        ("SwinForImageClassification", "Swin", {"depths": [2, 2, 2, 2], "embed_dim": 24}, "classify"),
        ("ConvNextForImageClassification", "ConvNext", {"depths": [1, 1, 1, 1]}, "classify"),
        ("SegformerForSemanticSegmentation", "Segformer", {"num_labels": 5}, "segment"),
        ("DPTForDepthEstimation", "DPT", {**small, **dpt, "fusion_hidden_size": 32}, "depth"),
        ("DetrForObjectDetection", "Detr", detr, "detect"),
    ]
    for model, config, settings, task in table:
        found[f"transformers-{config}"] = Subject(
            partial(hugging_face, model, config, **settings), picture(224), task
        )
    return found
