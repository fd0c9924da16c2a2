"""Time our kernels on a Jetson-sized part of this GPU, beside `torch.compile` and bare TensorRT 8.

It needs PyTorch, torchvision, timm, transformers, Ultralytics, ONNX, a C compiler, the CUDA toolkit, and a
GPU that nothing else is using. A figure that cannot be had leaves its cell empty, and the exit status 1.
"""

import argparse
import json
import math
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gpu.tools import ROOT, Failure, Tools, require
from on_gpu.sizes import SIZES

# TensorRT 8.5 needs ten minutes and more for each of the others.
WITH_TENSORRT = [
    "squeezenet1_1",
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "fcn_resnet18",
    "fcn_resnet50",
    "yolov8n",
]
IN_INT8 = ["fcn_resnet18", "yolov8n"]
# No other task reads the outputs of these.
RAW = ["resnet50_batch8", "mobilenet_v3_batch8", "yolo26n", "rtdetr_r18"]


@dataclass(frozen=True)
class Bench:
    """`work` keeps the models, our stores and TensorRT's engines. What is there already is not made again."""

    programs: Path
    work: Path
    multiprocessors: int
    failures: list[str] = field(default_factory=list)

    @property
    def library(self) -> Path:
        return self.work / "small_gpu.so"

    @property
    def confined(self) -> dict[str, str]:
        return {"SMALL_GPU": str(self.multiprocessors), "LD_PRELOAD": str(self.library)}

    def model(self, name: str) -> Path:
        return self.work / f"{name}.onnx"

    def python(self, module: str, *words: object, **variables: str) -> str:
        command = [sys.executable, "-m", f"on_gpu.{module}", *map(str, words)]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        require(done.returncode == 0, f"{module} ended with {done.returncode}:\n{done.stderr[-3000:]}")
        return done.stdout

    def attempt(self, what: str, work: Callable[[], Any]) -> Any:
        """The result of `work`, or None if it fails. The other figures are still measured."""
        try:
            return work()
        except Failure as failure:
            self.failures.append(what)
            print(f"{what} failed: {failure}", file=sys.stderr, flush=True)
            return None

    def make_libraries(self) -> None:
        source = Path(__file__).with_name("small_gpu.c")
        flags = ["-O1", "-shared", "-fPIC", "-I/usr/local/cuda/include"]
        subprocess.run(["cc", *flags, source, "-o", self.library], check=True)
        flags = ["-arch=native", "-shared", "-Xcompiler", "-fPIC", "-o", str(self.work / "mma_ceiling.so")]
        subprocess.run(["nvcc", *flags, source.with_name("mma_ceiling.cu")], check=True)

    def torch(self, names: list[str], seconds: float) -> dict[str, Any]:
        """The ceilings and each network's time. Compiling runs kernels, so all compile first."""
        # Each process compiles on one core, unless there are cores to spare.
        threads = max(1, (os.cpu_count() or 1) // (1 + len(names)))
        variables = {"SMALL_GPU": str(self.multiprocessors), "TORCHINDUCTOR_COMPILE_THREADS": str(threads)}
        peers = {}
        for name in ["ceilings", *names]:
            with (self.work / f"{name}.torch.log").open("w") as log:
                peers[name] = subprocess.Popen(
                    [sys.executable, "-m", "on_gpu.torch_peer", self.work, name],
                    env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                )
        deadline = time.monotonic() + seconds
        for peer in peers.values():
            assert peer.stdout
            if not select.select([peer.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                peer.kill()

        def figures(name: str) -> Any:
            lines = peers[name].communicate("\n")[0].splitlines()
            log = (self.work / f"{name}.torch.log").read_text()
            require(len(lines) == 2, f"it ended with {peers[name].returncode}:\n{log[-1500:]}")
            if name == "ceilings":
                print(f"{lines[0]}; in a millisecond: {lines[1]}", flush=True)
            return json.loads(lines[1])

        return {name: self.attempt(f"PyTorch's {name}", partial(figures, name)) for name in peers}

    def export(self, name: str, calibration: Path | None) -> None:
        if not self.model(name).exists():
            self.python("networks", name, self.model(name), OMP_NUM_THREADS="2")
        quantised = self.model(f"{name}_int8")
        if calibration and name in IN_INT8 and not quantised.exists():
            # Random weights have no accuracy to keep, so no layer is spared.
            flags = ["--calibrate", calibration, "--tolerance", 0.99, "-o", quantised, "--preset", "imagenet"]
            flags += [] if name.startswith("yolo") else ["--scores", "logits"]
            Tools(self.programs, self.work).run("jdeploy", "quantize", self.model(name), *flags)

    def ours(self, model: Path, precision: str, *flags: object) -> Any:
        """The first run prepares. The figures are the medians of three cached starts."""
        tools = Tools(self.programs, self.work / f"store-{model.stem}", self.confined)
        words = ["bench", "--model", model, "--backend", "cudnn", "--precision", precision, *flags]
        first = tools.json("jrun", *words, "--layers", "--runs", 1)
        runs = [tools.json("jrun", *words, "--runs", 50) for _ in range(3)]
        for run in runs:
            run |= {key: run[key]["p50"] for key in ("network_ms", "frame_ms", "stream_ms") if run[key]}
        keys = [
            key
            for key in ("cold_start_ms", "peak_rss_mib", "network_ms", "frame_ms", "stream_ms")
            if runs[0][key]
        ]
        figures = {key: statistics.median(run[key] for run in runs) for key in keys}
        stages = {stage["name"]: stage["ms"] for stage in runs[0]["stages"]}
        return figures | stages | {"prepare_s": first["prepare_s"], "layers": first["layers"]}

    def network_alone(self, name: str, programs: Path) -> Any:
        """One start with raw outputs, and with our own convolutions."""
        store = self.work / f"store-{name}-{'ours' if programs == self.programs else 'baseline'}"
        words = ["bench", "--model", self.model(name), "--backend", "cudnn", "--precision", "fp16"]
        flags = ["--task", "raw", "--convolutions", "own", "--layers", "--runs", 50]
        run = Tools(programs, store, self.confined).json("jrun", *words, *flags)
        return {
            "network_ms": run["network_ms"]["p50"],
            "prepare_s": run["prepare_s"],
            "layers": run["layers"],
        }

    def detector(self, model: Path) -> dict[str, Any]:
        """A trained detector as it is, and at its worst: with every candidate over the threshold."""
        card = self.work / f"{model.stem}.toml"
        card.write_text(f'format = 1\nmodel = "{model}"\nthreshold = 0.0\n')
        files = {model.stem: model, f"{model.stem}, threshold 0": card}
        return {
            name: dict.fromkeys(("ours", "own"), self.ours(file, "fp16", "--convolutions", "own"))
            for name, file in files.items()
        }

    def tensorrt(self, name: str) -> Any:
        engine = self.work / f"{name}.engine"
        return json.loads(self.python("tensorrt_peer", self.model(name), engine, **self.confined))

    def floor_ms(self, name: str, layers: list[Any], ceilings: dict[str, float]) -> float:
        facts = Tools(self.programs, self.work).json("jdeploy", "inspect", self.model(name), "--task", "raw")
        ports = sum(4 * math.prod(port["shape"]) for port in facts["inputs"] + facts["outputs"])
        return float(
            max(
                facts["multiply_adds"] / ceilings["mma_sync"],
                (facts["weight_bytes"] / 2 + ports) / ceilings["bytes"],
                len(layers) / ceilings["kernels"],
            )
        )

    def measure(self, name: str, with_tensorrt: bool) -> Any:
        task = ["--task", "raw"] if name in RAW else ["--preset", "imagenet"]
        usual = partial(self.ours, self.model(name), "fp16", *task)
        result = {"ours": usual()}
        if any("cuDNN" in layer["method"] for layer in result["ours"]["layers"]):
            result |= {"cudnn": result["ours"], "own": usual("--convolutions", "own")}
        else:
            result["own"] = result["ours"]
        if with_tensorrt and name in WITH_TENSORRT:
            result["tensorrt"] = self.tensorrt(name)
        if self.model(f"{name}_int8").exists():
            result["int8"] = self.ours(self.model(f"{name}_int8"), "int8")
            if with_tensorrt and name == "fcn_resnet18":
                result["tensorrt_int8"] = self.tensorrt(f"{name}_int8")
        return result


COLUMNS = {
    "Our kernels": "{own[network_ms]:.3f}",
    "with cuDNN": "{cudnn[network_ms]:.3f}",
    "Baseline": "{baseline[network_ms]:.3f}",
    "torch.compile": "{torch:.3f}",
    "TensorRT": "{tensorrt[network_ms]:.3f}",
    "Floor": "{floor_ms:.3f}",
    "Traffic, MB": "{traffic_mb:.1f}",
    "Ours in INT8": "{int8[network_ms]:.3f}",
    "TensorRT in INT8": "{tensorrt_int8[network_ms]:.3f}",
    "Upload": "{ours[upload]:.2f}",
    "Preprocessing": "{ours[preprocess]:.2f}",
    "Postprocessing": "{ours[postprocess]:.2f}",
    "Whole frame": "{ours[frame_ms]:.2f}",
    "A video's frame": "{ours[stream_ms]:.2f}",
    "Our prepare, s": "{ours[prepare_s]:.1f}",
    "Baseline's prepare, s": "{baseline[prepare_s]:.1f}",
    "TensorRT's build, s": "{tensorrt[build_s]:.0f}",
    "Cached start": "{ours[cold_start_ms]:.0f}",
    "Peak memory, MiB": "{ours[peak_rss_mib]:.0f}",
}


def table(results: dict[str, Any]) -> str:
    def cell(template: str, result: Any) -> str:
        try:
            return template.format(**result)
        except (KeyError, TypeError):
            return ""

    used = {
        title: each for title, each in COLUMNS.items() if any(cell(each, one) for one in results.values())
    }
    rows = [["In milliseconds", *used], ["---"] * (1 + len(used))]
    rows += [[name, *(cell(each, result) for each in used.values())] for name, result in results.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def row(bench: Bench, name: str, ceilings: dict[str, float] | None, options: argparse.Namespace) -> Any:
    if options.network_only:
        own = bench.attempt(name, partial(bench.network_alone, name, bench.programs))
        result = {"own": own, "ours": own}
    else:
        result = bench.attempt(name, partial(bench.measure, name, not options.no_tensorrt)) or {"own": None}
    if result["own"]:
        layers = result["own"]["layers"]
        result["traffic_mb"] = sum(layer["bytes"] for layer in layers) / 1e6
        if ceilings:
            result["floor_ms"] = bench.attempt(
                f"{name}'s floor", partial(bench.floor_ms, name, layers, ceilings)
            )
    if options.baseline:
        timed = partial(bench.network_alone, name, options.baseline.resolve())
        result["baseline"] = bench.attempt(f"{name}'s baseline", timed)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(SIZES))
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release", help="the built programs")
    parser.add_argument("--multiprocessors", type=int, default=8, help="default: 8, as in an Orin Nano")
    parser.add_argument("--no-tensorrt", action="store_true")
    parser.add_argument("--no-torch", action="store_true", help="time no network in PyTorch")
    parser.add_argument("--torch-seconds", type=float, default=1800, help="how long PyTorch may compile")
    parser.add_argument(
        "--network-only",
        action="store_true",
        help="one start for each network: no frame, cuDNN, INT8 or TensorRT",
    )
    parser.add_argument("--baseline", type=Path, help="also time the kernels of the `jrun` in this folder")
    parser.add_argument(
        "--detector", type=Path, action="append", default=[], help="also time this trained one"
    )
    parser.add_argument("--calibrate", type=Path, help="a folder of photos; with it, INT8 is timed too")
    parser.add_argument(
        "--work", type=Path, help="keep models, plans and TensorRT's engines here between runs"
    )
    parser.add_argument("--json", type=Path, help="also write every figure here, each layer's included")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            options.bin.resolve(), (options.work or Path(scratch)).resolve(), options.multiprocessors
        )
        bench.work.mkdir(parents=True, exist_ok=True)
        bench.make_libraries()

        def export(name: str) -> None:
            bench.attempt(f"{name}'s export", partial(bench.export, name, options.calibrate))

        with ThreadPoolExecutor() as pool:
            list(pool.map(export, options.networks))
        torch = bench.torch([] if options.no_torch else options.networks, options.torch_seconds)
        results = {}
        for name in options.networks:
            results[name] = row(bench, name, torch["ceilings"], options) | {"torch": torch.get(name)}
            print(f"{name} is done", file=sys.stderr, flush=True)
            if options.json:
                options.json.write_text(json.dumps(results))
        for model in options.detector:
            results |= bench.detector(model.resolve())
    print(table(results))
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
