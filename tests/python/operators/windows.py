"""Convolutions, pools and resizes, with their attributes."""

from itertools import product
from typing import Any

import numpy as np

from .net import Net


def convolutions() -> Net:
    n = Net()
    x, image = n.input("x", n.uniform(2, 12, 7, 6)), n.input("image", n.uniform(1, 3, 19, 22))
    n["stem_7x7_stride_2"] = n.conv(image, 3, 24, 7, strides=[2, 2])
    n["stem_3x3_valid"] = n.conv(image, 3, 64, 3, strides=[2, 2], auto_pad="VALID")
    n["patches"] = n.conv(image, 3, 40, 4, strides=[4, 4], pads=[0] * 4)
    for channels in (1, 2, 3, 4, 6, 21):
        y = n.conv(x, 12, channels)
        n[f"to_{channels}_channels"] = y
        n[f"from_{channels}_channels"] = n.conv(y, channels, 8, 3)
    n["no_bias"] = n("Conv", x, n.weights(8, 12, 3, 3))
    n["pointwise_strided"] = n.conv(x, 12, 24, strides=[2, 2])
    n["pointwise_padded"] = n.conv(x, 12, 8, pads=[1, 1, 1, 1])
    n["kernel_1x5"] = n("Conv", x, n.weights(6, 12, 1, 5), pads=[0, 2, 0, 2])
    n["kernel_3x1_strides_1x2"] = n("Conv", x, n.weights(6, 12, 3, 1), strides=[1, 2])
    n["dilated"] = n.conv(x, 12, 8, 3, dilations=[2, 3], pads=[2, 3, 2, 3])
    n["dilated_beyond_input"] = n.conv(x, 12, 8, 3, dilations=[12, 12], pads=[12] * 4)
    n["asymmetric_pads"] = n.conv(x, 12, 8, 3, pads=[0, 2, 1, 0])
    for mode in ("SAME_UPPER", "SAME_LOWER"):
        n[mode.lower()] = n.conv(x, 12, 8, 4, strides=[2, 2], auto_pad=mode)
    n["pad_then_conv"] = n.conv(n("Pad", x, [0, 0, 0, 1, 0, 0, 1, 2]), 12, 4, 3, strides=[2, 2])
    n["whole_input"] = n("Conv", x, n.weights(5, 12, 7, 6))
    n["one_dimensional"] = n(
        "Conv", n("Reshape", x, [2, 12, -1]), n.weights(4, 12, 3), strides=[2], pads=[1, 0]
    )
    return n


def grouped_and_transposed() -> Net:
    n = Net()
    x = n.input("x", n.uniform(2, 12, 7, 6))
    for groups, channels in [(2, 6), (3, 24), (4, 4), (6, 12)]:
        n[f"groups_{groups}"] = n.conv(x, 12, channels, 3, groups)
    n["grouped_pointwise"] = n.conv(x, 12, 21, 1, 3)
    for multiplier in (1, 2, 6):
        n[f"depthwise_times_{multiplier}"] = n.conv(x, 12, 12 * multiplier, 3, 12)
    n["depthwise_1x1"] = n.conv(x, 12, 12, 1, 12)
    n["depthwise_dilated"] = n.conv(x, 12, 12, 3, 12, dilations=[2, 2], pads=[2] * 4)
    n["depthwise_same_stride_2"] = n.conv(x, 12, 12, 3, 12, strides=[2, 2], auto_pad="SAME_UPPER")
    for channels in (3, 21, 72, 136):
        y = n.conv(x, 12, channels)
        n[f"depthwise_5x5_stride_2_of_{channels}"] = n.conv(
            y, channels, channels, 5, channels, strides=[2, 2]
        )
    transposed: dict[str, tuple[int, dict[str, Any]]] = {
        "2x2_stride_2": (2, {"strides": [2, 2]}),
        "4x4_stride_2": (4, {"strides": [2, 2], "pads": [1] * 4}),
        "output_padding": (3, {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        "stride_1": (3, {}),
        "stride_beyond_kernel": (2, {"strides": [3, 1], "pads": [0, 1, 1, 0]}),
        "dilated": (2, {"strides": [2, 3], "dilations": [2, 2]}),
        "output_shape": (3, {"strides": [2, 2], "output_shape": [14, 12]}),
        "same_upper": (3, {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        "same_lower": (3, {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        "grouped": (2, {"strides": [2, 2], "group": 4}),
        "depthwise": (4, {"strides": [2, 2], "group": 12, "pads": [1] * 4}),
    }
    for name, (kernel, attributes) in transposed.items():
        groups = attributes.get("group", 1)
        each = 1 if groups == 12 else 3
        weights, bias = n.weights(12, each, kernel, kernel) / 2, n.uniform(each * groups)
        n[f"transposed_{name}"] = n("ConvTranspose", x, weights, bias, **attributes)
    n["transposed_wide"] = n("ConvTranspose", x, n.weights(12, 16, 2, 3), n.uniform(16), strides=[2, 3])
    return n


def pools() -> Net:
    n = Net(19)
    x, wide = n.input("x", n.uniform(2, 3, 10, 9)), n.input("wide", n.uniform(1, 40, 8, 8, high=0.5))
    variants: dict[str, dict[str, Any]] = {
        "2x2": {"kernel_shape": [2, 2], "strides": [2, 2]},
        "padded": {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4},
        "ceil": {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
        "ceil_padded": {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1},
        "asymmetric": {"kernel_shape": [3, 2], "strides": [1, 2], "pads": [0, 1, 2, 0]},
        "same_upper": {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
        "same_lower": {"kernel_shape": [2, 2], "auto_pad": "SAME_LOWER"},
        "dilated": {"kernel_shape": [2, 2], "dilations": [2, 3], "pads": [1] * 4},
    }
    for (name, attributes), operator in product(variants.items(), ("MaxPool", "AveragePool")):
        n[f"{operator}_{name}"] = n(operator, x, **attributes)
    for name in ("padded", "ceil_padded", "asymmetric"):
        n[f"AveragePool_{name}_counted"] = n("AveragePool", wide, count_include_pad=1, **variants[name])
        n[f"MaxPool_{name}_wide"] = n("MaxPool", wide, **variants[name])
    n["LpPool"] = n("LpPool", x, p=2, **variants["2x2"])
    n["whole_window"] = n("AveragePool", wide, kernel_shape=[8, 8])
    n["one_dimensional"] = n("MaxPool", n("Reshape", x, [2, 3, -1]), kernel_shape=[3], strides=[2])
    for operator, source in product(("GlobalAveragePool", "GlobalMaxPool"), (x, wide)):
        n[f"{operator}_{source}"] = n(operator, source)
    return n


def resizes() -> Net:
    n = Net(19)
    x, wide = n.input("x", n.uniform(2, 3, 5, 4)), n.input("wide", n.uniform(1, 24, 6, 9))

    def resize(source: str, size: list[int], **attributes: Any) -> str:
        return n("Resize", source, "", "", size, axes=[2, 3], **attributes)

    for mode in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"):
        how = {"coordinate_transformation_mode": mode}
        n[f"linear_{mode}_up"] = resize(x, [12, 7], mode="linear", **how)
        n[f"linear_{mode}_down"] = resize(wide, [4, 5], mode="linear", **how)
        n[f"linear_{mode}_to_one_row"] = resize(x, [1, 8], mode="linear", **how)
        n[f"cubic_{mode}"] = resize(x, [7, 3], mode="cubic", **how)
        for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
            n[f"nearest_{mode}_{rounding}"] = resize(x, [9, 3], nearest_mode=rounding, **how)
    n["nearest_repeat"] = n("Resize", wide, "", [1.0, 1, 2, 3])
    n["nearest_repeat_narrow"] = n("Resize", x, "", [1.0, 1, 2, 2])
    n["linear_fractional_scale"] = n("Resize", x, "", [1.0, 1, 1.7, 0.8], mode="linear")
    n["linear_from_one_pixel"] = resize(n("GlobalMaxPool", wide), [3, 4], mode="linear")
    n["linear_antialias"] = resize(wide, [3, 4], mode="linear", antialias=1)
    n["cubic_exclude_outside"] = resize(x, [8, 8], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    n["linear_nhwc"] = n("Resize", n("Transpose", x, perm=[0, 2, 3, 1]), "", [1.0, 2, 2, 1], mode="linear")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 1.5}
    region = [0, 0, 0.2, 0.3, 1, 1, 0.9, 1.3]
    n["crop_and_resize"] = n("Resize", x, region, "", [2, 3, 4, 5], mode="linear", **crop)
    return n


def opset_9() -> Net:
    """Operators whose attributes later became inputs, or whose meaning changed."""
    n = Net(9)
    x = n.input("x", n.uniform(2, 6, 5, 4))
    for mode in ("nearest", "linear"):
        n[f"upsample_{mode}"] = n("Upsample", x, [1.0, 1, 2, 3], mode=mode)
        n[f"upsample_{mode}_fractional"] = n("Upsample", x, [1.0, 1, 1.5, 2.5], mode=mode)
    for operator, axis in product(("Softmax", "LogSoftmax"), (1, 2, 3)):
        n[f"{operator}_from_axis_{axis}"] = n(operator, n("Mul", x, 2.0), axis=axis)
    n["clip"] = n("Clip", x, min=-0.5, max=1.0)
    n["pad"] = n("Pad", x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5)
    n["slice"] = n("Slice", x, starts=[1, -3], ends=[4, 1000], axes=[1, 3])
    n["split_first"], n["split_second"] = n.many(2, "Split", x, axis=1, split=[2, 4])
    n["unsqueeze"] = n("Unsqueeze", n("ReduceSum", x, axes=[1], keepdims=0), axes=[0, 3])
    n["dropout"] = n.many(2, "Dropout", n("Relu", x), ratio=0.5)[0]
    n["filled"] = n("Add", x, n("Cos", n("ConstantOfShape", np.array([6, 1, 1]))))
    return n


MODELS = [convolutions, grouped_and_transposed, pools, resizes, opset_9]
