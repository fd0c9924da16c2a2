"""Detections: a family's candidates after the threshold and NMS, in the picture's pixels."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpu.tools import ROOT

from . import families
from .families import Candidates, Family
from .network import THREE_PHOTOS, Array, photo, read, rounded, run, stretch

COCO_LABELS = tuple(tomllib.loads((ROOT / "models/yolox.toml").read_text())["labels"])
MOST_DETECTIONS = 100


@dataclass(frozen=True)
class Detector:
    """A model's family, and its makers' thresholds. A model that needs no NMS has an `iou` of 1."""

    family: Family
    threshold: float
    iou: float
    labels: tuple[str, ...] = COCO_LABELS


DETECTORS = {
    "yolox_nano_416": Detector(families.yolox, 0.25, 0.45),
    "yolox_nano_416_qdq": Detector(families.yolox, 0.25, 0.45),
    "nanodet_m_320": Detector(families.nanodet, 0.4, 0.6),
    "picodet_s_320": Detector(families.picodet, 0.4, 0.6),
    "deimv2_atto_320": Detector(families.deim, 0.4, 1),
    "ultraface_rfb_320": Detector(families.ultraface, 0.7, 0.3, ("face",)),
    "yunet_n_320": Detector(families.yunet, 0.6, 0.3, ("face",)),
    "yolov5n_640_fp16": Detector(families.yolov5, 0.25, 0.45),
    "yolo11n_320_fp32": Detector(families.yolo, 0.25, 0.7),
    "yolo11n_320_dynq": Detector(families.yolo, 0.25, 0.7),
    "yolo11n_320_qdq": Detector(families.yolo, 0.25, 0.7),
    "yolo11n_320_nms": Detector(families.yolo_end_to_end, 0.25, 1),
    "yolo26n_640_fp32": Detector(families.yolo_end_to_end, 0.25, 1),
    "yolov8n_seg_320_fp32": Detector(families.yolo_masks, 0.25, 0.7),
    "yolo11n_pose_640_fp32": Detector(families.yolo_pose, 0.25, 0.7),
}


@dataclass(frozen=True)
class Detection:
    class_id: int
    score: float
    box: Array
    keypoints: Array | None
    mask: Array | None


def cut_mask(logits: Array, fitted: families.Fitted, box: Array) -> Array:
    """The picture's pixels that lie in `box` and have a logit over 0."""
    left, top = fitted.corner
    width, height = fitted.size
    enlarged = stretch(logits[top : top + height, left : left + width], *fitted.picture_size)
    y, x = np.indices(enlarged.shape)
    mask: Array = (enlarged > 0) & (box[0] <= x) & (x < box[2]) & (box[1] <= y) & (y < box[3])
    return mask


def suppress(boxes: Array, classes: Array, scores: Array, iou: float) -> list[int]:
    """Greedy NMS within each class, best first. It stops early, which OpenCV's cannot."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    remaining = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(remaining) > 0 and len(kept) < MOST_DETECTIONS:
        best, others = remaining[0], remaining[1:]
        kept.append(best)
        rivals = others[classes[others] == classes[best]]
        sides = np.minimum(boxes[rivals, 2:], boxes[best, 2:]) - np.maximum(
            boxes[rivals, :2], boxes[best, :2]
        )
        shared = sides.clip(0).prod(1)
        overlaps = shared > iou * (areas[rivals] + areas[best] - shared)
        remaining = others[~np.isin(others, rivals[overlaps])]
    return kept


def select(candidates: Candidates, scores: Array, threshold: float, iou: float) -> list[Detection]:
    """The best detections, by NMS within each class. A candidate counts for each class over `threshold`."""
    rows, classes = np.nonzero(scores > threshold)
    boxes = candidates.boxes[rows].astype(np.float64)
    kept = suppress(boxes, classes, scores[rows, classes], iou)

    fitted = candidates.fitted
    detections = []
    for index in kept:
        row = rows[index]
        box = fitted.into_picture(boxes[index].reshape(2, 2)).ravel()
        keypoints = None if candidates.keypoints is None else fitted.into_picture(candidates.keypoints[row])
        mask = None if candidates.mask_logits is None else cut_mask(candidates.mask_logits(row), fitted, box)
        detections.append(
            Detection(int(classes[index]), float(scores[row, classes[index]]), box, keypoints, mask)
        )
    return detections


def describe(detection: Detection, labels: tuple[str, ...]) -> dict[str, Any]:
    described = {
        "label": labels[detection.class_id],
        "score": rounded(detection.score, 3),
        "box": rounded(detection.box, 1),
    }
    if detection.keypoints is not None:
        described["keypoints"] = rounded(detection.keypoints, 1)
    if detection.mask is not None:
        described["mask_share"] = rounded(detection.mask.mean(), 3)
    return described


def on_photos(models: Path) -> dict[str, Any]:
    """What each detector finds in each photo. A candidate counts for its best class only."""
    answers: dict[str, Any] = {name: {} for name in DETECTORS}
    for name, detector in DETECTORS.items():
        for photo_name in THREE_PHOTOS:
            candidates = detector.family(models / f"{name}.onnx", photo(photo_name))
            best = np.where(
                candidates.scores == candidates.scores.max(1, keepdims=True), candidates.scores, 0
            )
            found = select(candidates, best, detector.threshold, detector.iou)
            answers[name][photo_name] = [describe(detection, detector.labels) for detection in found]
    return answers


def blazeface_box(models: Path) -> Any:
    """The astronaut's face, from a graph that holds its own NMS."""
    model = models / "blazeface_nms_128.onnx"
    fitted = families.stretched(model, photo("astronaut"))
    [face] = run(
        model,
        fitted.pixels / 127.5 - 1,
        conf_threshold=np.array([0.5], np.float32),
        max_detections=np.array([25], np.int64),
        iou_threshold=np.array([0.3], np.float32),
    )
    top, left, bottom, right = face[:4]
    return rounded([left, top, right, bottom] * np.tile(fitted.picture_size, 2), 1)


def oriented_boxes(models: Path) -> list[Any]:
    """The best box of each class in the drawn picture, best first: its centre, its size and its angle."""
    picture = read(models / "../photos/bars.png")
    fitted, [columns] = families.run_yolo(models / "yolov8_obb_drawn_128.onnx", picture)
    class_scores = sorted(columns[4:-1], key=np.max, reverse=True)
    boxes = []
    for scores in class_scores:
        x, y, width, height, *_, angle = columns[:, scores.argmax()]
        centre = fitted.to_picture(np.array([x, y]))
        size = np.array([width, height]) * fitted.picture_size[0] / fitted.size[0]
        boxes.append([*rounded(centre, 1), *rounded(size, 1), rounded(angle % np.pi, 3)])
    return boxes
