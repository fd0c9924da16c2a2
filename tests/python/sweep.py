"""Exports models afresh from the usual libraries, and holds `jrun` on the CPU to PyTorch's outputs.

usage: sweep.py FOLDER [WORD...]

It needs PyTorch, torchvision, onnxscript, timm, transformers and segmentation-models-pytorch, and
`jdeploy` and `jrun` on PATH. Weights are random, so nothing is downloaded. Exports are kept in FOLDER
and used again. With words, only the exports whose names hold one of them are tried.

`JDEPLOY_SWEEP=FOLDER cargo test the_sweep -- --ignored` then compiles our kernels for the exports, and gives
them to NVIDIA's parser.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from swept import classic, detectors, robots
from swept.subject import Subject, build, export
from swept.written import Crnn

TOLERANCE = 1e-3


def run(*words: str | Path) -> Any:
    done = subprocess.run([*words, "--json"], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)


def judge(subject: Subject, folder: Path) -> str:
    """Says how near the outputs are, or raises what is wrong."""
    model, errors = folder / "model.onnx", []
    with tempfile.TemporaryDirectory() as out:
        flags = ["--model", str(model), "--backend", "cpu", "--task", "raw", "--out-dir", out]
        run("jrun", "infer", *flags, "--input", *sorted(folder.glob("input_*.npy")))
        for path in folder.glob("expected_*.npy"):
            expected, actual = np.load(path), np.load(Path(out) / path.name.removeprefix("expected_"))
            errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        alphabet = Path(out) / "alphabet.txt"
        alphabet.write_text("\n".join(Crnn.ALPHABET))
        told = {"raw": ["--task", "raw"], "text": ["--alphabet", str(alphabet)]}.get(subject.task, [])
        task = run("jdeploy", "inspect", model, *told)["task"]
    worst = np.max(errors)
    if task != subject.task or not worst < TOLERANCE:
        raise RuntimeError(f"taken for `{task}`, with a relative error of {worst:.1e}")
    return f"{task}, relative error {worst:.1e}"


def judge_detections(model: Path) -> str:
    """Says how near the detections are to torchvision's, or raises what is wrong."""
    known = json.loads(model.with_suffix(".json").read_text())
    flags = [
        "--model",
        str(model),
        "--backend",
        "cpu",
        "--threshold",
        str(known["threshold"]),
        "--no-overlay",
    ]
    found = run("jrun", "detect", model.with_name("picture.png"), *flags)["detections"]
    ours, theirs = (
        np.array([[one["id"], one["score"], *one["box"]] for one in each])
        for each in (found, known["detections"])
    )
    if ours.shape != theirs.shape or not (np.abs(ours - theirs) < [0.5, TOLERANCE, *[0.1] * 4]).all():
        raise RuntimeError(f"it finds\n{ours}\nand not\n{theirs}")
    return f"{len(ours)} detections, boxes within {np.abs(ours - theirs)[:, 2:].max():.2f} pixels"


def main(root: Path, words: list[str]) -> int:
    subjects = {f"robots-{name}": subject for name, subject in robots.subjects(full=False).items()}
    subjects |= classic.subjects()

    def is_asked(name: str) -> bool:
        return not words or any(word in name for word in words)

    judges: dict[str, Callable[[], str]] = {}
    for exporter, (model, subject) in product(["torchscript", "dynamo"], subjects.items()):
        name = f"{model}-{exporter}"
        if is_asked(name) and not (root / name / "input_0.npy").exists():
            net, inputs = build(subject)
            try:
                export(net, inputs, exporter == "dynamo", root / name)
            except Exception as error:
                print(f"{name}: PyTorch cannot export it: {str(error).splitlines()[0]}", flush=True)
                continue
        judges[name] = partial(judge, subject, root / name)
    # `dynamo=True` cannot trace these.
    for model, (make, as_list) in detectors.PUBLISHED.items():
        name = f"detectors-{model}-torchscript"
        file = root / name / "model.onnx"
        if is_asked(name) and not file.with_suffix(".json").exists():
            detectors.write(make, as_list, file)
        judges[name] = partial(judge_detections, file)

    failures = 0
    for name in filter(is_asked, judges):
        try:
            print(f"{name}: {judges[name]()}", flush=True)
        except RuntimeError as error:
            failures += 1
            print(f"{name}: FAILED: {error}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else __doc__)
