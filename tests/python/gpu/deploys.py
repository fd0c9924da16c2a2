"""Pushes to this machine: the choice of backend, fp16 overflow, the cache and the memory limit."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpu.tools import PHOTOS, Tools, require


def push(tools: Tools, *words: object) -> Any:
    return tools.json("jdeploy", "push", *words, "local")["boards"][0]


def choice(tools: Tools, backend: str) -> str:
    """`auto` takes the faster backend, or cuDNN with TensorRT hidden, and a second push builds nothing."""
    if backend == "cudnn":
        tools.store.mkdir(parents=True, exist_ok=True)
        tools = dataclasses.replace(tools, variables={"NVIDIA_TENSORRT": str(tools.store)})
    first, second = push(tools, "sample"), push(tools, "sample")
    if backend == "tensorrt":
        times = {each["backend"]: each["network_ms"] for each in first["compared"]}
        require(len(times) == 2 and all(times.values()), str(first))
        backend = min(times, key=times.__getitem__)
    require((first["backend"], first["precision"]) == (backend, "fp16"), str(first))
    require(first["built"] and not second["built"] and second["unchanged"], str(second))
    answer = tools.json("jrun", "segment", PHOTOS / "shapes.png", "--out-dir", tools.store)
    require(answer["backend"] == backend and len(answer["classes"]) == 4, str(answer))
    return f"{backend} fp16 in {first['prepare_s']:.1f} s; the second push built nothing"


def overflowing(path: Path) -> None:
    """A segmenter whose middle tensors reach millions, heavy enough that TensorRT prefers fp16."""
    random = np.random.default_rng(0)
    weights = [
        random.uniform(50, 200, (256, 3, 3, 3)),
        random.normal(0, 0.1, (256, 256, 3, 3)),
        random.normal(0, 1e-3, (4, 256, 1, 1)),
    ]
    nodes = [
        helper.make_node("Conv", ["x", "w0"], ["large"], pads=[1] * 4),
        helper.make_node("Conv", ["large", "w1"], ["larger"], pads=[1] * 4),
        helper.make_node("Conv", ["larger", "w2"], ["y"]),
    ]
    x, y = (
        helper.make_tensor_value_info(name, 1, [1, depth, 192, 192]) for name, depth in (("x", 3), ("y", 4))
    )
    tensors = [numpy_helper.from_array(w.astype(np.float32), f"w{i}") for i, w in enumerate(weights)]
    graph = helper.make_graph(nodes, "overflow", [x], [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)


def overflow(tools: Tools, backend: str) -> str:
    model = tools.store.with_suffix(".onnx")
    overflowing(model)
    result = push(tools, model, "--preset", "raw", "--scores", "logits", "--backend", backend)
    reasons = [each["reason"] for each in result["passed_over"]]
    if backend == "cudnn":
        require(result["precision"] == "fp16" and not reasons, str(result))
        return f"mixed precision, with an error of {result['checks'][0]['error']:.1e}"
    require(result["precision"] == "fp32" and reasons, str(result))
    return f"fp32, since {reasons[0]}"


def memory_limit(tools: Tools, backend: str) -> str:
    flags = ["--backend", backend, "--precision", "fp16", "--memory-limit"]
    refused = tools.attempt("jdeploy", "push", "sample", "local", *flags, "256K")
    lines = [line.strip() for line in refused.stderr.splitlines() if "is needed" in line and "free" in line]
    require(refused.returncode == 1 and lines, refused.stderr)
    require(push(tools, "sample", *flags, "50%")["ok"], "half the GPU was not enough")
    return lines[0]


def verify(tools: Tools, backends: list[str]) -> str:
    board = tools.json("jdeploy", "verify", "local")["boards"][0]
    passed = {check["id"] for check in board["checks"] if check["status"] == "pass"}
    require(all(f"self-test-{backend}" in passed for backend in backends), str(board))
    return f"CUDA {board['cuda']}, cuDNN {board['cudnn']}, TensorRT {board['tensorrt']}"
