"""What stereo networks add: 3-D convolutions, and cost volumes that are written by slices."""

import numpy as np
from onnx import numpy_helper

from .net import Net


def volume_convolutions() -> Net:
    n = Net(18)
    x, pair = n.input("x", n.uniform(1, 8, 5, 4, 6)), n.input("pair", n.uniform(2, 4, 3, 4, 3))
    plain = n("Conv", x, n.weights(8, 8, 3, 3, 3), n.uniform(8), pads=[1] * 6)
    n["plain"] = n("Relu", n.batch_norm(plain, 8))
    n["uneven"] = n(
        "Conv",
        pair,
        n.weights(6, 2, 2, 3, 1),
        group=2,
        strides=[2, 1, 2],
        dilations=[3, 1, 1],
        pads=[3, 0, 0, 0, 1, 0],
        kernel_shape=[2, 3, 1],
    )
    n["same"] = n("Conv", x, n.weights(1, 8, 2, 1, 2), strides=[2, 2, 1], auto_pad="SAME_LOWER")
    doubling = {"strides": [2] * 3, "pads": [1] * 6, "output_padding": [1] * 3}
    n["transposed"] = n("ConvTranspose", x, n.weights(8, 4, 3, 3, 3), n.uniform(4), **doubling)
    n["transposed_groups"] = n(
        "ConvTranspose",
        pair,
        n.weights(4, 3, 2, 1, 2),
        n.uniform(6),
        group=2,
        strides=[3, 1, 2],
        dilations=[2, 1, 1],
    )
    n["trilinear"] = n("Resize", pair, "", "", [2, 4, 7, 8, 6], mode="linear")
    return n


def assigned(n: Net, data: str, ranges: list[range], updates: str) -> str:
    """`data[ranges] = updates` as the TorchScript exporter writes it, with each element's coordinates."""
    axes = [
        n("Reshape", n("Range", each.start, each.stop, each.step), [-1] + [1] * (len(ranges) - 1 - axis))
        for axis, each in enumerate(ranges)
    ]
    total = axes[0]
    for axis in axes[1:]:
        total = n("Add", total, axis)
    shape = n("Shape", total)
    coordinates = [n("Unsqueeze", n("Expand", axis, shape), [-1]) for axis in axes]
    return n("ScatterND", data, n("Concat", *coordinates, axis=-1), n("Expand", updates, shape))


def filled(n: Net, shape: list[int], number: float) -> str:
    return n("ConstantOfShape", shape, value=numpy_helper.from_array(np.array([number], np.float32)))


def cost_volumes() -> Net:
    n = Net(18)
    left, right = (n.input(name, n.uniform(1, 8, 8, 24)) for name in ("left", "right"))

    def difference(shift: int) -> str:
        return n("Sub", n("Slice", left, [shift], [24], [3]), n("Slice", right, [0], [24 - shift], [3]))

    traced = exported = filled(n, [1, 8, 5, 8, 24], 1)
    for shift in (1, 2, 4):
        ranges = [range(1), range(8), range(shift, shift + 1), range(8), range(shift, 24)]
        traced = assigned(n, traced, ranges, n("Unsqueeze", difference(shift), [2]))
        # With `dynamo=True`, each axis is turned to the front and written on its own.
        plane = n("Transpose", n("Gather", exported, shift, axis=2), perm=[3, 1, 2, 0])
        columns = np.arange(shift, 24)[:, None]
        plane = n("ScatterND", plane, columns, n("Transpose", difference(shift), perm=[3, 1, 2, 0]))
        plane = n("Unsqueeze", n("Transpose", plane, perm=[3, 1, 2, 0]), [2])
        exported = n("ScatterElements", exported, n("Expand", shift - 5, [1, 8, 1, 8, 24]), plane, axis=2)
    n["traced"], n["exported"] = traced, exported

    once = assigned(n, left, [range(1), range(1, 8), range(8), range(2, 22)], n.value(3.0))
    corner = n("Slice", right, [0, 0], [5, 3], [1, 2])
    n["overlapping"] = assigned(n, once, [range(1), range(5), range(4, 7), range(24)], corner)
    n["strided"] = assigned(n, left, [range(1), range(8), range(8), range(1, 24)[::2]], n.value(3.0))

    # HITNet's volume: the right picture is repeated for each disparity, and gathered from.
    columns = np.clip(np.arange(0, 24, 4) - np.arange(3)[:, None], 0, 23).reshape(1, 1, 3, 1, 6)
    repeated = n("Tile", n("Unsqueeze", right, [2]), [1, 1, 3, 1, 1])
    n["gathered"] = n("GatherElements", repeated, n("Tile", columns, [1, 8, 1, 8, 1]), axis=-1)
    return n


def matching_costs() -> Net:
    """Gathers and element-wise steps that the next step computes as it loads them."""
    n = Net(18)
    left, right = (n.input(name, n.uniform(1, 12, 24, 16)) for name in ("left", "right"))
    shifts = n.input("shifts", n.uniform(1, 12, 24, 1, low=0, high=22))

    # The sum of absolute differences at five disparities.
    columns = np.clip(np.arange(24)[:, None] - np.arange(5), 0, 23)
    shifted = n("Gather", right, columns, axis=2)
    differences = n("Abs", n("Sub", n("Tile", n("Unsqueeze", left, [3]), [1, 1, 1, 5, 1]), shifted))
    n["volume"] = n("ReduceSum", differences, [4], keepdims=0)

    # A linear warp along the rows, with a gather for each of the two neighbours.
    floor = n("Floor", shifts)
    neighbours = [
        n("GatherElements", right, n("Expand", n("Cast", at, to=7), [1, 12, 24, 16]), axis=2)
        for at in (floor, n("Add", floor, 1.0))
    ]
    n["warped"] = n("Add", n("Mul", neighbours[0], 0.25), n("Mul", neighbours[1], 0.75))

    # The readers take part of a result, under another shape and at offsets that split a vector.
    def rows(x: str) -> str:
        return n("Reshape", x, [12, 384])

    n["sliced"] = n("Relu", n("Slice", rows(n("Mul", left, right)), [1, 3], [11, 381], [0, 1]))
    n["aligned"] = n("Tanh", n("Slice", rows(n("Sub", left, right)), [8], [376], [1]))
    n["lengths"] = n("ReduceL2", n("Reshape", n("Max", left, right), [1152, 4]), [1])
    return n


MODELS = [volume_convolutions, cost_volumes, matching_costs]
