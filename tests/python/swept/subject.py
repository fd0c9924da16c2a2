"""A model of the sweep, and its export as a test case."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers


@dataclass
class Subject:
    """A model, the shapes of its inputs, and the task that it must be taken for."""

    make: Callable[[], Any]
    shapes: list[tuple[int, ...]]
    task: str
    # The named outputs to keep. With none, every tensor is kept.
    outputs: tuple[str, ...] = ()


def picture(side: int) -> list[tuple[int, ...]]:
    return [(1, 3, side, side)]


def hugging_face(model: str, config: str, **settings: Any) -> Any:
    return getattr(transformers, model)(getattr(transformers, f"{config}Config")(**settings))


class Tensors(torch.nn.Module):  # type: ignore[misc]
    """A model whose named outputs become plain ones."""

    def __init__(self, net: Any, names: tuple[str, ...]) -> None:
        super().__init__()
        self.net = net
        self.names = names

    def forward(self, *inputs: Any) -> Any:
        result = self.net(*inputs)
        if not isinstance(result, dict):
            return result
        return tuple(result[name] for name in self.names or result if torch.is_tensor(result[name]))


def build(subject: Subject) -> tuple[Any, tuple[Any, ...]]:
    """The network, with batch norm fitted to noise, and its inputs."""
    torch.manual_seed(0)
    net = Tensors(subject.make(), subject.outputs).eval().requires_grad_(False)
    # Gains that start at zero would hide whole branches, and untrained statistics let values explode.
    for parameter in net.parameters():
        if parameter.abs().max() < 1e-3:
            parameter.uniform_(0.05, 0.3)
    norms = [layer for layer in net.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    batches = [torch.randn(3, *shape[1:]) for shape in subject.shapes]
    if norms:
        net(*batches)
    return net.eval(), tuple(batch[:1] for batch in batches)


def export(net: Any, inputs: tuple[Any, ...], dynamo: bool, folder: Path) -> None:
    """Writes a case as `case.py` does, with PyTorch's own outputs as the expected ones."""
    folder.mkdir(parents=True, exist_ok=True)
    outputs = net(*inputs)
    # RT-DETR and D-FINE hold an assertion that `dynamo=True` cannot write.
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
    torch.onnx.export(net, inputs, folder / "model.onnx", dynamo=dynamo, verbose=False)
    for stem, tensors in [
        ("expected", [outputs] if torch.is_tensor(outputs) else outputs),
        ("input", inputs),
    ]:
        for index, tensor in enumerate(tensors):
            np.save(folder / f"{stem}_{index}.npy", tensor.numpy())
