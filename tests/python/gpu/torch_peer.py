"""The benchmark networks in PyTorch, tuned as far as it goes without a compiler, and the GPU's ceilings.

Usage: SMALL_GPU.so NAME... It prints one JSON object.
"""

import ctypes
import json
import sys
from collections.abc import Callable
from typing import Any

import torch

from gpu.networks import network
from gpu.sizes import SIZES
from gpu.tools import median_ms


def waited_ms(work: Callable[[], Any], runs: int = 100) -> float:
    return median_ms(work, torch.cuda.current_stream().synchronize, runs)


def replayed_ms(work: Callable[[], Any]) -> float:
    waited_ms(work, runs=1)
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording, stream=torch.cuda.current_stream()):
        work()
    return waited_ms(recording.replay)


def tuned_ms(name: str, attention: str) -> float:
    """fp16, channels last, batch norm folded, cuDNN's fastest algorithms, and a CUDA graph."""
    torch.backends.cudnn.benchmark = True
    x = torch.randn(1, 3, *SIZES[name], device="cuda").half().to(memory_format=torch.channels_last)
    net = network(name, attention).cuda().half().to(memory_format=torch.channels_last)
    frozen = torch.jit.freeze(torch.jit.trace(net, x, check_trace=False))
    with torch.jit.optimized_execution(False):
        return replayed_ms(lambda: frozen(x))


def ceilings() -> dict[str, float]:
    """In a millisecond: fp16 multiply-adds, bytes read and written, and dependent kernels."""
    side, chain = 4096, 500
    matrix, tiny = torch.randn(side, side, device="cuda", dtype=torch.half), torch.ones(1, device="cuda")
    source = torch.randn(1 << 26, device="cuda")
    copy = torch.empty_like(source)
    return {
        "multiply_adds": side**3 / waited_ms(lambda: matrix @ matrix, runs=10),
        # A plain copy would go by the copy engines, which serve the whole card.
        "bytes": 2 * source.nbytes / waited_ms(lambda: torch.neg(source, out=copy), runs=10),
        "kernels": chain / replayed_ms(lambda: [tiny.neg_() for _ in range(chain)]),
    }


def main(library: str, *names: str) -> None:
    torch.zeros(1, device="cuda")
    small_stream = ctypes.CDLL(library).small_gpu_stream
    small_stream.restype = ctypes.c_void_p
    with torch.cuda.stream(torch.cuda.ExternalStream(small_stream())):
        result: dict[str, Any] = {"card": f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"}
        result["ceilings"] = ceilings()
        for name in names:
            kinds = ["eager", "sdpa"] if name in ("vit_s", "segformer_b0") else ["eager"]
            result[name] = {attention: tuned_ms(name, attention) for attention in kinds}
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
