"""The GPU's preprocessing against Pillow's and OpenCV's own, through a model that hands its input back."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import helper
from PIL import Image

from gpu.deploys import push
from gpu.tools import PHOTOS, Tools, require

SIDE = 224
Resampling = Image.Resampling


def cropped(
    picture: Image.Image, shorter: int, resampling: Resampling, half: Callable[[int], int]
) -> Image.Image:
    """The shorter side is resized and the middle cut out. Libraries differ in how they `half` the margin."""
    width, height = (int(shorter * side / min(picture.size)) for side in picture.size)
    left, top = half(width - SIDE), half(height - SIDE)
    return picture.resize((width, height), resampling).crop((left, top, left + SIDE, top + SIDE))


RECIPES: dict[str, Callable[[Image.Image], object]] = {
    "--resample bilinear": lambda picture: picture.resize((SIDE, SIDE), Resampling.BILINEAR),
    "--resample nearest": lambda picture: picture.resize((SIDE, SIDE), Resampling.NEAREST),
    "--resample opencv": lambda picture: cv2.resize(np.asarray(picture), (SIDE, SIDE)),
    # timm's, and then Hugging Face's.
    "--resample bicubic --crop-fraction 0.95": lambda picture: cropped(
        picture, 235, Resampling.BICUBIC, lambda margin: round(margin / 2)
    ),
    "--resample bicubic --crop-fraction 0.875 --crop-rounding down": lambda picture: cropped(
        picture, 256, Resampling.BICUBIC, lambda margin: margin // 2
    ),
}


def write_mirror(tools: Tools) -> Path:
    x, y = (helper.make_tensor_value_info(name, 1, [1, 3, SIDE, SIDE]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "mirror", [x], [y])
    model = tools.store.with_suffix(".onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), model)
    return model


def levels(tools: Tools, models: Path, backend: str) -> str:
    model, photos = write_mirror(tools), sorted(models.parent.glob("coco/*/*.jpg"))
    # JPEG decoders differ by themselves, so both sides get the same pixels.
    folder = tools.store / "pictures"
    folder.mkdir(parents=True, exist_ok=True)
    pictures = {photo.stem: Image.open(photo).convert("RGB") for photo in photos}
    for name, picture in pictures.items():
        picture.save(folder / f"{name}.png", compress_level=0)
    worst = {}
    for flags, theirs in RECIPES.items():
        push(tools, model, "--task", "raw", "--preset", "raw", *flags.split(), "--backend", backend)
        stages = [stage["name"] for stage in tools.json("jrun", "bench", "--runs", 1)["stages"]]
        require("upload" in stages, f"the CPU did the preprocessing: {stages}")
        tools.run("jrun", "infer", folder, "--out-dir", tools.store)
        ours = {name: np.load(tools.store / f"{name}.0.npy")[0].transpose(1, 2, 0) for name in pictures}
        worst[flags] = max(
            float(np.abs(ours[name] - np.asarray(theirs(pictures[name]))).max()) for name in ours
        )
    require(max(worst.values()) <= 2, str(worst))
    return f"{len(pictures)} pictures, within {max(worst.values()):.0f} grey levels"


def yuv(tools: Tools, backend: str) -> str:
    """Raw YUV frames, against the CPU's preprocessing of the same bytes."""
    model = write_mirror(tools)
    push(tools, model, "--task", "raw", "--preset", "raw", "--backend", backend)
    picture = Image.open(PHOTOS / "chelsea.png").resize((1920, 1080)).convert("YCbCr")
    luma, *chroma = np.moveaxis(np.asarray(picture), 2, 0)
    pairs = np.stack(chroma, 2)[:, ::2].reshape(luma.shape)
    frames = {"nv12": luma.tobytes() + pairs[::2].tobytes(), "yuyv": np.stack([luma, pairs], 2).tobytes()}
    worst = {}
    for pixels, frame in frames.items():
        inputs = []
        for flags in ([], ["--model", model, "--task", "raw", "--preset", "raw", "--backend", "cpu"]):
            folder = tools.store / f"{pixels}-{len(flags)}"
            words = ["infer", "-", "--frame", "1920x1080", "--pixels", pixels, "--out-dir", folder, *flags]
            variables = os.environ | {"JRUN_HOME": str(tools.store)}
            done = subprocess.run(
                [tools.folder / "jrun", *map(str, words)], input=frame, env=variables, capture_output=True
            )
            require(done.returncode == 0, done.stderr.decode())
            inputs.append(np.load(next(folder.glob("*.npy"))))
        worst[pixels] = float(np.abs(inputs[0] - inputs[1]).max())
    require(max(worst.values()) <= 2, str(worst))
    return f"grey levels from the CPU's: {worst}"
