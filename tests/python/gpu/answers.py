"""The five pretrained models against ONNX Runtime and their known answers."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper
from PIL import Image

import known_answers
from gpu.tools import PHOTOS, Tools, require

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Known:
    """A model, its photos, and its section of the known answers. With no section it is only compared."""

    file: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    order: str
    photos: list[str]
    section: str | None


CAT_CUP_TRIPOD = ["chelsea", "coffee", "camera"]
MODELS = [
    Known("road_adas_0001_nhwc.onnx", (0, 0, 0), (1, 1, 1), "bgr", ["camera", "coffee"], None),
    Known(
        "sinet_softmax_320.onnx",
        (102.890434, 111.25247, 126.91212),
        (16047.9, 16019.45, 16920.7),
        "bgr",
        ["astronaut"],
        "sinet",
    ),
    Known(
        "deeplabv3_mnv2_voc_257_nhwc.onnx",
        (127.5,) * 3,
        (127.5,) * 3,
        "rgb",
        ["chelsea", "astronaut"],
        "deeplabv3",
    ),
    Known("squeezenet1.1_fp16.onnx", (104, 117, 123), (1, 1, 1), "bgr", CAT_CUP_TRIPOD, "squeezenet"),
    Known("squeezenet1.1_fp32.onnx", (104, 117, 123), (1, 1, 1), "bgr", CAT_CUP_TRIPOD, "squeezenet"),
]


def card_flags(known: Known) -> list[str]:
    mean, std = (",".join(map(str, numbers)) for numbers in (known.mean, known.std))
    return ["--mean", mean, "--std", std, "--channels", known.order]


def widened(path: Path) -> bytes:
    """The model in fp32 throughout, so that the reference has no rounding of its own."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
            )
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return bytes(model.SerializeToString())


@cache
def reference(path: Path, photo: str) -> tuple[Floats, Floats]:
    """Pillow's input tensor for a photo, and ONNX Runtime's output."""
    known = next(known for known in MODELS if known.file == path.name)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 2
    session = onnxruntime.InferenceSession(widened(path), options, providers=["CPUExecutionProvider"])
    port = session.get_inputs()[0]
    planar = port.shape[1] == 3
    height, width = port.shape[2:] if planar else port.shape[1:3]
    picture = (
        Image.open(PHOTOS / f"{photo}.png").convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    )
    pixels = np.asarray(picture)[:, :, :: -1 if known.order == "bgr" else 1]
    tensor = ((pixels - np.array(known.mean)) / np.array(known.std)).astype(np.float32)
    tensor = np.ascontiguousarray(tensor.transpose(2, 0, 1) if planar else tensor)[None]
    return tensor, session.run(None, {port.name: tensor})[0]


def full_size_mask(scores: Floats, size: tuple[int, int]) -> NDArray[np.intp]:
    """The best class after bilinear interpolation to `size`. Channels are the shortest axis."""
    planes = scores[0] if scores.shape[1] < scores.shape[3] else scores[0].transpose(2, 0, 1)
    for axis, length in ((1, size[1]), (2, size[0])):
        last = planes.shape[axis] - 1
        at = np.clip((np.arange(length) + 0.5) * (last + 1) / length - 0.5, 0, last)
        low, high = planes.take(np.floor(at).astype(int), axis), planes.take(np.ceil(at).astype(int), axis)
        planes = low + (high - low) * np.expand_dims(at % 1, 2 - axis)
    best: NDArray[np.intp] = planes.argmax(0)
    return best


def check(tools: Tools, folder: Path, known: Known, flags: list[str]) -> str:
    """Fails unless each answer is within the limits, and gives the worst figures."""
    path, half = folder / known.file, "fp16" in flags
    errors, agreements = [], []
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        for photo in known.photos:
            tensor, expected = reference(path, photo)
            np.save(out / "input.npy", tensor)
            tools.run(
                "jrun", "infer", "--model", path, "--input", out / "input.npy", "--out-dir", out, *flags
            )
            errors.append(np.linalg.norm(np.load(out / "0.npy") - expected) / np.linalg.norm(expected))
            require(half or errors[-1] <= 1e-3, f"{photo}: relative error {errors[-1]:.1e}")

            words = [PHOTOS / f"{photo}.png", "--model", path, *card_flags(known), *flags]
            if expected.size == 1000:
                top = tools.json("jrun", "classify", *words)["top"][0]
                require(top["id"] == expected.argmax(), f"{photo}: top class {top}")
                figures = {top["id"]: top["probability"]}
            else:
                result = tools.json("jrun", "segment", *words, "--out-dir", out)
                mask = Image.open(result["mask"])
                agreements.append((np.asarray(mask) == full_size_mask(expected, mask.size)).mean())
                require(agreements[-1] >= 0.99, f"{photo}: {agreements[-1]:.2%} of the mask is equal")
                figures = {each["id"]: each["share"] for each in result["classes"]}
            if known.section is not None:
                answer = known_answers.known(known.section)[photo]
                right = answer["probability" if expected.size == 1000 else "share"]
                require(
                    abs(figures.get(answer["id"], 0) - right) < 0.015, f"{photo}: {figures}, not {answer}"
                )
    return f"error {max(errors):.1e}, " + (f"mask {min(agreements):.2%}" if agreements else "same top class")
