"""Times `jrun classify` on a folder of 720p JPEGs beside the usual Pillow and ONNX Runtime script.

MODEL is SqueezeNet 1.1 as an ONNX file. Each side is a fresh process, so loading counts for both.
The exit status is 1 if their top classes differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

PHOTOS = Path(__file__).resolve().parents[2] / "photos"
SOURCES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg"]
# JPEG decoders differ by a level or two, which can swap two classes that are this close.
TIE = 0.03

Ranking = dict[int, float]


def fill(folder: Path, count: int) -> None:
    """Writes `count` different crops of the photos."""
    photos = [Image.open(PHOTOS / name).convert("RGB") for name in SOURCES]
    for index in range(count):
        frame = ImageOps.fit(photos[index % len(photos)], (1280, 720), bleed=0.1 * index / count)
        frame.save(folder / f"{index:05}.jpg", quality=90)


def peer(model: Path, folder: Path) -> None:
    """The script that a user would write. It prints the keys of `jrun classify` that are compared."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    port = session.get_inputs()[0]
    element = np.float16 if port.type == "tensor(float16)" else np.float32
    mean = np.array([104, 117, 123], np.float32)
    for path in sorted(folder.iterdir()):
        picture = Image.open(path).convert("RGB")
        small = picture.resize((port.shape[3], port.shape[2]), Image.Resampling.BILINEAR)
        tensor = (np.asarray(small, np.float32)[..., ::-1] - mean).transpose(2, 0, 1)[None]
        scores = session.run(None, {port.name: tensor.astype(element)})[0].ravel().astype(np.float32)
        if scores.min() < 0 or abs(scores.sum() - 1) > 0.01:
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        top = [{"id": int(best), "probability": float(scores[best])} for best in np.argsort(-scores)[:5]]
        print(json.dumps({"top": top}))


def timed(command: list[str | Path]) -> tuple[float, list[Ranking]]:
    """The seconds that `command` takes, and each picture's classes, best first."""
    start = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    seconds = time.perf_counter() - start
    tops = [json.loads(line)["top"] for line in output.splitlines()]
    return seconds, [{entry["id"]: entry["probability"] for entry in top} for top in tops]


def agree(ours: Ranking, theirs: Ranking) -> bool:
    """Whether our best class is the peer's best, or tied with it."""
    return theirs.get(next(iter(ours)), -1.0) >= max(theirs.values()) - TIE


def main() -> int:
    if sys.argv[1:2] == ["--peer"]:
        peer(Path(sys.argv[2]), Path(sys.argv[3]))
        return 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jrun", type=Path, help="the binary, best a release build")
    parser.add_argument("model", type=Path)
    parser.add_argument("--pictures", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3, help="the best round of each side counts")
    arguments = parser.parse_args()
    if min(arguments.pictures, arguments.rounds) < 1:
        parser.error("--pictures and --rounds must be above 0")
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), arguments.pictures)
        flags = ["--json", "--backend", "cpu", "--preset", "caffe", "--model", arguments.model]
        commands: list[list[str | Path]] = [
            [arguments.jrun.resolve(), "classify", folder, *flags],
            [sys.executable, __file__, "--peer", arguments.model, folder],
        ]
        rounds = [[timed(command) for command in commands] for _ in range(arguments.rounds)]
    (ours, our_tops), (theirs, their_tops) = (
        min(runs, key=lambda run: run[0]) for runs in zip(*rounds, strict=True)
    )
    for name, seconds in [("jrun", ours), ("Pillow + ONNX Runtime", theirs)]:
        print(f"{name:22} {seconds:6.2f} s  {1000 * seconds / arguments.pictures:6.1f} ms a picture")
    agreed = sum(agree(*pair) for pair in zip(our_tops, their_tops, strict=True))
    print(f"jrun takes {ours / theirs:.2f} of the time; {agreed} of {arguments.pictures} top classes agree")
    return 0 if agreed == arguments.pictures else 1


if __name__ == "__main__":
    sys.exit(main())
