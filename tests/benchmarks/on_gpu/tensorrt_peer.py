"""Bare TensorRT 8 in fp16 on the source ONNX file, and in INT8 where that is quantised.

Usage: MODEL.onnx ENGINE. The engine is built, unless that file holds it already.
It prints one JSON object. It shares no code with our backend.
"""

import csv
import ctypes
import json
import sys
import time
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from gpu.tools import ROOT, median_ms

with (ROOT / "tests/data/facts/tensorrt-slots.tsv").open() as table:
    ROWS = [row for row in csv.DictReader(table, delimiter="\t") if row["8"].isdigit()]
SLOTS = {f"{row['class']}.{row['method']}": int(row["8"]) for row in ROWS}


def invoke(target: c_void_p, method: str, *arguments: Any, result: Any = c_void_p) -> Any:
    """A virtual call. All classes but the parser pass it on to the object in their second word."""
    words = ctypes.POINTER(c_void_p)
    if not method.startswith("Parser"):
        target = c_void_p(ctypes.cast(target, words)[1])
    address = ctypes.cast(ctypes.cast(target, words)[0], words)[SLOTS[method]]
    answer = ctypes.CFUNCTYPE(result, c_void_p, *map(type, arguments))(address)(target, *arguments)
    if result in (c_void_p, c_bool) and not answer:
        sys.exit(f"{method} failed")
    return c_void_p(answer) if result is c_void_p else answer


def complain(_: int, severity: int, message: bytes) -> None:
    if severity < 2:
        print(message.decode(), file=sys.stderr)


LOG = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)(complain)
VTABLE = ctypes.cast(LOG, c_void_p)
LOGGER = c_void_p(ctypes.addressof(VTABLE))


def create(library: str, kind: str, *arguments: Any) -> c_void_p:
    factory = getattr(ctypes.CDLL(library), f"create{kind}_INTERNAL")
    factory.restype = c_void_p
    return c_void_p(factory(*arguments))


DRIVER = ctypes.CDLL("libcuda.so.1")


def driver(function: str, *arguments: Any) -> None:
    if status := getattr(DRIVER, function)(*arguments):
        sys.exit(f"{function} gave {status}")


def made(function: str, *arguments: Any) -> c_void_p:
    """What a function of the driver gives through its first argument."""
    result = c_void_p()
    driver(function, byref(result), *arguments)
    return result


def content(memory: c_void_p) -> bytes:
    size = invoke(memory, "HostMemory.size", result=c_size_t)
    return ctypes.string_at(invoke(memory, "HostMemory.data"), size)


def build(model: onnx.ModelProto) -> bytes:
    core, file = "libnvinfer.so.8", model.SerializeToString()
    builder = create(core, "InferBuilder", byref(LOGGER), ctypes.CDLL(core).getInferLibVersion())
    network = invoke(builder, "Builder.createNetworkV2", c_int(1))
    parser = create("libnvonnxparser.so.8", "NvOnnxParser", network, byref(LOGGER), 100)
    invoke(parser, "Parser.parse", c_char_p(file), c_size_t(len(file)), c_char_p(), result=c_bool)
    config = invoke(builder, "Builder.createBuilderConfig")
    fp16, int8 = 0, 1
    for flag in {fp16, *(int8 for node in model.graph.node if node.op_type == "QuantizeLinear")}:
        invoke(config, "BuilderConfig.setFlag", c_int(flag), result=None)
    sources = invoke(config, "BuilderConfig.getTacticSources", result=c_int)
    invoke(config, "BuilderConfig.setTacticSources", c_int(sources & ~0b111), result=c_bool)
    return content(invoke(builder, "Builder.buildSerializedNetwork", network, config))


def network_ms(plan: bytes, input_shape: list[int]) -> float:
    core, noise = "libnvinfer.so.8", np.random.default_rng(0).standard_normal(input_shape, np.float32)
    runtime = create(core, "InferRuntime", byref(LOGGER), ctypes.CDLL(core).getInferLibVersion())
    engine = invoke(runtime, "Runtime.deserializeCudaEngine", c_char_p(plan), c_size_t(len(plan)), c_void_p())
    context = invoke(engine, "CudaEngine.createExecutionContext")
    # No benchmark network has an output of more than ten times its input's size.
    x, y = (made("cuMemAlloc_v2", c_size_t(10 * noise.nbytes)) for _ in range(2))
    driver("cuMemcpyHtoD_v2", x, noise.tobytes(), c_size_t(noise.nbytes))
    bindings, stream, graph = (c_void_p * 2)(x, y), made("cuStreamCreate", 1), c_void_p()

    def enqueue() -> None:
        arguments = ctypes.cast(bindings, c_void_p), stream, c_void_p()
        invoke(context, "ExecutionContext.enqueueV2", *arguments, result=c_bool)

    enqueue()
    driver("cuStreamBeginCapture_v2", stream, 2)
    enqueue()
    driver("cuStreamEndCapture", stream, byref(graph))
    replay = made("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    return median_ms(
        lambda: driver("cuGraphLaunch", replay, stream), lambda: driver("cuStreamSynchronize", stream), 200
    )


def start() -> None:
    driver("cuInit", 0)
    driver("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))


def main(file: Path, engine: Path) -> None:
    start()
    model, result, began = onnx.load(file), {}, time.perf_counter()
    if not engine.exists():
        engine.write_bytes(build(model))
        result["build_s"] = time.perf_counter() - began
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    print(json.dumps(result | {"network_ms": network_ms(engine.read_bytes(), shape)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
