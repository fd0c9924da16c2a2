"""Depth, embeddings and raw tensors: each must give its known answers."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from PIL import Image

from gpu.deploys import push
from gpu.tools import PHOTOS, Tools, require
from known_answers import known


def depth(tools: Tools, models: Path, flags: list[str]) -> str:
    push(tools, models / "tcmonodepth_192x320.onnx", "--preset", "raw", "--resample", "opencv", *flags)
    errors = []
    for photo, figures in known("depth").items():
        found = np.load(
            tools.json("jrun", "depth", PHOTOS / f"{photo}.png", "--out-dir", tools.store)["depth"]
        )
        # The known centre is at row 96 and column 160 of the model's own map.
        centre = found[int(96.5 / 192 * found.shape[0]), int(160.5 / 320 * found.shape[1])]
        ours = {"min": found.min(), "max": found.max(), "mean": found.mean(), "centre": centre}
        errors.append(max(abs(ours[key] - figures[key]) for key in ours))
    require(max(errors) < 0.015, f"the maps are off by {errors}")
    return f"within {max(errors):.3f} of the known figures"


def embed(tools: Tools, models: Path, flags: list[str]) -> str:
    push(tools, models / "osnet_x0_25.onnx", "--preset", "imagenet", "--resample", "opencv", *flags)
    mirror = tools.store / "mirror.png"
    Image.open(PHOTOS / "astronaut.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(mirror)
    pictures = [PHOTOS / "astronaut.png", mirror, PHOTOS / "chelsea.png", PHOTOS / "coffee.png"]
    vectors = np.array([tools.json("jrun", "embed", picture)["embedding"] for picture in pictures])
    lengths = np.linalg.norm(vectors, axis=1)
    cosines = (vectors[1:] @ vectors[0]) / lengths[1:] / lengths[0]
    figures = f"length {lengths[0]:.2f}, peak {vectors[0].max():.2f}, cosines {cosines.round(3)}"
    right = known("embedding")
    right_cosines = [right["cosines"][name] for name in ("mirror", "chelsea", "coffee")]
    require(abs(lengths[0] - right["length"]) < 0.3 and vectors[0].argmax() == right["peak_index"], figures)
    require(np.abs(cosines - right_cosines).max() < 0.005, figures)
    return figures


def raw(tools: Tools, models: Path, flags: list[str]) -> str:
    """Two inputs, and positions that are too large for fp16."""
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("ArgMax", ["sum"], ["at"], axis=1),
    ]
    a, b, total = (helper.make_tensor_value_info(name, 1, [2, 5000]) for name in ("a", "b", "sum"))
    graph = helper.make_graph(nodes, "pair", [a, b], [total, helper.make_tensor_value_info("at", 7, [2, 1])])
    model, tensor = tools.store.with_suffix(".onnx"), tools.store.with_suffix(".npy")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), model)
    np.save(tensor, np.eye(5000, dtype=np.float32)[[4097, 3]])
    checked = push(tools, model, "--check-input", tensor, "--check-input", tensor, *flags)["checks"][0]
    tools.run("jrun", "infer", "--input", tensor, tensor, "--out-dir", tools.store)
    positions = np.load(tools.store / "1.npy")
    require(positions.dtype == np.int64 and positions.tolist() == [[4097], [3]], str(positions))
    require([output["name"] for output in checked["outputs"]] == ["sum", "at"], str(checked))
    return str(checked["outputs"])


def overflow_is_named(tools: Tools, backend: str) -> str:
    """`jdeploy compare --layers` must name the product that fp16 cannot hold."""
    # TensorRT would keep a small product in fp32.
    shape = [2048, 2048]
    nodes = [
        helper.make_node("Relu", ["x"], ["positive"]),
        helper.make_node("MatMul", ["positive", "weights"], ["large"]),
        helper.make_node("MatMul", ["large", "weights"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, shape) for name in "xy")
    weights = onnx.numpy_helper.from_array(np.full(shape, 50, np.float32), "weights")
    graph = helper.make_graph(nodes, "overflow", [x], [y], [weights])
    model, tensor = tools.store.with_suffix(".onnx"), tools.store.with_suffix(".npy")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), model)
    np.save(tensor, np.full(shape, 50, np.float32))
    flags = ["--backend", backend, "--precision", "fp16", "--layers", "--json"]
    done = tools.attempt("jdeploy", "compare", model, "local", "--input", tensor, *flags)
    require(done.returncode == 1 and '"first_difference":"large"' in done.stdout, done.stdout + done.stderr)
    return "named `large`"
