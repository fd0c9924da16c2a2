"""Computes the known answers with ONNX Runtime, and writes them to tests/data/known-answers.json."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime

from . import FILE, coco, detections, landmarks, whole_pictures

SECTIONS: dict[str, Callable[[Path], Any]] = {
    "squeezenet": whole_pictures.squeezenet,
    "deeplabv3": whole_pictures.deeplabv3,
    "sinet": whole_pictures.sinet,
    "depth": whole_pictures.depth,
    "embedding": whole_pictures.embedding,
    "detections": detections.on_photos,
    "blazeface_box": detections.blazeface_box,
    "oriented_boxes": detections.oriented_boxes,
    "map": coco.mean_precisions,
    "faces": landmarks.faces,
    "hands": landmarks.hands,
}


def as_text(answers: dict[str, Any]) -> str:
    """Indented JSON, with each list of numbers on one line."""
    text = json.dumps(answers, indent=1)
    return re.sub(r"\[[-\d.,\s]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/known-answers", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; all by default"
    )
    parser.add_argument(
        "--models", type=Path, default=os.environ.get("JDEPLOY_MODELS"), help="the pretrained models"
    )
    arguments = parser.parse_args()
    if arguments.models is None:
        parser.error("give --models, or set JDEPLOY_MODELS")
    for section in set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section `{section}`")

    onnxruntime.disable_telemetry_events()
    answers = json.loads(FILE.read_text())
    for section in arguments.sections or SECTIONS:
        try:
            computed = SECTIONS[section](arguments.models)
        except FileNotFoundError as error:
            sys.exit(
                f"error: `{section}` needs {error.filename}\nhint: name the sections whose files you have"
            )
        print(f"{section}: {'the same' if answers.get(section) == computed else 'changed'}", flush=True)
        answers[section] = computed
    FILE.write_text(as_text(answers))


main()
