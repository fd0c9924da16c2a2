"""Holds the memory that `push --dry-run` foretells to what the driver says that a runner takes."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

from gpu.tools import Tools, require

# Each takes tens of MiB, so that the driver's pages of 2 MiB matter little.
NETWORKS = {
    "yolo26n_640_fp32": [],
    "yolo11n_pose_640_fp32": [],
    "yolov5n_640_fp16": [],
    "yolov8n_seg_320_fp32": ["--batch", "8"],
    "yolox_nano_416": ["--batch", "8"],
}
FLAGS = ["--backend", "cudnn", "--precision", "fp16"]
# A small frame, so that its buffers are no part of the figure.
BENCH = ["--convolutions", "own", "--frame", "64x64"]


class Driver:
    """The whole GPU's free memory, as this process's own context sees it."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        require(self.library.cuInit(0) == 0, "the driver does not start")
        require(self.library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0, "there is no context")
        require(self.library.cuCtxSetCurrent(context) == 0, "the context cannot be used")

    def free(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        require(self.library.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0, "no figure")
        return free.value


def foretold_and_peak(tools: Tools, driver: Driver, model: str | Path, flags: list[str]) -> tuple[int, int]:
    push = [
        "push",
        model,
        "local",
        "--name",
        "m",
        "--replace",
        "--runner",
        tools.folder / "jrun",
        *FLAGS,
        *flags,
    ]
    foretold = tools.json("jdeploy", *push, "--dry-run")["boards"][0]["memory"]["needed_bytes"]
    bench = ["bench", "--model", str(model), *FLAGS, *flags, *BENCH]
    # The first run tunes the plan, which takes memory that later starts do not.
    tools.run("jrun", *bench, "--runs", "1")
    before = least = driver.free()
    variables = os.environ | {"JRUN_HOME": str(tools.store)} | tools.variables
    command = [str(tools.folder / "jrun"), *bench, "--runs", "300"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as runner:
        while runner.poll() is None:
            least = min(least, driver.free())
            time.sleep(0.002)
    require(runner.returncode == 0, f"the bench of {model} ended with {runner.returncode}")
    return foretold, before - least


def forecast(tools: Tools, models: Path) -> str:
    """Both figures are taken less those of `sample`, which leaves out CUDA's context and the runner."""
    driver = Driver()
    least_foretold, least_peak = foretold_and_peak(tools, driver, "sample", [])
    lines, errors = [], []
    for name, flags in NETWORKS.items():
        foretold, peak = foretold_and_peak(tools, driver, models / f"{name}.onnx", flags)
        foretold, peak = foretold - least_foretold, peak - least_peak
        lines.append(f"{name} {foretold / 2**20:.0f} MiB foretold and {peak / 2**20:.0f} measured")
        errors.append(abs(foretold / max(peak, 1) - 1))
    report = "; ".join([*lines, f"`sample` with CUDA's context {least_peak / 2**20:.0f} MiB"])
    require(max(errors) <= 0.25, report)
    return report
