"""Time our kernels on a Jetson-sized part of this GPU, beside tuned PyTorch and bare TensorRT 8.

It needs PyTorch, torchvision, transformers, ONNX, a C compiler, CUDA's headers, and a GPU that nothing
else is using.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu.sizes import SIZES
from gpu.tools import ROOT, Tools, require

# TensorRT 8.5 needs ten minutes and more for each of the others.
WITH_TENSORRT = ["squeezenet1_1", "resnet18", "mobilenet_v2", "fcn_resnet18", "fcn_resnet50", "yolov8n"]
IN_INT8 = ["fcn_resnet18", "yolov8n"]


@dataclass(frozen=True)
class Bench:
    """`work` keeps the models, our stores and TensorRT's engines. What is there already is not made again."""

    programs: Path
    work: Path
    multiprocessors: int

    @property
    def library(self) -> Path:
        return self.work / "small_gpu.so"

    @property
    def confined(self) -> dict[str, str]:
        return {"SMALL_GPU": str(self.multiprocessors), "LD_PRELOAD": str(self.library)}

    def model(self, name: str) -> Path:
        return self.work / f"{name}.onnx"

    def python(self, module: str, *words: object, **variables: str) -> str:
        command = [sys.executable, "-m", f"gpu.{module}", *map(str, words)]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        require(done.returncode == 0, f"{module} ended with {done.returncode}:\n{done.stderr[-3000:]}")
        return done.stdout

    def make_library(self) -> None:
        source = Path(__file__).with_name("small_gpu.c")
        flags = ["-O1", "-shared", "-fPIC", "-I/usr/local/cuda/include"]
        subprocess.run(["cc", *flags, source, "-o", self.library], check=True)

    def export(self, name: str, calibration: Path | None) -> None:
        if not self.model(name).exists():
            self.python("networks", name, self.model(name), OMP_NUM_THREADS="2")
        quantised = self.model(f"{name}_int8")
        if calibration and name in IN_INT8 and not quantised.exists():
            # Random weights have no accuracy to keep, so no layer is spared.
            flags = ["--preset", "imagenet", "--calibrate", calibration, "--tolerance", 0.99, "-o", quantised]
            Tools(self.programs, self.work).run("jdeploy", "quantize", self.model(name), *flags)

    def ours(self, model: Path, precision: str, *flags: object) -> Any:
        """The first run prepares. The figures are the medians of three cached starts."""
        tools = Tools(self.programs, self.work / f"store-{model.stem}", self.confined)
        words = ["bench", "--model", model, "--backend", "cudnn", "--precision", precision, *flags]
        first = tools.json("jrun", *words, "--layers", "--runs", 1)
        runs = [tools.json("jrun", *words, "--runs", 50) for _ in range(3)]
        for run in runs:
            run |= {key: run[key]["p50"] for key in ("network_ms", "frame_ms", "stream_ms")}
        keys = ("cold_start_ms", "peak_rss_mib", "network_ms", "frame_ms", "stream_ms")
        figures = {key: statistics.median(run[key] for run in runs) for key in keys}
        stages = {stage["name"]: stage["ms"] for stage in runs[0]["stages"]}
        return figures | stages | {"prepare_s": first["prepare_s"], "layers": first["layers"]}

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

    def measure(self, name: str, ceilings: dict[str, float], with_tensorrt: bool) -> Any:
        usual = (self.model(name), "fp16", "--preset", "imagenet")
        result = {"ours": self.ours(*usual)}
        if any("cuDNN" in layer["method"] for layer in result["ours"]["layers"]):
            result |= {"cudnn": result["ours"], "own": self.ours(*usual, "--convolutions", "own")}
        else:
            result["own"] = result["ours"]
        facts = Tools(self.programs, self.work).json("jdeploy", "inspect", self.model(name))
        ports = sum(4 * math.prod(port["shape"]) for port in facts["inputs"] + facts["outputs"])
        result["floor_ms"] = max(
            facts["multiply_adds"] / ceilings["multiply_adds"],
            (facts["weight_bytes"] / 2 + ports) / ceilings["bytes"],
            len(result["ours"]["layers"]) / ceilings["kernels"],
        )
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
    "PyTorch": "{torch[eager]:.3f}",
    "with fused attention": "{torch[sdpa]:.3f}",
    "TensorRT": "{tensorrt[network_ms]:.3f}",
    "Floor": "{floor_ms:.3f}",
    "Ours in INT8": "{int8[network_ms]:.3f}",
    "TensorRT in INT8": "{tensorrt_int8[network_ms]:.3f}",
    "Upload": "{ours[upload]:.2f}",
    "Preprocessing": "{ours[preprocess]:.2f}",
    "Postprocessing": "{ours[postprocess]:.2f}",
    "Whole frame": "{ours[frame_ms]:.2f}",
    "A video's frame": "{ours[stream_ms]:.2f}",
    "Our prepare, s": "{ours[prepare_s]:.1f}",
    "TensorRT's build, s": "{tensorrt[build_s]:.0f}",
    "Cached start": "{ours[cold_start_ms]:.0f}",
    "Peak memory, MiB": "{ours[peak_rss_mib]:.0f}",
}


def table(results: dict[str, Any]) -> str:
    def cell(template: str, result: Any) -> str:
        try:
            return template.format(**result)
        except KeyError:
            return ""

    rows = [["In milliseconds", *COLUMNS], ["---"] * (1 + len(COLUMNS))]
    rows += [[name, *(cell(each, result) for each in COLUMNS.values())] for name, result in results.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(SIZES))
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release", help="the built programs")
    parser.add_argument("--multiprocessors", type=int, default=8, help="default: 8, as in an Orin Nano")
    parser.add_argument("--no-tensorrt", action="store_true")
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
        bench.make_library()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: bench.export(name, options.calibrate), options.networks))
        small = {"SMALL_GPU": str(bench.multiprocessors)}
        torch = json.loads(bench.python("torch_peer", bench.library, *options.networks, **small))
        print(f"{torch['card']}; in a millisecond: {torch['ceilings']}", flush=True)
        results = {}
        for name in options.networks:
            results[name] = bench.measure(name, torch["ceilings"], not options.no_tensorrt)
            results[name]["torch"] = torch[name]
            print(f"{name} is done", file=sys.stderr, flush=True)
            if options.json:
                options.json.write_text(json.dumps(results))
        for model in options.detector:
            results |= bench.detector(model.resolve())
    print(table(results))


if __name__ == "__main__":
    main()
