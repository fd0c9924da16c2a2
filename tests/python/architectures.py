"""Whole networks: the skeletons in tests/data/architectures, filled with seeded weights."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from case import Array, Case, evaluate, shape_of

SKELETONS = Path(__file__).resolve().parent.parent / "data/architectures"


def residual_ends(graph: onnx.GraphProto) -> set[str]:
    """The values that are added to another computed value."""
    computed = {name for node in graph.node for name in node.output}
    sums = [node for node in graph.node if node.op_type == "Add" and computed.issuperset(node.input)]
    return {name for node in sums for name in node.input}


def weights(
    rng: np.random.Generator, shape: list[int], node: onnx.NodeProto, slot: int, gain: float
) -> Array:
    """Numbers for input `slot` of `node` that keep the size of the activations."""
    if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") and slot == 1:
        fan_in = math.prod(shape[1:]) if node.op_type in ("Conv", "Gemm") else shape[0]
        return (rng.random(shape, np.float32) * 2 - 1) * math.sqrt(3 * gain / fan_in)
    is_factor = node.op_type == "Mul" or (node.op_type.endswith("Normalization") and slot in (1, 4))
    return rng.uniform(0.7, 1.3, shape) if is_factor else rng.uniform(-0.2, 0.2, shape)


def fill(model: onnx.ModelProto, rng: np.random.Generator, gain: float) -> None:
    graph = model.graph
    readers = {name: (node, slot) for node in graph.node for slot, name in enumerate(node.input)}
    damped = residual_ends(graph)
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and not tensor.raw_data and not tensor.float_data:
            node, slot = readers[tensor.name]
            while node.op_type in ("Identity", "Reshape", "Transpose", "Unsqueeze"):
                node, slot = readers[node.output[0]]
            # The full gain would double the variance at each residual sum.
            own = gain / 4 if node.output[0] in damped else gain
            tensor.raw_data = weights(rng, list(tensor.dims), node, slot, own).astype("<f4").tobytes()


def case(path: Path) -> Case:
    """The network at the least gain that carries its input through: smooth activations need more."""
    for gain in (1.8, 2.5, 3.5, 5):
        model, rng = onnx.load(path), np.random.default_rng(0)
        fill(model, rng, gain)
        shape = shape_of(model.graph.input[0])
        tints = rng.standard_normal([2, 1, shape[1], 1, 1], np.float32)
        first, second = rng.standard_normal([2, *shape], np.float32) + tints
        (output,), (other,) = evaluate(model, [first]), evaluate(model, [second])
        peak = np.abs(output).max()
        if 0.1 < peak < 100 and np.abs(output - other).max() > 0.1 * peak:
            return Case(path.stem, model, [first], [output])
    raise ValueError(f"no gain gives {path.stem} an output of sane size that depends on its input")


def cases() -> Iterator[Case]:
    return map(case, sorted(SKELETONS.glob("*.onnx")))
