"""A benchmark: the mAP of `--tiles` on 4K mosaics of COCO pictures, beside that of SAHI's method.

usage: tiles.py JRUN MODEL COCO [FLAG...]    COCO holds val/ and instances_val.json

SAHI cuts tiles that overlap by a fifth, adds the whole picture, and merges the boxes greedily. Here that is
written out, and `jrun detect` answers each of its tiles, so only the tiling and the merging differ.
"""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

WIDTH, HEIGHT = 3840, 2160
CELL = (640, 540)
TILE = 640
# A left, a top, a right, a bottom, a score and a class.
Box = list[float]


def mosaics(coco: Path, folder: Path) -> dict[str, Any]:
    """Writes the mosaics into `folder`, and gives their truth."""
    known = json.loads((coco / "instances_val.json").read_text())
    columns, each = WIDTH // CELL[0], WIDTH // CELL[0] * (HEIGHT // CELL[1])
    truth: dict[str, Any] = {"images": [], "annotations": [], "categories": known["categories"]}
    for number, first in enumerate(range(0, len(known["images"]), each)):
        mosaic = Image.new("RGB", (WIDTH, HEIGHT), (114, 114, 114))
        for place, image in enumerate(known["images"][first : first + each]):
            picture = Image.open(coco / "val" / image["file_name"]).convert("RGB")
            picture.thumbnail(CELL)
            scale = picture.width / image["width"]
            corner = (place % columns * CELL[0], place // columns * CELL[1])
            mosaic.paste(picture, corner)
            for own in (own for own in known["annotations"] if own["image_id"] == image["id"]):
                box = (np.array(own["bbox"]) * scale + [*corner, 0, 0]).tolist()
                kept = {key: own[key] for key in ("id", "category_id", "iscrowd")}
                truth["annotations"].append(
                    {**kept, "image_id": number, "bbox": box, "area": box[2] * box[3]}
                )
        mosaic.save(folder / f"{number}.ppm")
        truth["images"].append({"id": number, "file_name": f"{number}.ppm", "width": WIDTH, "height": HEIGHT})
    return truth


def detect(pictures: list[Path], threshold: float, *flags: str) -> list[list[Box]]:
    words = [
        "--model",
        sys.argv[2],
        *sys.argv[4:],
        *flags,
        f"--threshold={threshold}",
        "--max-detections=1000",
    ]
    command = [sys.argv[1], "detect", *map(str, pictures), *words, "--no-overlay", "--json"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [
        [[*one["box"], one["score"], one["id"]] for one in json.loads(line)["detections"]] for line in lines
    ]


def starts(side: int) -> list[int]:
    """SAHI steps by four fifths of a tile, and moves the last tile back into the picture."""
    return sorted({min(start, side - TILE) for start in range(0, side - TILE // 5, TILE - TILE // 5)})


def merged(boxes: list[Box], joins: bool) -> list[Box]:
    """SAHI's two ways. The best box `joins` those that half lie within it, or else suppresses them by IoU."""
    rest = np.array(sorted(boxes, key=lambda box: -box[4]))
    kept = []
    while len(rest):
        best = rest[0].copy()
        sides = (np.minimum(rest[:, 2:4], best[2:4]) - np.maximum(rest[:, :2], best[:2])).clip(0)
        common = sides.prod(1)
        areas = (rest[:, 2:4] - rest[:, :2]).prod(1)
        whole = np.minimum(areas, areas[0]) if joins else areas + areas[0] - common
        is_same = (common > 0.5 * whole) & (rest[:, 5] == best[5])
        is_same[0] = True
        if joins:
            best[:4] = [*rest[is_same, :2].min(0), *rest[is_same, 2:4].max(0)]
        kept.append(best.tolist())
        rest = rest[~is_same]
    return kept


def sliced(path: Path, whole: list[Box], threshold: float) -> list[Box]:
    """The boxes of the whole picture and of each of SAHI's tiles, not yet merged."""
    corners = [(x, y) for y in starts(HEIGHT) for x in starts(WIDTH)]
    tiles = [path.with_suffix(f".{x}.{y}.ppm") for x, y in corners]
    picture = Image.open(path)
    for (x, y), tile in zip(corners, tiles, strict=True):
        picture.crop((x, y, x + TILE, y + TILE)).save(tile)
    found = zip(corners, detect(tiles, threshold), strict=True)
    return whole + [np.add(box, [x, y, x, y, 0, 0]).tolist() for (x, y), own in found for box in own]


def mean_precision(truth: dict[str, Any], answers: list[list[Box]]) -> float:
    categories = sorted(category["id"] for category in truth["categories"])
    results = [
        {
            "image_id": n,
            "category_id": categories[int(kind)],
            "bbox": [x, y, right - x, low - y],
            "score": score,
        }
        for n, boxes in enumerate(answers)
        for x, y, right, low, score, kind in boxes
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO()
        known.dataset = {"info": {}, **truth}
        known.createIndex()
        evaluation = COCOeval(known, known.loadRes(results), "bbox")
        evaluation.params.maxDets = [1000]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]
    return float(precision[precision > -1].mean())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        truth = mosaics(Path(sys.argv[3]), Path(scratch))
        pictures = [Path(scratch, image["file_name"]) for image in truth["images"]]
        for threshold in (0.25, 0.01):
            whole = detect(pictures, threshold)
            pieces = [sliced(path, own, threshold) for path, own in zip(pictures, whole, strict=True)]
            ways = {
                "whole": whole,
                "sahi_joined": [merged(own, True) for own in pieces],
                "sahi_suppressed": [merged(own, False) for own in pieces],
                "tiles": detect(pictures, threshold, "--tiles"),
            }
            scores = {way: round(mean_precision(truth, answers), 3) for way, answers in ways.items()}
            print(json.dumps({"threshold": threshold, **scores}), flush=True)


if __name__ == "__main__":
    main()
