"""Checkpoints of Ultralytics'."""

import json
import os
import random
from pathlib import Path
from typing import Any

import numpy
import torch
import ultralytics
from PIL import Image, ImageDraw

from .user import User, enliven, overlap

# A stand-in for the text encoders' package. It gives each text its own vector.
CLIP = """
import sys, torch
clip = sys.modules[__name__]
def tokenize(texts, **_):
    return torch.tensor([[sum(text.encode())] for text in texts])
class Encoder(torch.nn.Module):
    def encode_text(self, tokens):
        return (tokens * torch.arange(512.0)).sin()
def load(*_, **__):
    return Encoder(), None
"""


class TextEncoder(torch.nn.Module):  # type: ignore[misc]
    """A stand-in for MobileCLIP."""

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return (tokens * torch.arange(512.0)).sin() / 16


def draw(path: Path, chance: random.Random, width: int, height: int) -> tuple[int, list[float]]:
    """Draws a disc or a square, and gives its class and box."""
    picture = Image.new("RGB", (width, height), tuple(chance.randrange(80) for _ in range(3)))
    side = min(width, height) * chance.uniform(0.35, 0.6)
    left, top = chance.uniform(0, width - side), chance.uniform(0, height - side)
    box, kind = [left, top, left + side, top + side], chance.randrange(2)
    pen = ImageDraw.Draw(picture)
    (pen.ellipse, pen.rectangle)[kind](box, fill=tuple(chance.randrange(150, 256) for _ in range(3)))
    picture.save(path)
    return kind, box


def shapes(user: User) -> None:
    chance = random.Random(0)
    for part in ("images", "labels"):
        (user.home / part).mkdir()
    for index in range(160):
        width, height = chance.choice([(64, 64), (64, 48), (48, 64)])
        kind, (x1, y1, x2, y2) = draw(user.home / f"images/{index}.png", chance, width, height)
        centre = f"{(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height}"
        line = f"{kind} {centre} {(x2 - x1) / width} {(y2 - y1) / height}"
        (user.home / f"labels/{index}.txt").write_text(line)
    data = user.home / "data.yaml"
    data.write_text(f"path: {user.home}\ntrain: images\nval: images\nnames: [disc, square]\n")
    # Training would download this font, though it draws nothing.
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()
    plain = dict.fromkeys(("mosaic", "scale", "translate", "hsv_h", "hsv_s", "hsv_v", "warmup_epochs"), 0.0)
    ultralytics.YOLO("yolo11n.yaml").train(
        data=data, imgsz=64, epochs=25, batch=16, nbs=16, optimizer="AdamW", lr0=0.002, device="cpu",
        workers=0, amp=False, val=False, plots=False, project=user.home, name="run", **plain,
    )  # fmt: skip

    best = user.home / "run/weights/best.pt"
    own_export = best.with_suffix(".onnx")
    own_export.write_text("the user's own")
    user.push(best)
    assert own_export.read_text() == "the user's own"
    user.is_refused(best, "--mean", "20", saying="grey levels apart")

    paths = [user.home / f"new-{index}.png" for index in range(20)]
    truths = [draw(path, chance, *chance.choice([(320, 240), (240, 320)])) for path in paths]
    library = ultralytics.YOLO(best)
    found = 0
    for path, (kind, box), answer in zip(paths, truths, user.answers("detect", "best", *paths), strict=True):
        ours = answer["detections"]
        theirs = library.predict(path, rect=False, verbose=False)[0].boxes.data.tolist()
        for own, (*bounds, score, label) in zip(ours, theirs, strict=True):
            assert (
                own["id"] == label and abs(own["score"] - score) < 0.01 and overlap(own["box"], bounds) > 0.99
            )
        found += any(
            own["label"] == ("disc", "square")[kind] and overlap(own["box"], box) > 0.5 for own in ours
        )
    print(f"it finds {found} of {len(paths)} new shapes, with Ultralytics' own detections on each picture")
    assert found >= 18


def untrained(user: User, name: str) -> Path:
    torch.manual_seed(0)
    model: Any = (ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO)(f"{name}.yaml")
    enliven(model.model, 160)
    if model.task == "semantic":
        # Its first biases would give every pixel one class.
        model.model.model[-1].classifier[-1].bias.data.zero_()
    path = user.home / f"{name}.pt"
    torch.save({"model": model.model, "train_args": {"imgsz": 160, "task": model.task}}, path)
    return path


def spoil_answer(user: User) -> None:
    """Changes what is particular to its task in the library's newest answer, and leaves its input."""
    path = max(user.home.glob(".cache/jdeploy/exports/*/*/answer.json"), key=lambda own: own.stat().st_mtime)
    for tensor in path.parent.glob("[!i]*.npy"):
        numbers = numpy.load(tensor)
        numpy.save(tensor, numpy.flip(numbers, -1).copy())
    answer = json.loads(path.read_text())
    for one in answer.get("detections", []):
        if one["mask"]:
            one["mask"] = [0, 1 << 17]
        elif one["keypoints"] or one["corners"]:
            (one["keypoints"] or one["corners"])[0] = [0, 150]
        else:
            one["score"] *= 2
    path.write_text(json.dumps(answer))


def heads(user: User) -> None:
    for head in ("", "-seg", "-pose", "-obb", "-cls", "-sem", "-depth"):
        checkpoint = untrained(user, f"yolo26n{head}")
        user.push(checkpoint)
        spoil_answer(user)
        user.is_refused(checkpoint, saying="the inputs are 0.00 grey levels apart, and")
    user.push(untrained(user, "rtdetr-l"))
    assert "to 224x128" in user.push("yolo26n.pt", "--size", "224x128")
    user.is_refused("yolo26n.pt", "--words", "cat", status=2, saying="takes no `words`")


def words(user: User) -> None:
    (user.home / "clip.py").write_text(CLIP)
    downloads = user.home / ".cache/jdeploy/exports"
    downloads.mkdir(parents=True)
    for name in ("mobileclip_blt.ts", "mobileclip2_b.ts"):
        torch.jit.trace(TextEncoder(), torch.ones(1, 1)).save(downloads / name)
    user.variables["PYTHONPATH"] = str(user.home)
    for name in ("yolov8n-worldv2", "yoloe-11n", "yoloe-26n-seg"):
        user.push(untrained(user, name), "--words", "a cat,a cup,a red door")
        [answer] = user.answers(
            "detect", name, "--threshold", "0", f".local/share/jrun/models/{name}/current/check-0.png"
        )
        assert answer["detections"]
        assert {own["label"] for own in answer["detections"]} <= {"a cat", "a cup", "a red door"}


class MakesFolder:
    """Unpickling it runs code."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return os.mkdir, (str(self.path),)


def faulty_files(user: User) -> None:
    whole = untrained(user, "yolo11n")
    (user.home / "cut.pt").write_bytes(whole.read_bytes()[:1_000_000])
    user.is_refused("cut.pt", saying="truncated")
    torch.save(
        {**torch.load(whole, weights_only=False), "extra": MakesFolder(user.home / "ran")},
        user.home / "code.pt",
    )
    user.is_refused("code.pt", saying="ULTRALYTICS_SAFE_LOAD=false")
    assert not (user.home / "ran").exists()
