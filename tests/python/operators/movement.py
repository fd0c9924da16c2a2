"""Operators that only move elements."""

from itertools import permutations

import numpy as np

from .net import Net

END = np.iinfo(np.int64).max


def movement() -> Net:
    n = Net(19)
    x = n.input("x", n.uniform(2, 12, 4, 6))
    # Read through a pool as well, which a planner holds in its own layout.
    pooled = n("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    for perm in [*permutations(range(4))][1::4]:
        n["transpose_" + "".join(map(str, perm))] = n("Transpose", pooled, perm=perm)
    n["transpose_six_axes"] = n("Transpose", n("Reshape", x, [2, 3, 4, 2, 2, 6]))
    n["reshape"], n["flatten"] = n("Reshape", pooled, [0, -1, 3]), n("Flatten", pooled, axis=2)
    n["reshape_then_conv"] = n.conv(n("Reshape", pooled, [1, 6, 8, 12]), 6, 4, 3)
    n["squeeze"] = n("Squeeze", n("Unsqueeze", x, [0, -1]), [0])
    batch = n("Unsqueeze", n("Gather", n("Shape", x), 0), [0])
    half = n("Div", n("Shape", x, start=1, end=2), 2)
    n["reshape_by_shape_arithmetic"] = n("Reshape", x, n("Concat", batch, half, [-1], axis=0))
    n["slice_to_the_end"] = n("Slice", pooled, [1, 2], [END, END], [1, 3])
    n["slice_strided"] = n("Slice", pooled, [1, 1, 0, 1], [2, 11, 4, 6], [0, 1, 2, 3], [1, 3, 2, 2])
    n["slice_backwards"] = n("Slice", x, [-1, 4], [-END, 0], [1, 3], [-1, -2])
    n["split_0"], n["split_1"], n["split_2"] = n.many(3, "Split", pooled, [1, 3, 8], axis=1)
    n["split_rows_0"], n["split_rows_1"] = n.many(2, "Split", x, axis=2, num_outputs=2)
    n["gather_channels"] = n("Gather", pooled, [2, 1, 0, -1, 2], axis=1)
    n["gather_one"] = n("Gather", x, 3, axis=3)
    n["gather_matrix"] = n("Gather", x, np.array([[0, 3], [1, 1]]), axis=2)
    n["tile"] = n("Tile", x, [1, 2, 1, 2])
    n["expand_pixel"] = n("Expand", n("GlobalMaxPool", x), [2, 12, 3, 5])
    n["expand_channel"] = n("Expand", n("Slice", x, [0], [1], [1]), [3, 1, 4, 1, 1])
    for mode in ("constant", "reflect", "edge", "wrap"):
        n[f"pad_{mode}"] = n("Pad", pooled, [0, 0, 1, 2, 0, 0, 3, 0], mode=mode)
    n["pad_value"] = n("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], -1.5)
    n["pad_channels"] = n("Pad", pooled, [1, 3], "", [1])
    n["pad_negative"] = n("Pad", x, [0, 0, -1, 1, 0, -2, 1, -2])
    n["pad_matrix"] = n("Pad", n("Flatten", x), [1, 0, 0, 2])
    for mode in ("DCR", "CRD"):
        n[f"depth_to_space_{mode}"] = n("DepthToSpace", pooled, blocksize=2, mode=mode)
    n["space_to_depth"] = n("SpaceToDepth", pooled, blocksize=2)
    n["concat_matrices"] = n("Concat", n("Flatten", x), n("Flatten", pooled), axis=-1)
    return n


def long_rows() -> Net:
    """Results whose rows are long, from layers that a planner holds with their channels last."""
    n = Net(19)
    x = n.input("x", n.uniform(2, 4, 3, 33))
    for channels in (2, 12, 19, 21, 30, 37, 40):
        y = n.conv(x, 4, channels)
        n[f"resized_{channels}"] = n("Resize", y, "", "", [4, 70], axes=[2, 3], mode="linear")
        n[f"cells_{channels}"] = n("Sigmoid", n("Reshape", n("Concat", y, y, axis=2), [2, channels, -1]))
    return n


MODELS = [movement, long_rows]
