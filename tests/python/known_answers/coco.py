"""Each detector's mAP on the sample of COCO beside the models, as pycocotools scores it."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO

from coco_map import score

from . import families
from .detections import COCO_LABELS, DETECTORS, Detection, select
from .network import read, rounded

THRESHOLD = 0.001
# These families' makers evaluate with another IoU than they predict with.
EVALUATION_IOU: dict[families.Family, float] = {families.yolox: 0.65, families.yolov5: 0.6}
# This graph's own NMS drops scores under 0.25. We cut that NMS off, which leaves the plain export's graph.
SCORED_AS = {"yolo11n_320_nms": "yolo11n_320_fp32"}
# What is scored beyond or in place of boxes.
KINDS: dict[families.Family, list[str]] = {
    families.yolo_masks: ["bbox", "segm"],
    families.yolo_pose: ["keypoints"],
}


def geometry(detection: Detection, kind: str) -> dict[str, Any]:
    """The part of a result in COCO's format that is scored as `kind`."""
    if kind == "segm":
        return {"segmentation": run_lengths.encode(np.asfortranarray(detection.mask, np.uint8))}
    if kind == "keypoints":
        assert detection.keypoints is not None
        return {"keypoints": [number for x, y in detection.keypoints for number in (x, y, 1)]}
    left, top, right, bottom = detection.box
    return {"bbox": [left, top, right - left, bottom - top]}


def mean_precision(models: Path, name: str) -> dict[str, Any]:
    detector = DETECTORS[name]
    kinds = KINDS.get(detector.family, ["bbox"])
    truth = COCO(
        models / "../coco" / ("keypoints_val.json" if "keypoints" in kinds else "instances_val.json")
    )
    categories = {category["name"]: number for number, category in truth.cats.items()}
    results: dict[str, list[dict[str, Any]]] = {kind: [] for kind in kinds}
    for number, image in truth.imgs.items():
        candidates = detector.family(
            models / f"{name}.onnx", read(models / "../coco/val" / image["file_name"])
        )
        iou = EVALUATION_IOU.get(detector.family, detector.iou)
        for found in select(candidates, candidates.scores, THRESHOLD, iou):
            common = {
                "image_id": number,
                "category_id": categories[COCO_LABELS[found.class_id]],
                "score": found.score,
            }
            for kind in kinds:
                results[kind].append(common | geometry(found, kind))
    return {kind: rounded(score(truth, results[kind], kind)[0], 3) for kind in kinds}


def mean_precisions(models: Path) -> dict[str, Any]:
    names = [name for name, detector in DETECTORS.items() if detector.labels == COCO_LABELS]
    with contextlib.redirect_stdout(io.StringIO()):
        return {name: mean_precision(models, SCORED_AS.get(name, name)) for name in names}
