"""A benchmark network under `torch.compile`, or the GPU's ceilings.

Usage: WORK NAME, or WORK ceilings. WORK holds small_gpu.so and mma_ceiling.so.
It prints one line when it is ready, waits for a line on stdin, and then prints its figures as JSON.
So many can compile side by side, and be timed one by one.
"""

import ctypes
import fcntl
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import compile_fx, config

from gpu.tools import median_ms, require
from on_gpu.networks import example, network


def waited_ms(work: Callable[[], Any], runs: int = 100) -> float:
    return median_ms(work, torch.cuda.current_stream().synchronize, runs)


def replayed_ms(work: Callable[[], Any]) -> float:
    waited_ms(work, runs=1)
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording, stream=torch.cuda.current_stream()):
        work()
    return waited_ms(recording.replay)


def compiled(name: str, lock: Path) -> Callable[[], Any]:
    """fp16, channels last, frozen weights and cuDNN's fastest algorithms."""

    def inductor(graph: Any, inputs: Any) -> Callable[..., Any]:
        function = compile_fx.compile_fx(graph, inputs)
        is_tuned = False

        def run(*arguments: Any) -> Any:
            nonlocal is_tuned
            if is_tuned:
                return function(*arguments)
            # The first run times Triton's and cuDNN's choices, which no other process may disturb.
            with lock.open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                result = function(*arguments)
                torch.cuda.current_stream().synchronize()
            is_tuned = True
            return result

        return run

    torch.backends.cudnn.benchmark = True
    config.freezing = True
    x = example(name).cuda().half().to(memory_format=torch.channels_last)
    net = network(name).cuda().half().to(memory_format=torch.channels_last)
    # A first plain run lets a network fill its own caches, such as a detector's anchors.
    with torch.backends.cudnn.flags(enabled=False):
        net(x)
    fast = torch.compile(net, backend=inductor, dynamic=False)
    fast(x)
    return lambda: fast(x)


def mma_sync_ceiling(library: Path) -> float:
    launch = ctypes.CDLL(str(library)).launch
    launch.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
    launch.restype = ctypes.c_double
    out = torch.zeros(1, device="cuda")
    arguments = (torch.cuda.current_stream().cuda_stream, 16 * int(os.environ["SMALL_GPU"]), out.data_ptr())
    multiply_adds: float = launch(*arguments)
    require(multiply_adds, "the kernel for the ceiling of mma.sync did not start")
    return multiply_adds / waited_ms(lambda: launch(*arguments), runs=10)


def ceilings(work: Path) -> dict[str, float]:
    """In a millisecond: fp16 multiply-adds by cuBLAS and by `mma.sync`, bytes, and dependent kernels."""
    side = 4096
    chain = 500
    matrix = torch.randn(side, side, device="cuda", dtype=torch.half)
    tiny = torch.ones(1, device="cuda")
    source = torch.randn(1 << 26, device="cuda")
    copy = torch.empty_like(source)
    return {
        "multiply_adds": side**3 / waited_ms(lambda: matrix @ matrix, runs=10),
        "mma_sync": mma_sync_ceiling(work / "mma_ceiling.so"),
        # A plain copy would go by the copy engines, which serve the whole card.
        "bytes": 2 * source.nbytes / waited_ms(lambda: torch.neg(source, out=copy), runs=10),
        "kernels": chain / replayed_ms(lambda: [tiny.neg_() for _ in range(chain)]),
    }


def main(work: Path, name: str) -> None:
    # Libraries may print, and only our two lines may reach the caller.
    caller = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    torch.zeros(1, device="cuda")
    small_stream = ctypes.CDLL(str(work / "small_gpu.so")).small_gpu_stream
    small_stream.restype = ctypes.c_void_p
    with torch.cuda.stream(torch.cuda.ExternalStream(small_stream())), torch.no_grad():
        run = None if name == "ceilings" else compiled(name, work / "torch.lock")
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", file=caller)
        sys.stdin.readline()
        print(json.dumps(replayed_ms(run) if run else ceilings(work)), file=caller)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
