"""A test case: a model, its inputs, and the outputs that it must give."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]


def evaluate(model: onnx.ModelProto, inputs: list[Array]) -> list[Array]:
    """ONNX Runtime's outputs, with each node run as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return [np.asarray(output) for output in session.run(None, dict(zip(names, inputs, strict=True)))]


def true_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The model's inputs, less the weights that old exporters list among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in weights]


def shape_of(port: onnx.ValueInfoProto) -> list[int]:
    """A port's shape, with 1 for each open length."""
    return [max(dim.dim_value, 1) for dim in port.type.tensor_type.shape.dim]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[Array]
    expected: list[Array]

    def parts(self, most: int) -> Iterator["Case"]:
        """The case as several, with at most so many outputs each."""
        if len(self.expected) <= most:
            yield self
            return
        for index, start in enumerate(range(0, len(self.expected), most)):
            model = onnx.ModelProto()
            model.CopyFrom(self.model)
            del model.graph.output[start + most :], model.graph.output[:start]
            yield Case(f"{self.name}_{index}", model, self.inputs, self.expected[start : start + most])

    def write(self, parent: Path) -> None:
        folder = parent / self.name
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model, folder / "model.onnx")
        for stem, arrays in [("input", self.inputs), ("expected", self.expected)]:
            for index, array in enumerate(arrays):
                np.save(folder / f"{stem}_{index}.npy", array)
