"""Detectors in fp16 and INT8, scored beside the CPU on the COCO pictures that lie next to the models."""

import json
from pathlib import Path

from gpu.deploys import push
from gpu.tools import Tools, require

ON_COCO = [
    "yolox_nano_416",
    "nanodet_m_320",
    "picodet_s_320",
    "deimv2_atto_320",
    "yolov5n_640_fp16",
    "yolo11n_320_fp32",
    "yolo26n_640_fp32",
    "yolov8n_seg_320_fp32",
    "yolo11n_pose_640_fp32",
]
# COCO has no labels for what these find, so their truth is what the CPU finds in these pictures.
MODEL_LABELLED = {
    "ultraface_rfb_320": "coco/val",
    "yunet_n_320": "coco/val",
    "blazeface_nms_128": "coco/val",
    "yolov8_obb_drawn_128": "photos/bars.png",
}


def scores(tools: Tools, *words: object) -> dict[str, float]:
    result = tools.json("jrun", "detect", *words, "--no-overlay")
    return {key: value for key, value in result.items() if key.endswith("map")}


def scoring(tools: Tools, model: Path) -> list[object]:
    """The pictures and the truth for `model`."""
    coco = model.parent.parent / "coco"
    if model.stem in MODEL_LABELLED:
        pictures, labels = model.parent.parent / MODEL_LABELLED[model.stem], tools.store / "labels"
        tools.run(
            "jrun", "detect", pictures, "--model", model, "--backend", "cpu", "--yolo", labels, "--no-overlay"
        )
        return [pictures, "--truth", labels]
    truth = coco / ("keypoints_val.json" if "pose" in model.stem else "instances_val.json")
    images = json.loads(truth.read_text())["images"]
    return [*(coco / "val" / image["file_name"] for image in images), "--truth", truth]


def mean_precision(tools: Tools, model: Path, flags: list[str]) -> str:
    """The push's check must pass, and each mAP be near the CPU's."""
    push(tools, model, *flags)
    words = scoring(tools, model)
    ours, known = scores(tools, *words), scores(tools, *words, "--model", model, "--backend", "cpu")
    figures = ", ".join(f"{key} {ours[key]:.4f} for the CPU's {known[key]:.4f}" for key in known)
    require(known and all(abs(ours[key] - known[key]) <= 0.005 for key in known), figures)
    return figures


def in_int8(tools: Tools, model: Path, backend: str) -> str:
    """A float model is quantised, and its answers must pass the check against the float ones."""
    calibration = model.parent.parent / "coco/calibration"
    flags = ["--backend", backend, *(["--preset", "caffe"] if "squeezenet" in model.stem else [])]
    result = push(tools, model, *flags, "--precision", "int8", "--calibrate", calibration)
    require((result["backend"], result["precision"]) == (backend, "int8"), str(result))
    return json.dumps(result["checks"])
