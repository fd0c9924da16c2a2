"""The patterns of real networks, and the awkward ones for a planner that fuses and writes in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .net import Net


def fusions() -> Net:
    n = Net(14)
    x = n.input("x", n.uniform(2, 24, 5, 4))
    activations: dict[str, Callable[[str], str]] = {
        "relu": lambda y: n("Relu", y),
        "relu6": lambda y: n("Clip", n("Mul", y, 3.0), 0.0, 6.0),
        "hardswish": lambda y: n("HardSwish", y),
        "prelu": lambda y: n("PRelu", y, n.uniform(24, 1, 1) / 4),
        "silu": lambda y: n("Mul", y, n("Sigmoid", y)),
    }
    for name, activate in activations.items():
        n[f"conv_{name}"] = activate(n.batch_norm(n.conv(x, 24, 24), 24))
        n[f"conv_residual_{name}"] = activate(n("Add", n.conv(x, 24, 24, 3 if name == "relu" else 1), x))
        n[f"depthwise_residual_{name}"] = activate(n("Add", x, n.conv(x, 24, 24, 3, 24)))
    n["residual_after_relu"] = n("Add", n("Relu", n.conv(x, 24, 24)), x)
    n["two_convs_added"] = n("Relu", n("Add", n.conv(x, 24, 40), n.conv(x, 24, 40)))
    n["broadcast_residual"] = n("Relu", n("Add", n.conv(x, 24, 24), n("GlobalMaxPool", x)))
    n["residual_subtracted"] = n("Sub", x, n.conv(x, 24, 24))
    n["norm_before_conv"] = n.conv(n("Relu", n.batch_norm(x, 24)), 24, 6, 3)
    shared = n.conv(x, 24, 21)
    n["added_to_itself"] = n("Add", shared, shared)
    n["relu_of_an_output"] = n("Relu", shared)
    n["norm_of_an_output"] = n.batch_norm(shared, 21)
    n["output_after_its_readers"] = shared

    wide = n("HardSwish", n.conv(x, 24, 72))
    wide = n("Relu", n.conv(wide, 72, 72, 5, 72))
    gate = n.conv(n("Relu", n.conv(n("GlobalAveragePool", wide), 72, 21)), 21, 72)
    excited = n("Mul", n("HardSigmoid", gate), wide)
    n["squeeze_and_excite"] = n("Add", n.conv(excited, 72, 24), x)
    n["spatial_attention"] = n("Mul", x, n("Sigmoid", n.conv(x, 24, 1, 3)))
    features = n("Flatten", n("GlobalAveragePool", n("Relu", n.conv(x, 24, 136))))
    n["classifier"] = n("Softmax", n("Gemm", features, n.weights(10, 136), n.uniform(10), transB=1))
    n["flattened_planes"] = n("Gemm", n("Flatten", x), n.weights(6, 480), transB=1)
    return n


def picture_norms() -> Net:
    """Group and instance norms as PyTorch exports them. The picture is large enough to be summed in runs."""
    n = Net()
    x = n.conv(n.input("x", n.uniform(1, 3, 27, 29)), 3, 32, 5)
    for groups in (1, 8):
        grouped = n("Reshape", x, [0, groups, -1])
        normal = n("InstanceNormalization", grouped, np.ones(groups), np.zeros(groups))
        y = n("Mul", n("Reshape", normal, [1, 32, 27, 29]), n.uniform(32, 1, 1))
        n[f"groups_{groups}"] = n.conv(n("Relu", n("Add", y, n.uniform(32, 1, 1))), 32, 8)
    y = n.conv(x, 32, 32, 3, 8, pads=[4] * 4)
    n["instances"] = n.conv(n("InstanceNormalization", y, n.uniform(32), n.uniform(32)), 32, 8)
    return n


def concats() -> Net:
    n = Net()
    x = n.input("x", n.uniform(2, 12, 5, 6))

    def branch(channels: int, source: str = x, depth: int = 12, kernel: int = 1) -> str:
        return n("Relu", n.conv(source, depth, channels, kernel))

    def join(*parts: str) -> str:
        return n("Concat", *parts, axis=1)

    def fire(source: str, depth: int, squeezed: int, half: int) -> str:
        narrow = branch(squeezed, source, depth)
        return join(branch(half, narrow, squeezed), branch(half, narrow, squeezed, 3))

    pooled = n("MaxPool", fire(x, 12, 8, 32), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    n["fire_modules"] = fire(pooled, 64, 16, 64)
    n["odd_pieces"] = n.conv(join(branch(1), branch(3), branch(21), branch(2), branch(6)), 33, 4, 3)
    n["nested"] = n.conv(
        join(join(branch(8), branch(16)), join(branch(8), join(branch(4), branch(4)))), 40, 8
    )
    twice = branch(8)
    n["same_value_twice"] = n.conv(join(twice, twice, branch(8)), 24, 8)
    piece, other = branch(8), branch(24)
    n["piece_in_one_concat"] = join(piece, other)
    n["piece_in_another"] = join(branch(16), piece)
    n["piece_read_by_conv"] = n.conv(other, 24, 8, 3)
    n["piece_as_residual"] = join(n("Relu", n("Add", n.conv(x, 12, 24), other)), branch(8))
    n["piece_as_output"] = piece
    n["input_and_constant_pieces"] = join(x, n.value(n.uniform(2, 4, 5, 6)), branch(8))
    peak = n("MaxPool", other, kernel_shape=[3, 3], pads=[1] * 4)
    spread = n("Resize", n("GlobalAveragePool", other), "", "", [2, 24, 5, 6], mode="linear")
    n["pieces_of_every_kind"] = n.conv(
        join(peak, n.conv(other, 24, 24, 3, 24), spread, n("Tanh", other)), 96, 4
    )
    dense = branch(8)
    for depth in (8, 16, 24):
        dense = join(dense, branch(8, n("Relu", n.batch_norm(dense, depth)), depth, 3))
    n["dense_block"] = dense
    for axis in (0, 2, 3):
        n[f"along_axis_{axis}"] = n.conv(n("Concat", branch(8), branch(8), axis=axis), 8, 4)

    left, right = n.many(2, "Split", branch(24), axis=1)
    groups = n("Reshape", join(left, branch(12, right)), [2, 2, 12, 5, 6])
    shuffled = n("Reshape", n("Transpose", groups, perm=[0, 2, 1, 3, 4]), [2, 24, 5, 6])
    n["channel_shuffle"] = n.conv(shuffled, 24, 24, 3, 24)
    for start, end in [(0, 8), (8, 24), (3, 9)]:
        n[f"conv_of_channels_{start}_to_{end}"] = n.conv(
            n("Slice", other, [start], [end], [1]), end - start, 8, 3
        )
    corners = [
        n("Slice", x, [row, column], [row + 4, 6], [2, 3], [2, 2]) for row in (0, 1) for column in (0, 1)
    ]
    n["focus"] = n.conv(join(*corners), 48, 8)
    return n


def mobile_blocks() -> Net:
    """Chains of layers that a GPU may run as one kernel, large enough for several blocks of threads."""
    n = Net(14)
    x = n.input("x", n.uniform(2, 16, 21, 19))

    def silu(y: str) -> str:
        return n("Mul", y, n("Sigmoid", y))

    def expanded(channels: int, kernel: int, **more: Any) -> str:
        wide = n("Clip", n.conv(x, 16, channels), 0.0, 6.0)
        return n("HardSwish", n.conv(wide, channels, channels, kernel, channels, **more))

    n["inverted_residual"] = n("Add", n.conv(expanded(96, 3), 96, 16), x)
    n["strided"] = expanded(72, 5, strides=[2, 2])
    n["dilated"] = expanded(40, 3, dilations=[2, 2], pads=[2] * 4)
    n["large_window"] = n.conv(x, 16, 16, 7, 16)
    wide = expanded(136, 3, strides=[2, 2], auto_pad="SAME_UPPER")
    gate = n("Sigmoid", n.conv(silu(n.conv(n("GlobalAveragePool", wide), 136, 6)), 6, 136))
    n["squeeze_and_excite"] = n.conv(n("Mul", wide, gate), 136, 24)
    return n


def dense_block() -> Net:
    """As torchvision writes it: each layer joins all the pieces before it anew."""
    n = Net()
    pieces = [n.conv(n.input("x", n.uniform(1, 8, 9, 10)), 8, 16)]
    for depth, kernel in [(16, 1), (24, 3), (32, 1)]:
        joined = n("Concat", *pieces, axis=1)
        pieces.append(n.conv(n("Relu", n.batch_norm(joined, depth)), depth, 8, kernel))
    n["block"] = n.conv(n("Concat", *pieces, axis=1), 40, 8)
    # These pieces are copied to their places.
    moved = [n.input("y", n.uniform(1, 8, 9, 10)), n("Slice", pieces[0], [0], [8], [1]), n("Neg", pieces[1])]
    first_two = n.conv(n("Concat", *moved[:2], axis=1), 16, 24)
    n["copied_pieces"] = n("Add", first_two, n("Concat", *moved, axis=1))
    return n


def nhwc_uint8() -> Net:
    """As tf2onnx writes a network: bytes in, and two transposes around each window."""
    n = Net(11)
    image = n.input("image", n.rng.integers(0, 256, (1, 13, 11, 3), np.uint8))

    def planar(y: str, operator: Callable[[str], str]) -> str:
        return n("Transpose", operator(n("Transpose", y, perm=[0, 3, 1, 2])), perm=[0, 2, 3, 1])

    x = n("Sub", n("Div", n("Cast", image, to=1), 127.5), 1.0)
    x = planar(n("Pad", x, [0, 0, 0, 0, 0, 1, 1, 0]), lambda y: n.conv(y, 3, 12, 3, strides=[2, 2]))
    x = n("Clip", n("Add", n("Mul", x, n.uniform(12)), n.uniform(12)), 0.0, 6.0)
    x = n("Add", x, planar(x, lambda y: n.conv(y, 12, 12, 3, 12)))
    x = n("Mul", x, n("Sigmoid", n("ReduceMean", x, axes=[1, 2])))
    x = n("Concat", x, planar(x, lambda y: n("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4)), axis=3)
    logits = planar(x, lambda y: n.conv(y, 24, 21))
    none = np.zeros(0, np.float32)
    n["logits"] = planar(logits, lambda y: n("Resize", y, none, none, [1, 21, 13, 11], mode="linear"))
    n["probabilities"] = n("Softmax", logits, axis=3)
    n["dense"] = n("MatMul", n("Reshape", x, [1, -1]), n.weights(4, 7 * 6 * 24).T)
    n["dense_per_pixel"] = n("MatMul", x, n.weights(6, 24).T)
    return n


def ports_fp16() -> Net:
    n = Net()
    x = n.input("x", n.uniform(1, 4, 6, 5).astype(np.float16))
    n.input("unused", n.uniform(3))
    n.graph.output.add(name=x)
    n["constant"] = n.uniform(2, 3)
    wide = n("Cast", x, to=1)
    y = n("Relu", n.conv(wide, 4, 6, 3))
    n["result"] = y
    n["result_again"] = y
    n["result_reshaped"] = n("Reshape", y, [6, 30])
    n["input_reshaped"] = n("Flatten", x)
    n["scalar"] = n("ReduceMax", y, keepdims=0)
    n["fp16"] = n("Cast", n("Abs", wide), to=10)
    n["int64_shape"] = n("Shape", y)
    return n


MODELS = [fusions, picture_norms, concats, mobile_blocks, dense_block, nhwc_uint8, ports_fp16]
