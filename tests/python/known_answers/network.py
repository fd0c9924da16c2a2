"""Pictures, and a network under ONNX Runtime."""

from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from gpu.tools import PHOTOS

Array = NDArray[Any]

THREE_PHOTOS = ["astronaut", "chelsea", "coffee"]
IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225])


def read(path: Path) -> Array:
    """A picture's RGB pixels."""
    return np.asarray(Image.open(path).convert("RGB"))


def photo(name: str) -> Array:
    return read(PHOTOS / f"{name}.png")


def stretch(pixels: Array, width: int, height: int) -> Array:
    resized: Array = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    return resized


@cache
def session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.read_bytes(), options, providers=["CPUExecutionProvider"])


def run(model: Path, pixels: Array, **other_inputs: Array) -> list[Array]:
    """The outputs for one picture, whose normalised `pixels` are HWC. The batch axis is taken off."""
    port = session(model).get_inputs()[0]
    tensor = pixels.transpose(2, 0, 1)[None].astype(np.float16 if "float16" in port.type else np.float32)
    outputs = session(model).run(None, {port.name: tensor, **other_inputs})
    return [output[0].astype(np.float32) for output in outputs]


def rounded(numbers: Any, digits: int) -> Any:
    """A number or an array, as JSON takes it."""
    return np.asarray(numbers, np.float64).round(digits).tolist()
