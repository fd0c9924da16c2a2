"""Exports a checkpoint of Ultralytics' with its own exporter."""

from __future__ import annotations

import pickle
import shutil
from pathlib import Path
from typing import Any

import onnx
import torch
import ultralytics

from job import (
    LEAST_SCORE,
    MOST_DETECTIONS,
    Job,
    Refusal,
    refuse_words,
    require,
    tell,
    write_answer,
    write_card,
)

LIBRARY = f"Ultralytics {ultralytics.__version__}"


def runs(mask: Any) -> list[int]:
    """The pixels at which `mask` turns on and off again, counted row by row."""
    padded = torch.nn.functional.pad(mask.flatten().to(torch.int8), (1, 1))
    return list(padded.diff().nonzero().flatten().tolist())


def detections(result: Any) -> list[dict[str, Any]]:
    boxes = result.boxes if result.obb is None else result.obb
    found = []
    for index in range(len(boxes)):
        one = {"id": int(boxes.cls[index]), "score": float(boxes.conf[index])}
        found.append(
            {
                **one,
                "box": boxes.xyxy[index].tolist(),
                "corners": [] if result.obb is None else boxes.xyxyxyxy[index].tolist(),
                "keypoints": [] if result.keypoints is None else result.keypoints.xy[index].tolist(),
                "mask": None if result.masks is None else runs(result.masks.data[index]),
            }
        )
    return found


def answer(task: str, result: Any) -> dict[str, Any]:
    """Ultralytics' own `result` for a picture, in the form that the export is checked against."""
    if task == "classify":
        return {"probabilities": result.probs.data}
    if task == "semantic":
        return {"classes": result.semantic_mask.data}
    if task == "depth":
        return {"depth": result.depth.data}
    return {"detections": detections(result)}


def end_at_logits(path: Path) -> None:
    """Cuts the upsampling and the ArgMax off a semantic model.

    Ultralytics' own prediction scales the logits to the picture before it chooses classes, and so does jrun.
    """
    model = onnx.load(path)
    last = max(index for index, node in enumerate(model.graph.node) if node.op_type == "Resize")
    logits = onnx.helper.make_tensor_value_info(model.graph.node[last].input[0], onnx.TensorProto.FLOAT, None)
    del model.graph.node[last:]
    model.graph.output[0].CopyFrom(logits)
    onnx.save(model, path)


def load(path: Path) -> Any:
    try:
        return ultralytics.YOLO(path)
    except TypeError as error:
        if isinstance(error.__cause__, pickle.UnpicklingError):
            raise Refusal(
                "unsupported",
                "it holds classes beyond Ultralytics' and PyTorch's, and loading those would run their code",
                "if you trust the file, set `ULTRALYTICS_SAFE_LOAD=false`",
            ) from error
        if isinstance(error.__cause__, (RuntimeError, EOFError)):
            raise Refusal("input", "it is truncated or damaged", "copy it again") from error
        raise


def run(job: Job) -> None:
    # The exporter writes beside the checkpoint, and some names of files make Ultralytics download another.
    copy = shutil.copyfile(job.source, Path(job.answers[0]).with_name("checkpoint.pt"))
    model = load(copy)
    if not hasattr(model, "set_classes"):
        refuse_words(job)
    elif job.words:
        require(["clip"], "git+https://github.com/ultralytics/CLIP.git")
        tell(step="encoding the words")
        model.set_classes(job.words)
    size = {"imgsz": job.size[::-1]} if job.size else {}

    for folder in job.answers:
        # With `rect`, the bars would follow each picture's proportions, which an input of one size cannot.
        [result] = model.predict(
            Path(folder, "picture.png"),
            conf=LEAST_SCORE,
            max_det=MOST_DETECTIONS,
            rect=False,
            retina_masks=True,
            device="cpu",
            verbose=False,
            **size,
        )
        write_answer(
            folder, LIBRARY, model.predictor.preprocess([result.orig_img]), answer(model.task, result)
        )

    if job.export:
        card = {"suppress": "across-classes"} if model.predictor.args.agnostic_nms else {}
        tell(step=f"exporting it with {LIBRARY}")
        path = Path(job.export, "model.onnx")
        shutil.move(model.export(format="onnx", opset=17, simplify=False, device="cpu", **size), path)
        if model.task == "semantic":
            end_at_logits(path)
            card["scores"] = "logits"
        write_card(job.export, card)
