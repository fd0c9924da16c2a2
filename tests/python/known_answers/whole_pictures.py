"""The answers of the classifier, the segmenters, and the models for depth and embeddings."""

from pathlib import Path
from typing import Any

import numpy as np

from gpu.answers import reference

from .network import IMAGENET_MEAN, IMAGENET_STD, THREE_PHOTOS, photo, rounded, run, stretch


def squeezenet(models: Path) -> dict[str, Any]:
    """Each photo's likeliest class."""
    answers = {}
    for name in ["chelsea", "coffee", "camera"]:
        _, probabilities = reference(models / "squeezenet1.1_fp16.onnx", name)
        answers[name] = {"id": int(probabilities.argmax()), "probability": rounded(probabilities.max(), 3)}
    return answers


def foreground(model: Path, name: str, class_axis: int) -> dict[str, Any]:
    """The commonest class other than the background, and its share of the model's output."""
    _, scores = reference(model, name)
    mask = scores.argmax(class_axis)
    commonest = np.bincount(mask[mask > 0]).argmax()
    return {"id": int(commonest), "share": rounded((mask == commonest).mean(), 3)}


def deeplabv3(models: Path) -> dict[str, Any]:
    model = models / "deeplabv3_mnv2_voc_257_nhwc.onnx"
    return {name: foreground(model, name, class_axis=3) for name in ["chelsea", "astronaut"]}


def sinet(models: Path) -> dict[str, Any]:
    return {"astronaut": foreground(models / "sinet_softmax_320.onnx", "astronaut", class_axis=1)}


def depth(models: Path) -> dict[str, Any]:
    """Figures of each photo's depth map, at the model's size."""
    answers = {}
    for name in THREE_PHOTOS:
        [[found]] = run(models / "tcmonodepth_192x320.onnx", stretch(photo(name), 320, 192))
        figures = {"min": found.min(), "max": found.max(), "mean": found.mean(), "centre": found[96, 160]}
        answers[name] = {key: rounded(figure, 3) for key, figure in figures.items()}
    return answers


def embedding(models: Path) -> dict[str, Any]:
    """Figures of the astronaut's vector, and its cosines with other pictures' vectors."""
    pictures = {name: photo(name) for name in THREE_PHOTOS}
    pictures["mirror"] = pictures["astronaut"][:, ::-1]
    vectors = {}
    for name, pixels in pictures.items():
        normalised = (stretch(pixels, 128, 256) - IMAGENET_MEAN) / IMAGENET_STD
        [vectors[name]] = run(models / "osnet_x0_25.onnx", normalised)
    astronaut = vectors.pop("astronaut")
    length = np.linalg.norm(astronaut)
    cosines = {name: astronaut @ other / length / np.linalg.norm(other) for name, other in vectors.items()}
    return {
        "length": rounded(length, 2),
        "peak": rounded(astronaut.max(), 2),
        "peak_index": int(astronaut.argmax()),
        "cosines": {name: rounded(cosine, 3) for name, cosine in cosines.items()},
    }
