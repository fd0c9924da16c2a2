"""Operators whose positions depend on the input. fp16 holds every input, so it must pick the same."""

import math

import numpy as np
from onnx import TensorProto

from case import Array

from .net import Net


def distinct(n: Net, *shape: int) -> Array:
    """Numbers of either sign that fp16 holds, of which no two are equal."""
    bits = 0x4100 - n.rng.permutation(math.prod(shape)).astype(np.uint16)
    signs = n.rng.choice([-1, 1], shape)
    return np.asarray(bits.view(np.float16).reshape(shape) * signs, np.float32)


def top_k() -> Net:
    n = Net(18)
    scores, boxes = n.input("scores", distinct(n, 1, 8400)), n.input("boxes", n.uniform(1, 8400, 4))
    n["best"], anchors = n.many(2, "TopK", scores, [300])
    n["anchors"], n["first_anchor"] = anchors, n("ArgMax", scores, axis=1)
    each = n("Tile", n("Unsqueeze", anchors, [-1]), [1, 1, 4])
    picked = n("GatherElements", boxes, each, axis=1)
    n["rows"], n["boxes_of_rows"] = n("Div", anchors, 80), n("Gather", boxes, n("Div", anchors, 2), axis=1)
    labels = n("Cast", n("Unsqueeze", n("Mod", anchors, 80), [-1]), to=TensorProto.FLOAT)
    n["detections"] = n("Concat", picked, n("Mul", labels, 0.125), axis=-1)

    x = n.input("x", distinct(n, 3, 5, 2, 4, 37))
    for name, axis, k, largest in [("first", 0, 2, 1), ("all", 1, 5, 1), ("smallest", -1, 6, 0)]:
        n[f"{name}_values"], n[f"{name}_positions"] = n.many(2, "TopK", x, [k], axis=axis, largest=largest)
    n["of_a_vector"] = n.many(2, "TopK", n("Reshape", x, [-1]), [1])[1]
    return n


def computed_indices() -> Net:
    n = Net(18)
    x, long = n.input("x", n.uniform(2, 8, 4, 5)), n.input("long", n.uniform(5000, 2))
    few = n.input("few", n.rng.integers(-4, 4, (2, 3)))
    each = n.input("each", n.rng.integers(-8, 8, (2, 3, 4, 4), np.int32))
    far = n.input("far", np.array([4999, 2049, -2051, 0]))
    for axis in (1, 2, 3):
        n[f"gather_axis_{axis}"] = n("Gather", n("Relu", x), few, axis=axis)
    n["embedding"], n["far_rows"] = n("Gather", n.uniform(4, 16), few), n("Gather", long, far)
    n["far_reshaped"] = n("Reshape", far, [2, 2])
    n["gather_elements"] = n("GatherElements", x, each, axis=1)
    n["one_hot"] = n("OneHot", few, 4, [-1.0, 2.0], axis=1)
    return n


def computed_tuples() -> Net:
    n = Net(18)
    x, updates = n.input("x", n.uniform(2, 5, 4, 3)), n.input("updates", n.uniform(3, 3))
    rows = n.input("rows", np.array([[[4], [-5], [2]], [[0], [3], [-1]]]))
    tuples = n.input("tuples", np.array([[1, 4, 3], [0, -2, 0], [-1, 0, -3]]))
    n["pixels"], n["rows_of_each"] = n("GatherND", x, tuples), n("GatherND", x, rows, batch_dims=1)
    pairs = n("Reshape", n("Slice", tuples, [0, 1], [2, 3]), [2, 1, 2])
    n["pixels_of_each"] = n("GatherND", x, pairs, batch_dims=1)
    n["written_pixels"] = n("ScatterND", x, tuples, updates)
    # A stereo network warps by whole numbers that nothing bounds until they are clamped.
    floors = n(
        "Floor", n.input("columns", np.array([[[-7.5], [1.25], [3e4]], [[3.5], [-0.5], [2]]], np.float32))
    )
    following = n("Add", n("Cast", floors, to=TensorProto.INT64), 1)
    n["warped"] = n("GatherND", x, n("Max", n("Min", following, 4), 0), batch_dims=1)
    n["clipped"] = n("Clip", following, 0, 4)
    table = n("Reshape", n("Slice", x, [0], [1], [2]), [2, 5, 3])
    each = n("Concat", rows, n("Slice", rows, [-1], [-9], [1], [-1]), rows, axis=2)
    n["written_elements"] = n("ScatterElements", table, each, n("Expand", updates, [2, 3, 3]), axis=1)
    return n


def class_lookups() -> Net:
    """What follows an ArgMax needs no cast from floats, so every TensorRT runs it."""
    n = Net(18)
    x = n.input("x", distinct(n, 2, 6, 4, 5))
    ids = n("ArgMax", x, axis=1)
    n["winning_scores"] = n("GatherElements", x, ids, axis=1)
    n["counted"] = n("Gather", n("ReduceSum", np.tri(6, dtype=np.int64), [1], keepdims=0), ids)
    n["relabelled"] = n("Gather", [7, 3001, -2, 0, 11, 5], ids)
    n["one_hot"] = n("OneHot", n("Squeeze", ids, [1]), 6, [0.0, 1.0], axis=1)
    return n


def grid_samples() -> Net:
    n = Net(18)
    x = n.input("x", n.uniform(2, 8, 5, 7))
    # Odd multiples of 1/64 lie halfway between no two pixels, and some are outside the picture.
    grid = n.input("grid", ((2 * n.rng.integers(-42, 42, (2, 3, 6, 2)) + 1) / 64).astype(np.float32))
    for corners in (0, 1):
        n[f"bilinear_{corners}"] = n("GridSample", n("Tanh", x), grid, align_corners=corners)
    for mode, padding, corners in [
        ("bilinear", "border", 0),
        ("bilinear", "reflection", 1),
        ("nearest", "zeros", 0),
        ("bicubic", "zeros", 1),
    ]:
        n[f"{mode}_{padding}"] = n(
            "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners
        )
    n["fixed_grid"] = n("GridSample", x, n.rng.integers(-9, 10, (2, 2, 2, 2)) / 8)
    return n


def exact_non_finite() -> Net:
    n = Net(18)
    data = n.uniform(2, 3, 4)
    data[0, 0, :3], data[1, 2, 1] = [np.nan, np.inf, -np.inf], np.nan
    x = n.input("x", data)
    n["IsNaN"], n["IsInf"] = n("IsNaN", x), n("IsInf", x)
    n["positive"], n["negative"] = n("IsInf", x, detect_negative=0), n("IsInf", x, detect_positive=0)
    doubled = n("Mul", x, 2.0)
    numbers = n("Where", n("IsNaN", doubled), 0.0, doubled)
    n["nan_to_num"] = n("Where", n("IsInf", numbers), 9.0, numbers)
    return n


MODELS = [top_k, computed_indices, computed_tuples, class_lookups, grid_samples, exact_non_finite]
