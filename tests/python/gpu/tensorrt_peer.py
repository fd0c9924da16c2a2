"""Bare TensorRT 8 in fp16 on the source ONNX file, and the Python pipeline that users put around it.

Usage: MODEL.onnx [TIMINGS]. It prints one JSON object. It shares no code with our backend.
"""

import csv
import ctypes
import json
import sys
import time
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch

from gpu.tools import PHOTOS, ROOT
from gpu.torch_peer import median_ms, replayed_ms

with (ROOT / "tests/facts/tensorrt-slots.tsv").open() as table:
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


def execution_context(model: bytes, timings: bytes) -> c_void_p:
    core, logger = "libnvinfer.so.8", ctypes.byref(LOGGER)
    version = ctypes.CDLL(core).getInferLibVersion()
    builder = create(core, "InferBuilder", logger, version)
    network = invoke(builder, "Builder.createNetworkV2", c_int(1))
    parser = create("libnvonnxparser.so.8", "NvOnnxParser", network, logger, 100)
    invoke(parser, "Parser.parse", c_char_p(model), c_size_t(len(model)), c_char_p(), result=c_bool)
    config = invoke(builder, "Builder.createBuilderConfig")
    invoke(config, "BuilderConfig.setFlag", c_int(0), result=None)
    sources = invoke(config, "BuilderConfig.getTacticSources", result=c_int)
    invoke(config, "BuilderConfig.setTacticSources", c_int(sources & ~0b111), result=c_bool)
    if timings:
        cache = invoke(config, "BuilderConfig.createTimingCache", c_char_p(timings), c_size_t(len(timings)))
        invoke(config, "BuilderConfig.setTimingCache", cache, c_bool(False), result=c_bool)
    plan = invoke(builder, "Builder.buildSerializedNetwork", network, config)
    data, size = invoke(plan, "HostMemory.data"), invoke(plan, "HostMemory.size", result=c_size_t)
    runtime = create(core, "InferRuntime", logger, version)
    engine = invoke(runtime, "Runtime.deserializeCudaEngine", data, c_size_t(size), c_void_p())
    context: c_void_p = invoke(engine, "CudaEngine.createExecutionContext")
    return context


def measure(path: Path, timings: bytes) -> dict[str, float]:
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    shapes = [
        [axis.dim_value for axis in port[0].type.tensor_type.shape.dim]
        for port in (graph.input, graph.output)
    ]
    # The exporter leaves the size of a resized output open; it is the input's.
    shapes[1] = [own or ([1, 21, *shapes[0][2:]])[axis] for axis, own in enumerate(shapes[1])]
    x, y = (torch.randn(shape, device="cuda") for shape in shapes)
    start = time.perf_counter()
    context = execution_context(path.read_bytes(), timings)
    built = time.perf_counter() - start
    bindings = (c_void_p * 2)(x.data_ptr(), y.data_ptr())

    def enqueue() -> None:
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        invoke(
            context,
            "ExecutionContext.enqueueV2",
            ctypes.cast(bindings, c_void_p),
            stream,
            c_void_p(),
            result=c_bool,
        )

    frame = cv2.resize(cv2.imread(str(PHOTOS / "chelsea.png")), (1280, 720))
    mean, std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)

    def pipeline() -> None:
        pixels = cv2.resize(frame, (shapes[0][3], shapes[0][2])).astype(np.float32)
        x[0].copy_(torch.from_numpy(np.ascontiguousarray(np.moveaxis((pixels / 255 - mean) / std, 2, 0))))
        enqueue()
        classes = np.argmax(y[0].cpu().numpy(), axis=0)
        if classes.shape:
            cv2.resize(classes.astype(np.uint8), (1280, 720), interpolation=cv2.INTER_NEAREST)

    with torch.cuda.stream(torch.cuda.Stream()):
        whole = median_ms(pipeline, runs=30)
        return {"build_s": built, "network_ms": replayed_ms(enqueue), "pipeline_ms": whole}


if __name__ == "__main__":
    known = Path(sys.argv[2]).read_bytes().partition(b"\n")[2] if len(sys.argv) > 2 else b""
    print(json.dumps(measure(Path(sys.argv[1]), known)))
