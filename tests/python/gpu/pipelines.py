"""The pipelines of tests/data/fixtures/pipelines, pushed and held to known answers, on any backend.

usage: python -m gpu.pipelines PROGRAMS MODELS CHECK    one check, on the CPU

The plates' texts are model-labelled. The points come from tests/python/known_answers/landmarks.py.
"""

import dataclasses
import itertools
import json
import math
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from gpu.deploys import push
from gpu.tools import ROOT, Tools, require
from known_answers import known

PLATES = ["皖A195K9", "皖AUJ299", "皖AT022C", "皖AMK620", "皖A256R2"]
LINES = ["Region-based segmentation", "Let us first determine markers of the coins and the"]
FACES = ["a1", "a2", "b"]
# Points may be so many pixels off.
NEAR = 4


def lay_out(tools: Tools, models: Path, name: str) -> Path:
    """The pipeline file `name`, in a folder of its own beside a link to the models."""
    folder = tools.store.with_name(f"{tools.store.name}-files")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "models").exists():
        (folder / "models").symlink_to(models.resolve())
    return Path(shutil.copy(ROOT / f"tests/data/fixtures/pipelines/{name}.toml", folder))


def deploy(tools: Tools, models: Path, name: str, flags: list[str]) -> str:
    """Pushes the pipeline `name`, and says where its stages run."""
    stages = push(tools, lay_out(tools, models, name), *flags)["stages"]
    return ", ".join(f"{stage} in {own['precision']} {own['batches']}" for stage, own in stages.items())


def predict(tools: Tools, pictures: list[Path]) -> list[dict[str, Any]]:
    """The whole-frame stages' answers for each picture."""
    lines = tools.run(
        "jrun", "predict", *pictures, "--no-overlay", "--out-dir", tools.store / "out", "--json"
    )
    return [json.loads(line)["stages"] for line in lines.splitlines()]


def coco(models: Path, number: int) -> Path:
    return models / f"../coco/val/{number:012}.jpg"


def cosine(first: Any, second: Any) -> float:
    return float(np.dot(first, second) / np.linalg.norm(first) / np.linalg.norm(second))


def plates(tools: Tools, models: Path, flags: list[str]) -> str:
    where = deploy(tools, models, "plates", flags)
    for angle in (0, 20, -20):
        pictures = [tools.store / f"{angle}_{index}.ppm" for index in range(len(PLATES))]
        for index, path in enumerate(pictures):
            upright = Image.open(models / f"../data/plates/ccpd_{index}.jpg")
            upright.rotate(angle, Image.Resampling.BICUBIC).save(path)
        found = [answer["plates"]["detections"] for answer in predict(tools, pictures)]
        texts = [[plate["stages"]["reading"]["text"] for plate in own] for own in found]
        require(texts == [[text] for text in PLATES], f"turned by {angle} degrees: {texts}")
    return f"all five, upright and turned by 20 degrees either way; {where}"


def text(tools: Tools, models: Path, flags: list[str]) -> str:
    where = deploy(tools, models, "text", flags)
    found = predict(tools, [models / "../data/text/page.png"])[0]["lines"]["detections"]
    lines = [line["stages"]["reading"]["text"] for line in sorted(found, key=lambda line: line["box"][1])]
    require(len(lines) == 7 and lines[:2] == LINES, str(lines))
    return f"seven lines, and the first two exactly; {where}"


def mesh(tools: Tools, models: Path, flags: list[str]) -> str:
    where = deploy(tools, models, "mesh", flags)
    answers = predict(tools, [models / f"../data/faces/{name}.jpg" for name in FACES])
    worst = 0.0
    for name, answer in zip(FACES, answers, strict=True):
        right = known("faces")[name]
        [face] = answer["faces"]["detections"]
        points = face["stages"]["mesh"]["keypoints"]
        worst = max(worst, math.dist(points[1][:2], right["nose"]))
        require(
            len(points) == 468 and abs(face["score"] - right["score"]) < 0.05, f"a score of {face['score']}"
        )
    require(worst < NEAR, f"a nose is {worst:.1f} pixels off")
    return f"noses within {worst:.1f} pixels; {where}"


def aligned(picture: Image.Image, keypoints: list[list[float]]) -> NDArray[np.float32]:
    """The face with these five keypoints, turned and scaled to ArcFace's template by least squares."""
    template = np.array([38.29 + 51.7j, 73.53 + 51.5j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.2j])
    slope, shift = np.polyfit([complex(x, y) for x, y, _ in keypoints], template + 0.5 + 0.5j, 1)
    back, corner = 1 / slope, -shift / slope
    matrix = (back.real, -back.imag, corner.real, back.imag, back.real, corner.imag)
    return np.array(
        picture.transform((112, 112), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR), "f4"
    )


def faces(tools: Tools, models: Path, flags: list[str]) -> str:
    where = deploy(tools, models, "faces", flags)
    answers = predict(tools, [models / f"../data/faces/{name}.jpg" for name in FACES])
    network = onnxruntime.InferenceSession(models / "cascades/face/mobilefacenet.onnx")
    vectors = []
    for name, answer in zip(FACES, answers, strict=True):
        face = answer["faces"]["detections"][0]
        vectors.append(face["stages"]["who"]["embedding"])
        crop = aligned(Image.open(models / f"../data/faces/{name}.jpg"), face["keypoints"])
        [[right]] = network.run(
            None, {network.get_inputs()[0].name: (crop / 127.5 - 1).transpose(2, 0, 1)[None]}
        )
        require(cosine(right, vectors[-1]) > 0.98, f"`{name}` has a cosine of {cosine(right, vectors[-1])}")
    same, *others = (cosine(*pair) for pair in itertools.combinations(vectors, 2))
    require(same > 0.7 and max(others) < 0.2, f"cosines of {same} and {others}")
    return f"a cosine of {same:.2f} for one person, and at most {max(others):.2f} for two; {where}"


def hands(tools: Tools, models: Path, flags: list[str]) -> str:
    where = deploy(tools, models, "hands", flags)
    worst = 0.0
    pictures = [coco(models, int(number)) for number in known("hands")]
    for right, answer in zip(known("hands").values(), predict(tools, pictures), strict=True):
        points = answer["palms"]["detections"][0]["stages"]["hand"]["keypoints"]
        worst = max(worst, *(math.dist(points[int(number)][:2], point) for number, point in right.items()))
    require(worst < NEAR, f"a point is {worst:.1f} pixels off")
    return f"wrists and fingertips within {worst:.1f} pixels; {where}"


def people(tools: Tools, models: Path, flags: list[str]) -> str:
    """Each person's vector is ONNX Runtime's for Pillow's crop, and the depth is that of the model alone."""
    where = deploy(tools, models, "people", flags)
    path = coco(models, 5001)
    [answer] = predict(tools, [path])
    network = onnxruntime.InferenceSession(models / "osnet_x0_25.onnx")
    picture = Image.open(path).convert("RGB")
    cosines = []
    for found in answer["people"]["detections"]:
        require(("stages" in found) == (found["label"] == "person"), f"a crop of a {found['label']}")
        if "stages" in found:
            crop = np.array(picture.resize((128, 256), Image.Resampling.BILINEAR, tuple(found["box"])))
            pixels = ((crop / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
            [[vector]] = network.run(None, {"images": pixels.transpose(2, 0, 1)[None]})
            cosines.append(cosine(vector, found["stages"]["looks"]["embedding"]))
    require(len(cosines) >= 12 and min(cosines) > 0.99, f"cosines of {cosines}")
    words = ["--model", models / "tcmonodepth_192x320.onnx", "--backend", "cpu", "--no-overlay"]
    alone = tools.json("jrun", "depth", path, *words, "--out-dir", tools.store / "alone")
    maps = [np.load(own["depth"]) for own in (answer["depth"], alone)]
    error = np.linalg.norm(maps[0] - maps[1]) / np.linalg.norm(maps[1])
    require(error < 0.02, f"the depth is off by {error}")
    return f"{len(cosines)} people with cosines over {min(cosines):.4f}, depth within {error:.0e}; {where}"


def recurrent_model() -> onnx.ModelProto:
    """A convolutional cell that mixes each frame into its state, by a share that is a third input."""
    random = np.random.default_rng(0)
    shapes = {"from_frame": (4, 3, 3, 3), "from_state": (4, 4, 3, 3), "to_answer": (1, 4, 1, 1)}
    weights = [numpy_helper.from_array(random.normal(0, 0.3, s).astype("f4"), n) for n, s in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["frame", "from_frame"], ["seen"], pads=[1] * 4),
        helper.make_node("Conv", ["r1i", "from_state"], ["known"], pads=[1] * 4),
        helper.make_node("Add", ["seen", "known"], ["both"]),
        helper.make_node("Tanh", ["both"], ["new"]),
        helper.make_node("Sub", ["new", "r1i"], ["change"]),
        helper.make_node("Mul", ["change", "ratio"], ["step"]),
        helper.make_node("Add", ["r1i", "step"], ["r1o"]),
        helper.make_node("Conv", ["r1o", "to_answer"], ["answer"]),
    ]

    def ports(**shapes: list[int]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in shapes.items()]

    inputs = ports(r1i=[1, 4, 12, 16], frame=[1, 3, 12, 16], ratio=[1])
    graph = helper.make_graph(
        nodes, "cell", inputs, ports(r1o=[1, 4, 12, 16], answer=[1, 1, 12, 16]), weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


# Two threads are two cameras, each with a session. They ask at once, so their frames may share a batch.
CAMERAS = """
import sys, numpy, jrun
from concurrent.futures import ThreadPoolExecutor
def watch(frames):
    with jrun.Session(channels="rgb") as session:
        return [session.predict(frame).outputs[0].copy() for frame in frames]
with ThreadPoolExecutor(2) as pool:
    numpy.save(sys.argv[2], list(pool.map(watch, numpy.load(sys.argv[1]))))
"""


def recurrent(tools: Tools, models: Path, flags: list[str]) -> str:
    tools.store.mkdir(parents=True, exist_ok=True)
    model = tools.store / "cell.onnx"
    onnx.save(recurrent_model(), model)
    card = 'task = "raw"\npreset = "unit"\nbatch = 2\n[inputs]\nratio = 0.25\nr1i = { state = "r1o" }\n'
    model.with_suffix(".toml").write_text(card)
    pushed = push(tools, model, *flags)
    cameras = np.random.default_rng(1).integers(0, 256, (2, 20, 12, 16, 3), np.uint8)
    np.save(tools.store / "frames.npy", cameras)
    client = dataclasses.replace(tools, variables={"PYTHONPATH": f"{tools.store}/python", "JRUN_IDLE": "1"})
    client.run(sys.executable, "-c", CAMERAS, tools.store / "frames.npy", tools.store / "answers.npy")
    network = onnxruntime.InferenceSession(model)
    worst = 0.0
    for frames, answers in zip(cameras, np.load(tools.store / "answers.npy"), strict=True):
        state: NDArray[np.float32] = np.zeros((1, 4, 12, 16), np.float32)
        for frame, answer in zip(frames, answers, strict=True):
            pixels = (frame / np.float32(255)).transpose(2, 0, 1)[None]
            state, right = network.run(None, {"frame": pixels, "r1i": state, "ratio": np.full(1, 0.25, "f4")})
            worst = max(worst, float(np.linalg.norm(answer - right) / np.linalg.norm(right)))
    require(worst < (0.02 if pushed["precision"] == "fp16" else 1e-4), f"a frame is off by {worst:.1e}")
    return f"two cameras of 20 frames within {worst:.1e}; in {pushed['precision']} {pushed['batches']}"


ALL = [plates, text, mesh, faces, hands, people, recurrent]

if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    [check] = (check for check in ALL if check.__name__ == sys.argv[3])
    with tempfile.TemporaryDirectory() as scratch:
        print(
            check(Tools(Path(sys.argv[1]), Path(scratch, "store")), Path(sys.argv[2]), ["--backend", "cpu"])
        )
