"""Check the GPU backends on this machine's real libraries.

It needs NumPy, Pillow, OpenCV, ONNX and ONNX Runtime.
The checks named `sweep` also need PyTorch, torchvision, timm, transformers and onnxscript.
NVIDIA_CUDNN and NVIDIA_TENSORRT choose among several installed versions.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from gpu import (
    answers,
    clients,
    contests,
    deploys,
    detectors,
    memory,
    pipelines,
    preprocessing,
    robots,
    tasks,
)
from gpu.tools import ROOT, Failure, Tools

Check = tuple[str, Callable[[Tools], str]]

# cuDNN is also forced, since our own kernels may win every layer; and older boards' plans run on any GPU.
VARIANTS = {
    "tensorrt": [["fp16"], ["fp32"]],
    "cudnn": [
        ["fp16"],
        ["fp32"],
        ["fp16", "--convolutions", "cudnn"],
        ["fp32", "--convolutions", "cudnn"],
        ["fp16", "--plan-for-sm", "53", "--convolutions", "own", "--transfer", "mapped", "--no-cuda-graph"],
        ["fp16", "--plan-for-sm", "72", "--convolutions", "own"],
    ],
}


def suite(tools: Tools, words: list[object]) -> str:
    lines = tools.run("examples/gpu-suite", *words).splitlines()
    return "; ".join(line for line in lines if not line.startswith(" "))


def checks(backend: str, models: Path, cases: Path | None) -> Iterator[Check]:
    for variant in VARIANTS[backend]:
        flags, name = ["--backend", backend, "--precision", *variant], f"{backend} {' '.join(variant[:3])}"
        for known in answers.MODELS:
            yield (
                f"answers {name} {known.file}",
                partial(answers.check, folder=models, known=known, flags=flags),
            )
        if cases and backend == "cudnn":
            yield (
                f"operators {name}",
                partial(suite, words=["cases", cases / "operators", "--jobs", 2, *flags]),
            )
    for precision in ("fp16", "fp32"):
        for task in (tasks.depth, tasks.embed, tasks.raw):
            flags = ["--backend", backend, "--precision", precision]
            yield f"{task.__name__} {backend} {precision}", partial(task, models=models, flags=flags)
    flags = ["--backend", backend, "--precision", "fp16"]
    # TensorRT 8.5 needs many minutes for each detector.
    for name in (
        [*detectors.ON_COCO, *detectors.MODEL_LABELLED] if backend == "cudnn" else ["yolov5n_640_fp16"]
    ):
        yield (
            f"mAP {backend} {name}",
            partial(detectors.mean_precision, model=models / f"{name}.onnx", flags=flags),
        )
    for trained in robots.TRAINED:
        yield f"robots {backend} {trained.__name__}", partial(trained, models=models, flags=flags)
    for name, exporter in product(robots.SWEPT if backend == "cudnn" else [], ["torchscript", "dynamo"]):
        # The TorchScript exporter lacks the antialiased resize of RF-DETR's positions.
        if (name, exporter) == ("rf-detr", "torchscript"):
            continue
        yield (
            f"sweep {backend} {name} {exporter}",
            partial(robots.swept, name=name, exporter=exporter, flags=flags),
        )
    for name in ["squeezenet1.1_fp32", *(["yolox_nano_416"] if backend == "cudnn" else [])]:
        yield (
            f"int8 {backend} {name}",
            partial(detectors.in_int8, model=models / f"{name}.onnx", backend=backend),
        )
    for command in clients.MODELS if backend == "cudnn" else ["depth"]:
        yield (
            f"python {backend} {command}",
            partial(clients.same_answers, models=models, command=command, backend=backend),
        )
    for pipeline in pipelines.ALL if backend == "cudnn" else [pipelines.recurrent]:
        yield (
            f"pipeline {backend} {pipeline.__name__}",
            partial(pipeline, models=models, flags=["--backend", backend]),
        )
    yield f"preprocessing {backend}", partial(preprocessing.levels, models=models, backend=backend)
    yield f"yuv {backend}", partial(preprocessing.yuv, backend=backend)
    yield f"push {backend}", partial(deploys.choice, backend=backend)
    yield f"overflow {backend}", partial(deploys.overflow, backend=backend)
    yield f"compare {backend}", partial(tasks.overflow_is_named, backend=backend)
    yield f"limit {backend}", partial(deploys.memory_limit, backend=backend)
    if cases:
        # Each TensorRT engine takes seconds, so it gets a sample.
        sample = ["--seconds", "900"] if backend == "tensorrt" else []
        flags = ["--backend", backend, "--precision", "fp32", *sample]
        yield (
            f"conformance {backend}",
            partial(suite, words=["cases", cases / "conformance", "--jobs", 4, *flags]),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release", help="the built programs")
    parser.add_argument(
        "--models", type=Path, default=os.environ.get("JDEPLOY_MODELS"), help="the pretrained models"
    )
    parser.add_argument(
        "--cases", type=Path, help="what tests/python/cases.py wrote; these need examples/gpu-suite"
    )
    parser.add_argument("--backend", action="append", choices=list(VARIANTS), help="default: both")
    parser.add_argument("--only", default="", help="a pattern that a check's name must hold")
    parser.add_argument("--jobs", type=int, default=1, help="checks to run at once")
    parser.add_argument("--stores", type=Path, help="keep engines and plans here between runs")
    parser.add_argument("--timings", type=Path, help="keep TensorRT's timing cache in this file")
    options = parser.parse_args()
    if options.models is None:
        parser.error("give --models, or set JDEPLOY_MODELS")
    backends = options.backend or list(VARIANTS)
    shared = [check for backend in backends for check in checks(backend, options.models, options.cases)]
    shared.append(("verify", partial(deploys.verify, backends=backends)))
    # Free memory and time are the whole GPU's, so nothing else may run beside these.
    cycles: list[object] = ["cycles", ROOT / "models/sample.onnx"]
    forced = {"cudnn": ["--convolutions", "cudnn"], "tensorrt": []}
    alone: list[Check] = [
        (f"cycles {b}", partial(suite, words=[*cycles, "--backend", b, *forced[b]])) for b in backends
    ]

    if "cudnn" in backends:
        alone.append(("memory forecast", partial(memory.forecast, models=options.models)))
    if len(backends) > 1:
        alone += [(f"auto {check.__name__}", check) for check in contests.ALL]

    with tempfile.TemporaryDirectory() as scratch:
        stores = (options.stores or Path(scratch)).resolve()
        stores.mkdir(parents=True, exist_ok=True)

        def run(check: Check) -> bool:
            name, work = check
            start, tools = time.monotonic(), Tools(options.bin.resolve(), stores / re.sub(r"\W+", "-", name))
            try:
                with tools.sharing(options.timings or stores / "tensorrt.timings"):
                    passed, detail = True, work(tools)
            except (Failure, OSError) as failure:
                passed, detail = False, str(failure)[-3000:]
            print(
                f"{'pass' if passed else 'FAIL'}  {name}: {detail} ({time.monotonic() - start:.0f} s)",
                flush=True,
            )
            return passed

        shared, alone = (
            [check for check in group if re.search(options.only, check[0])] for group in (shared, alone)
        )
        with ThreadPoolExecutor(options.jobs) as pool:
            results = list(pool.map(run, shared))
        results += map(run, alone)
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
