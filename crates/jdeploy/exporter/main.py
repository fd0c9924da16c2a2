"""Runs one job of jdeploy's in the user's Python. The job is the JSON file that the one argument names."""

import importlib
import json
import os
import sys
from pathlib import Path

from job import Job, Refusal, require, tell

# For each kind of job, the module that does it and the modules that this needs.
KINDS = {
    "hub": ("from_hub", ["huggingface_hub"]),
    "timm": ("with_timm", ["timm", "onnx"]),
    "transformers": ("with_transformers", ["transformers", "torch", "torchvision", "timm", "onnx"]),
    "ultralytics": ("with_ultralytics", ["ultralytics", "onnx"]),
}


def main() -> None:
    job = Job(**json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
    module, needed = KINDS[job.kind]
    # Ultralytics downloads its text encoders into the working folder.
    os.chdir(job.downloads)
    try:
        require(needed)
        importlib.import_module(module).run(job)
    except Refusal as refusal:
        tell(error={"kind": refusal.kind, "message": refusal.message, "hint": refusal.hint})
        sys.exit(1)


if __name__ == "__main__":
    main()
