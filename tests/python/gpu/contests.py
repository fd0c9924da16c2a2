"""`auto` with both backends at hand: TensorRT as the faster one, as late, and as unable to take a model."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpu.deploys import push
from gpu.tools import Tools, require


def save(tools: Tools, graph: onnx.GraphProto) -> Path:
    path = tools.store.with_suffix(".onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def wide(tools: Tools) -> str:
    """On a large GPU, TensorRT beats our own kernels on so wide a convolution. The faster must answer."""
    random, shapes = np.random.default_rng(0), [(1024, 3, 1, 1), (1024, 1024, 3, 3), (4, 1024, 1, 1)]
    weights = [random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32) for shape in shapes]
    nodes = [
        helper.make_node("Conv", ["x", "w0"], ["widened"]),
        helper.make_node("Conv", ["widened", "w1"], ["mixed"], pads=[1] * 4),
        helper.make_node("Conv", ["mixed", "w2"], ["y"]),
    ]
    x, y = (
        helper.make_tensor_value_info(name, 1, [1, depth, 128, 128]) for name, depth in (("x", 3), ("y", 4))
    )
    tensors = [numpy_helper.from_array(weight, f"w{index}") for index, weight in enumerate(weights)]
    model = save(tools, helper.make_graph(nodes, "wide", [x], [y], tensors))
    tools.store.mkdir(parents=True, exist_ok=True)
    without_cudnn = dataclasses.replace(tools, variables={"NVIDIA_CUDNN": str(tools.store)})
    first, second = (push(without_cudnn, model, "--preset", "unit", "--scores", "logits") for _ in range(2))
    times = {each["backend"]: each["network_ms"] for each in first["compared"]}
    require(len(times) == 2 and all(times.values()), str(first))
    require(second["compared"] == first["compared"] and not second["built"], str(second))
    answers = without_cudnn.json("jrun", "bench", "--runs", 1)["backend"]
    require(answers == first["backend"] == min(times, key=times.__getitem__), str(first))
    return f"{answers} answers, after {times}"


def ours_answer(result: Any, why: str) -> str:
    reasons: list[str] = [each["reason"] for each in result["passed_over"] if each["backend"] == "tensorrt"]
    require(result["backend"] == "cudnn" and reasons and why in reasons[0], str(result))
    return f"not TensorRT: {reasons[0]}"


def late(tools: Tools) -> str:
    """A timing cache could make the build quick enough, so there is none."""
    tools.timings.unlink(missing_ok=True)
    return ours_answer(push(tools, "sample", "--tensorrt-wait", 1), "not ready within")


def refused(tools: Tools) -> str:
    """No TensorRT takes so large a TopK."""
    x, y = (
        helper.make_tensor_value_info(name, 1, [1, length]) for name, length in (("x", 5000), ("y", 4000))
    )
    node, k = (
        helper.make_node("TopK", ["x", "k"], ["y", "at"]),
        numpy_helper.from_array(np.array([4000]), "k"),
    )
    model = save(tools, helper.make_graph([node], "top", [x], [y], [k]))
    return ours_answer(push(tools, model, "--task", "raw"), "the limit is")


ALL = [wide, late, refused]
