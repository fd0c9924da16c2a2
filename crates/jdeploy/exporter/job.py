"""What jdeploy asks for, and how it is answered."""

from __future__ import annotations

import importlib.util
import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# jdeploy reads a JSON value from each line of stdout. What the libraries print goes to its log instead.
REPLIES = os.fdopen(os.dup(1), "w", encoding="utf-8")
os.dup2(2, 1)

# A detector is asked for so many detections at any score, so that any picture at all can prove it.
MOST_DETECTIONS = 100
LEAST_SCORE = 1e-7


@dataclass
class Job:
    kind: str
    # A file, a folder, or a name on the hub.
    source: str
    # The folder that libraries may keep downloads in.
    downloads: str
    # The folder to export to, unless there is an export already.
    export: str | None
    # Folders that each hold a `picture.png`, and get the library's answer for it.
    answers: list[str]
    # The input's width and height, if the user has chosen them.
    size: list[int] | None
    words: list[str] | None


@dataclass
class Refusal(Exception):
    kind: str
    message: str
    hint: str


def tell(**reply: object) -> None:
    """Sends `reply` to jdeploy, as one line of JSON."""
    print(json.dumps(reply), file=REPLIES, flush=True)


def require(modules: list[str], packages: str | None = None) -> None:
    """Refuses unless all `modules` are installed. `packages` is what pip calls them, if that differs."""
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        install = f"{shlex.quote(sys.executable)} -m pip install {packages or ' '.join(missing)}"
        raise Refusal(
            "unavailable",
            f"the Python at `{sys.executable}` lacks {', '.join(missing)}",
            "activate the environment that you train in, or name its Python in `JDEPLOY_PYTHON`, "
            f"or run:\n  {install}",
        )


def refuse_words(job: Job) -> None:
    if job.words:
        raise Refusal(
            "usage",
            "its classes were fixed in training, so it takes no `words`",
            "leave them out: they are for YOLOE, YOLO-World, CLIP and SigLIP",
        )


def write_card(folder: str, settings: dict[str, Any]) -> None:
    """Writes what only the library knows of the export. JSON's strings, numbers and lists are TOML's too."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()]
    Path(folder, "model.toml").write_text("".join(lines), encoding="utf-8")


def write_answer(folder: str, library: str, pixels: Any, answer: dict[str, Any]) -> None:
    """Keeps the `pixels` that the library gave its network, and its answer. Tensors become .npy files."""
    import numpy
    import torch

    listed: dict[str, Any] = {"library": library}
    for key, value in {"input": pixels, **answer}.items():
        if torch.is_tensor(value):
            numpy.save(Path(folder, f"{key}.npy"), value.detach().float().contiguous().numpy())
        else:
            listed[key] = value
    Path(folder, "answer.json").write_text(json.dumps(listed), encoding="utf-8")


def export_module(module: Any, example: Any, outputs: list[str], folder: str) -> None:
    """Writes `module` as the folder's `model.onnx`, for inputs of the shape of `example`.

    PyTorch has two exporters. TorchScript's goes first, since it is faster and needs no other package.
    It lacks some operators that dynamo's has, such as the antialiased resize in RF-DETR.
    """
    import torch

    def export(**options: Any) -> None:
        path = str(Path(folder, "model.onnx"))
        with torch.no_grad():
            torch.onnx.export(
                module.eval(), (example,), path, input_names=["pixel_values"], output_names=outputs, **options
            )

    tell(step=f"exporting it with PyTorch {torch.__version__}")
    try:
        export(dynamo=False, opset_version=17)
    except RuntimeError as first_failure:
        require(["onnxscript"])
        tell(step="exporting it again, with `dynamo=True`")
        # Some of transformers' detectors hold an assertion that this exporter cannot write.
        os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
        try:
            export(dynamo=True, verbose=False)
        except RuntimeError as error:
            raise RuntimeError(f"neither of PyTorch's exporters can write it: {first_failure}") from error
