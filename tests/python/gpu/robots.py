"""Stereo and recurrent networks and the models of the sweep, pushed and held to their answers on any backend.

usage: python -m gpu.robots PROGRAMS MODELS CHECK    one check, on the CPU

The models of the sweep are built at their published sizes, which takes PyTorch, torchvision, timm,
transformers and onnxscript.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image

from case import Array, evaluate
from gpu.deploys import push
from gpu.tools import ROOT, Tools, require

SWEPT = [
    "depth-anything-v2", "dinov3", "dinov3-timm", "rf-detr", "d-fine", "rt-detr-v2", "segformer-b0",
    "matting", "stereo", "crnn-lstm", "crnn-gru",
]  # fmt: skip


def infer(tools: Tools, model: Path, inputs: list[Array], flags: list[str]) -> tuple[list[Array], str]:
    """Pushes `model` with `inputs` for its check, and gives its outputs for them and its precision."""
    folder = tools.store / "tensors"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"input_{index}.npy" for index in range(len(inputs))]
    for file, tensor in zip(files, inputs, strict=True):
        np.save(file, tensor)
    checks = [word for file in files for word in ("--check-input", file)]
    pushed = push(tools, model, "--task", "raw", *checks, *flags)
    tools.run("jrun", "infer", "--input", *files, "--out-dir", folder)
    count = len(onnx.load(model, load_external_data=False).graph.output)
    return [np.load(folder / f"{index}.npy") for index in range(count)], pushed["precision"]


def timing(tools: Tools) -> str:
    """The live network's time, and the shares of its slowest methods and of its slowest layer."""
    run = tools.json("jrun", "bench", "--layers", "--runs", 20)
    said = f"{run['network_ms']['p50']:.2f} ms"
    if not run["layers"]:
        return said
    total = sum(layer["ms"] for layer in run["layers"])
    methods: Counter[str] = Counter()
    for layer in run["layers"]:
        methods[layer["method"].split()[0]] += layer["ms"]
    slowest = max(run["layers"], key=lambda layer: layer["ms"])
    shares = [*methods.most_common(3), (f"`{slowest['name']}` alone", slowest["ms"])]
    listed = ", ".join(f"{name} {ms / total:.0%}" for name, ms in shares)
    return f"{said} in {len(run['layers'])} layers ({listed})"


def hitnet(tools: Tools, models: Path, flags: list[str]) -> str:
    """Middlebury's motorcycle, shrunk to 320x240. The error is in the pixels of the full picture."""
    folder = models.parent / "data/stereo"
    truth = np.load(folder / "motorcycle_disp.npz")["arr_0"]
    views = [Image.open(folder / f"motorcycle_{side}.png").convert("L") for side in ("left", "right")]
    pair = np.array([[view.resize((320, 240), Image.Resampling.BOX) for view in views]], np.float32) / 255
    model = models / "cascades/stereo/hitnet_1x240x320_model_float32.onnx"
    (disparity,), precision = infer(tools, model, [pair], flags)
    enlarged = Image.fromarray(disparity[0, :, :, 0]).resize(views[0].size, Image.Resampling.BILINEAR)
    errors = np.abs(np.array(enlarged) * views[0].width / 320 - truth)[np.isfinite(truth)]
    said = f"a median error of {np.median(errors):.3f} pixels in {precision}"
    require(np.median(errors) < 0.6, said)
    return said if "cpu" in flags else f"{said}; {timing(tools)}"


def gestures(tools: Tools, models: Path, flags: list[str]) -> str:
    """A trained LSTM, on fingertips that rest, circle either way, and move straight."""
    model = onnx.load(models / "cascades/recurrent/point_history_classifier_lstm.onnx")
    (softmax,) = (node for node in model.graph.node if node.op_type == "Softmax")
    model.graph.output.append(onnx.helper.make_tensor_value_info(softmax.output[0], 1, ["batch", 4]))
    tools.store.mkdir(parents=True, exist_ok=True)
    onnx.save(model, tools.store / "gestures.onnx")
    turn = np.linspace(0, 2 * np.pi, 16)
    paths = [
        (0 * turn, 0 * turn),
        (np.sin(turn), 1 - np.cos(turn)),
        (np.sin(turn), np.cos(turn) - 1),
        (turn, 0 * turn),
    ]
    inputs = [0.08 * np.array(paths, np.float32).transpose(0, 2, 1).reshape(4, 32), np.array(0.5, np.float32)]
    known_ids, known_scores = evaluate(model, inputs)
    (ids, scores), precision = infer(tools, tools.store / "gestures.onnx", inputs, flags)
    error = np.abs(scores - known_scores).max()
    said = f"classes {ids.tolist()}, with scores within {error:.1e} of ONNX Runtime's in {precision}"
    require(ids.tolist() == known_ids.tolist() == [0, 1, 2, 3], said)
    require(error < (0.02 if precision == "fp16" else 1e-5), said)
    return said


def swept(tools: Tools, name: str, exporter: str, flags: list[str]) -> str:
    """A model of the sweep against PyTorch's own outputs."""
    folder = tools.store / "export"
    command = [sys.executable, "-m", "swept.robots", name, exporter, str(folder.resolve())]
    done = subprocess.run(command, cwd=ROOT / "tests/python", capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"PyTorch cannot export it:\n{done.stderr}")
    inputs, expected = (
        [np.load(file) for file in sorted(folder.glob(f"{stem}_*.npy"))] for stem in ("input", "expected")
    )
    actual, precision = infer(tools, folder / "model.onnx", inputs, flags)
    error = np.max([np.linalg.norm(a - e) / np.linalg.norm(e) for a, e in zip(actual, expected, strict=True)])
    said = f"a relative error of {error:.1e} in {precision}"
    require(error < (0.05 if precision == "fp16" else 1e-3), said)
    return f"{said}; {timing(tools)}"


TRAINED = [hitnet, gestures]

if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    programs, models, name = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        tools, flags = Tools(Path(programs), Path(scratch, "store")), ["--backend", "cpu"]
        if name in SWEPT:
            print(swept(tools, name, "dynamo", flags))
        else:
            [check] = (check for check in TRAINED if check.__name__ == name)
            print(check(tools, Path(models), flags))
