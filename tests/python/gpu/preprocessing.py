"""The GPU's preprocessing against Pillow's and OpenCV's own, through a model that hands its input back."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import helper
from PIL import Image

from gpu.deploys import push
from gpu.tools import Tools, require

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


def levels(tools: Tools, models: Path, backend: str) -> str:
    x, y = (helper.make_tensor_value_info(name, 1, [1, 3, SIDE, SIDE]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "mirror", [x], [y])
    model, photos = tools.store.with_suffix(".onnx"), sorted(models.parent.glob("coco/*/*.jpg"))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), model)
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
