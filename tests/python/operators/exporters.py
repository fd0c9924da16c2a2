"""What exporters write for indexing, attention and unpooling, and for choices that depend on shapes."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from .net import Net


def indexing() -> Net:
    n = Net(18)
    x = n.input("x", n.uniform(2, 6, 4, 5))
    pooled = n("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    n["gather_blocks"] = n("GatherND", pooled, np.array([[[1, 5], [0, -1]], [[0, 2], [1, 5]]]))
    n["gather_per_batch"] = n("GatherND", x, np.array([[[3], [0]], [[5], [1]]]), batch_dims=1)
    planes = np.broadcast_to(np.array([3, 0, 3]).reshape(3, 1), (2, 6, 3, 5))
    n["gather_planes"] = n("GatherElements", pooled, planes, axis=2)
    n["gather_elements"] = n("GatherElements", x, n.rng.integers(-5, 5, (2, 3, 4, 7)), axis=-1)

    updates = n("Neg", n("Slice", x, [0], [2], [1]))
    channels = np.array([[[0, 4], [0, 1]], [[1, 4], [1, 1]]])
    n["assign_channels"] = n.conv(n("ScatterND", pooled, channels, updates), 6, 4, 3)
    planes = np.broadcast_to(np.array([5, 2]).reshape(2, 1, 1), (2, 2, 4, 5))
    n["assign_planes"] = n("ScatterElements", pooled, planes, updates, axis=1)
    shuffled = n.rng.uniform(size=(2, 6, 4, 5)).argsort(axis=1)[:, :2]
    n["assign_elements"] = n("ScatterElements", x, shuffled, updates, axis=1)
    n["upper_triangle"], n["lower_triangle"] = n("Trilu", x, 1), n("Trilu", pooled, -1, upper=0)

    n["last_chunk"] = n("SequenceAt", n("SplitToSequence", pooled, 4, axis=1), -1)
    rows = n("SplitToSequence", x, axis=2, keepdims=0)
    n["stacked"] = n("ConcatFromSequence", rows, axis=0, new_axis=1)
    n["joined"] = n("ConcatFromSequence", n("SequenceConstruct", x, updates), axis=1)
    return n


def products() -> Net:
    n = Net(18)
    q, k = n.input("q", n.uniform(1, 2, 6, 4)), n.input("k", n.uniform(1, 2, 5, 4))
    n["attention"] = n("Einsum", q, k, equation="bhid,bhjd->bhij")
    n["with_weights"] = n("Einsum", q, n.weights(3, 2), equation="bchw, oc -> bohw")
    n["ellipsis"] = n("Einsum", q, n.weights(4, 3), equation="...d,de")
    n["sum_and_transpose"] = n("Einsum", q, equation="bchw->wc")
    n["three_terms"] = n("Einsum", q, k, n.weights(5, 3), equation="bhid,bhjd,je->bie")
    volume = n("Pad", n("Unsqueeze", n("Mul", q, q), [1]), [0, 0, 1, 0, 0, 0, 0, 1, 0, 0])
    n["mean_across_channels"] = n("AveragePool", volume, kernel_shape=[3, 1, 1])
    gain, bias, mean, variance = n.uniform(4, 4, low=0.5, high=1)
    weights = n.many(
        3, "BatchNormalization", n.uniform(1, 4, 2), gain, bias, mean, variance, training_mode=1
    )[0]
    n["standardised_weights"] = n("Conv", q, n("Reshape", weights, [4, 2, 1, 1]))
    n["running_sum"] = n("CumSum", q, 2)
    n["running_sum_back"] = n("CumSum", q, -1, exclusive=1, reverse=1)
    return n


def branch(operator: str, *inputs: str, **attributes: Any) -> onnx.GraphProto:
    node = helper.make_node(operator, inputs, [f"inner_{operator}"], **attributes)
    result = helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
    return helper.make_graph([node], operator, [], [result])


def branches() -> Net:
    n = Net(18)
    x = n.input("x", n.uniform(1, 3, 4, 5))
    for axis in (0, 1):
        single = n("Equal", n("Gather", n("Shape", x), axis), 1)
        n[f"if_axis_{axis}_is_single"] = n(
            "If", single, then_branch=branch("Tanh", x), else_branch=branch("Softmax", x, axis=1)
        )
    return n


def exact_positions() -> Net:
    n = Net(18)
    # Few levels, so that windows hold ties, which the first tap wins.
    x = n.input("x", n.rng.integers(-3, 4, (1, 3, 8, 12)).astype(np.float32))
    for kernel in ([2, 2], [4, 3]):
        window = {"kernel_shape": kernel, "strides": kernel}
        pooled, peaks = n.many(2, "MaxPool", x, **window)
        n[f"unpool_{kernel[0]}"] = n("MaxUnpool", n("Add", pooled, 0.5), peaks, **window)
    # PyTorch counts positions from each plane's start, and scatters into a flat tensor.
    pooled, peaks = n.many(2, "MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    starts = n("Slice", n.many(2, "MaxPool", x, kernel_shape=[1, 1])[1], [0, 0], [1, 1], [2, 3])
    flat = n("Reshape", n("Add", n("Sub", peaks, starts), np.arange(3).reshape(1, 3, 1, 1) * 96), [-1])
    zeros, values = n("ConstantOfShape", [288]), n("Reshape", pooled, [-1])
    n["unpool_by_scatter"] = n("ScatterND", zeros, n("Unsqueeze", flat, [-1]), values)
    ids = n("ArgMax", x, axis=1)
    n["ids_from_one"] = n("Add", ids, 1)
    n["ids_masked"] = n("Mul", ids, n("Cast", n("Greater", n("ReduceMax", x, [1]), 1.5), to=7))
    n["shrink"] = n("Shrink", x, lambd=1.5, bias=0.5)
    return n


MODELS = [indexing, products, branches, exact_positions]
