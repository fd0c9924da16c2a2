"""ONNX's own node tests for the operators that we import, and its nine `light` networks."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from case import Array, Case, shape_of, true_inputs

DATA = Path(onnx.__file__).parent / "backend/test/data"

# Every input of these may be computed at run time.
FREE = """
    Abs Add And ArgMax ArgMin AveragePool Cast Ceil Celu Concat Constant Cos DepthToSpace Div Einsum Elu
    Equal Erf Exp EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish Identity IsInf IsNaN LRN LeakyRelu
    Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization
    Min Mish Mul Neg Not Or Pow Reciprocal Relu Round Scatter ScatterElements ScatterND Selu Shape Shrink
    Sigmoid Sign Sin Size Softmax Softplus Softsign SpaceToDepth Sqrt Sub Sum Swish Tanh ThresholdedRelu
    Transpose Where Xor
"""
# In real models, all inputs of these but the first are constants.
PARAMETRISED = """
    BatchNormalization CastLike Clip Conv ConvTranspose CumSum DequantizeLinear Dropout Expand GRU
    GroupNormalization InstanceNormalization LSTM LayerNormalization OneHot PRelu Pad QuantizeLinear
    RMSNormalization RNN ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Reshape Resize Slice Split Squeeze Tile TopK Trilu Unsqueeze
    Upsample
"""
# These occur in shape arithmetic only.
CONSTANT = "ConstantOfShape Mod Range"

# For each operator, the position of its first constant input.
FIRST_CONSTANT = {
    operator: first
    for operators, first in [(FREE, None), (PARAMETRISED, 1), (CONSTANT, 0)]
    for operator in operators.split()
}


def read(path: Path) -> Array:
    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


def node_case(folder: Path) -> Case | None:
    model = onnx.load(folder / "model.onnx")
    graph, data = model.graph, folder / "test_data_set_0"
    if any(node.op_type not in FIRST_CONSTANT or node.domain for node in graph.node):
        return None
    if not all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output]):
        return None
    firsts = [(node, FIRST_CONSTANT[node.op_type]) for node in graph.node]
    baked = {name for node, first in firsts if first is not None for name in node.input[first:]}
    inputs = []
    for index, port in enumerate(list(graph.input)):
        tensor = onnx.load_tensor(data / f"input_{index}.pb")
        if port.name in baked:
            tensor.name = port.name
            graph.initializer.append(tensor)
            graph.input.remove(port)
        else:
            inputs.append(onnx.numpy_helper.to_array(tensor))
    expected = [read(data / f"output_{index}.pb") for index in range(len(graph.output))]
    return Case(folder.name.removeprefix("test_"), model, inputs, expected)


def light_case(path: Path) -> Case:
    """The input is the ramp that ONNX's own runner gives these networks."""
    model = onnx.load(path)
    shape = shape_of(true_inputs(model)[0])
    ramp = np.linspace(0, 1, math.prod(shape), endpoint=False, dtype=np.float32).reshape(shape)
    return Case(path.stem, model, [ramp], [read(path.with_name(f"{path.stem}_output_0.pb"))])


def cases() -> Iterator[Case]:
    yield from filter(None, map(node_case, sorted((DATA / "node").iterdir())))
    yield from map(light_case, sorted((DATA / "light").glob("*.onnx")))
