"""Python programs: with the runner on a GPU, a session's first and later answers must be the command's."""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from gpu.deploys import push
from gpu.tools import PHOTOS, ROOT, Tools, require

# For each command, a pretrained model and its flags.
MODELS = {
    "classify": ["squeezenet1.1_fp32.onnx"],
    "segment": ["sinet_softmax_320.onnx", "--preset", "imagenet"],
    "detect": ["yolov8n_seg_320_fp32.onnx"],
    "depth": ["tcmonodepth_192x320.onnx", "--preset", "raw"],
    "embed": ["osnet_x0_25.onnx", "--preset", "imagenet"],
}


def same_answers(tools: Tools, models: Path, command: str, backend: str) -> str:
    file, *flags = MODELS[command]
    push(tools, models / file, *flags, "--backend", backend, "--name", "m")
    picture = tools.store / "frame.ppm"
    Image.open(PHOTOS / "astronaut.png").convert("RGB").resize((1280, 720)).save(picture)
    folder = [] if command in ("classify", "embed") else ["--out-dir", tools.store]
    printed = tools.json("jrun", command, picture, *folder)
    files = {key: printed.pop(key, None) for key in ("input", "overlay", "mask", "depth")}

    variables = {"PYTHONPATH": f"{tools.store}/python:{ROOT}/tests/programs/python", "JRUN_IDLE": "1"}
    client = dataclasses.replace(tools, variables=variables)
    dump = json.loads(client.run(sys.executable, "-m", "client.dump", "m", picture))
    require(printed["backend"] == backend, str(printed))
    require(printed.items() <= dump["json"].items(), f"{dump['json']} is not {printed}")

    arrays = [
        *([np.array(Image.open(files["mask"]))] if files["mask"] else []),
        *([np.load(files["depth"])] if files["depth"] else []),
        *([np.array(printed["embedding"], np.float32)] if "embedding" in printed else []),
    ]
    given = [np.reshape(array["data"], array["shape"]) for array in dump["arrays"]]
    require(len(given) == len(arrays) and all(map(np.array_equal, given, arrays)), "the arrays differ")
    return f"{len(dump['objects'])} objects and {sum(array.size for array in arrays)} numbers are equal"
