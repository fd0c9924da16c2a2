"""Pushes checkpoints to `local`, and holds their answers to their own libraries'.

Run it in tests/python, with the Python of `scripts/setup torch`: python -m checkpoints PROGRAMS CASE...
The case `detr` takes its pictures from the folder that COCO_PICTURES names.
"""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

from .user import User

# Each case, and the module that holds it.
CASES = {
    "resnet": "hub",
    "dinov2": "hub",
    "detr": "hub",
    "siglip": "hub",
    "named_anywhere": "folders",
    "tasks": "folders",
    "swept": "folders",
    "clip": "folders",
    "faulty_folders": "folders",
    "shapes": "yolo",
    "heads": "yolo",
    "words": "yolo",
    "faulty_files": "yolo",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of jdeploy and jrun")
    parser.add_argument("cases", nargs="+", choices=CASES)
    arguments = parser.parse_args()
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["YOLO_CONFIG_DIR"] = folder
        for case in arguments.cases:
            home = Path(folder, case)
            home.mkdir()
            module = importlib.import_module(f".{CASES[case]}", __package__)
            getattr(module, case)(User(arguments.programs.resolve(), home))


main()
