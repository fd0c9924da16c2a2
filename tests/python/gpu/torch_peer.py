"""The benchmark networks in PyTorch, tuned as far as it goes without a compiler, and the GPU's ceilings."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from export_architectures import TORCHSCRIPT

# Height and width.
SIZES = {
    "squeezenet1_1": (224, 224),
    "resnet18": (224, 224),
    "mobilenet_v2": (224, 224),
    "fcn_resnet18": (512, 1024),
    "lraspp": (512, 512),
    "fcn_resnet50": (512, 512),
}


class FirstOutput(nn.Module):  # type: ignore[misc]
    """torchvision's segmenters answer with a dict."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.inner(x)
        return y["out"] if isinstance(y, dict) else y


def network(name: str) -> nn.Module:
    """Seeded weights, with batch norm fitted to noise so that fp16 does not overflow."""
    torch.manual_seed(0)
    net = FirstOutput(TORCHSCRIPT[name]()).cuda()
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, *SIZES[name], device="cuda")], net)
    return net.eval().requires_grad_(False)


def export(name: str, path: Path) -> None:
    example = (torch.randn(1, 3, *SIZES[name], device="cuda"),)
    torch.onnx.export(network(name), example, path, opset_version=13, dynamo=False)


def median_ms(work: Callable[[], Any], runs: int = 200) -> float:
    """The wall time of `work` and the wait for the GPU, as `jrun bench` takes it."""
    times = []
    for _ in range(20 + runs):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[20:])


def replayed_ms(work: Callable[[], Any]) -> float:
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        work()
    return median_ms(recording.replay)


def tuned_ms(name: str) -> float:
    """fp16, channels last, batch norm folded, cuDNN's fastest algorithms, and a CUDA graph."""
    torch.backends.cudnn.benchmark = True
    form = {"dtype": torch.half, "memory_format": torch.channels_last}
    x = torch.randn(1, 3, *SIZES[name], device="cuda").to(**form)
    frozen = torch.jit.freeze(torch.jit.trace(network(name).to(**form), x))
    with torch.jit.optimized_execution(False):
        median_ms(lambda: frozen(x), runs=1)
        return replayed_ms(lambda: frozen(x))


def ceilings() -> dict[str, float]:
    """In a millisecond: fp16 multiply-adds, bytes read and written, and dependent kernels."""
    side, chain = 8192, 500
    matrix, tiny = torch.randn(side, side, device="cuda", dtype=torch.half), torch.ones(1, device="cuda")
    source = torch.randn(1 << 28, device="cuda")
    copy = torch.empty_like(source)
    return {
        "multiply_adds": side**3 / median_ms(lambda: matrix @ matrix, runs=10),
        "bytes": 2 * source.nbytes / median_ms(lambda: copy.copy_(source), runs=10),
        "kernels": chain / replayed_ms(lambda: [tiny.neg_() for _ in range(chain)]),
    }
