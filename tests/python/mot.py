"""Tracks MOT's TUD-Campus from its published detections, and holds our scores to those of motmetrics.

usage: mot.py JRUN SEQUENCE

The sequence has no pictures. So each frame is one grey, by which a model looks that frame's detections up.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import motmetrics
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

FRAMES, CANDIDATES = 71, 16
# SORT's author reports 113 misses, 15 false boxes and 6 switches with these detections: a MOTA of 62.7%.
SORT_MOTA = 1 - (113 + 15 + 6) / 359
CARD = "task = 'detect'\nhead = 'yolox'\npreset = 'raw'\nfit = 'stretch'\nlabels = ['person']\niou = 1.0\n"


def corners(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """The boxes of MOT's rows, whose pixels count from 1."""
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]) - 1


def write_model(path: Path, detections: NDArray[np.float64]) -> None:
    boxes, scores = np.zeros((FRAMES, 4, CANDIDATES)), np.zeros((FRAMES, 1, CANDIDATES))
    for frame in range(FRAMES):
        own = detections[detections[:, 0] == frame + 1]
        boxes[frame, :, : len(own)] = corners(own).T / 10
        scores[frame, 0, : len(own)] = np.abs(own[:, 6])
    tables = {"greys": np.arange(FRAMES), "one": np.ones(1), "boxes": boxes, "scores": scores}
    constants = [
        numpy_helper.from_array(own.reshape(len(own), -1).astype("f4"), n) for n, own in tables.items()
    ]
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["grey"], keepdims=0),
        helper.make_node("Sub", ["greys", "grey"], ["apart"]),
        helper.make_node("Abs", ["apart"], ["distance"]),
        helper.make_node("Sub", ["one", "distance"], ["nearness"]),
        helper.make_node("Relu", ["nearness"], ["column"]),
        helper.make_node("Transpose", ["column"], ["row"]),
    ]
    outputs = []
    for table, name, rows in [("scores", "class_scores", 1), ("boxes", "boxes_xyxy", 4)]:
        constants.append(numpy_helper.from_array(np.array([1, rows, CANDIDATES]), f"{table}_shape"))
        nodes.append(helper.make_node("MatMul", ["row", table], [f"{table}_row"]))
        nodes.append(helper.make_node("Reshape", [f"{table}_row", f"{table}_shape"], [name]))
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, rows, CANDIDATES]))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 48, 64])
    graph = helper.make_graph(nodes, "lookup", [x], outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    path.with_suffix(".toml").write_text(CARD)


def their_scores(truth: NDArray[np.float64], answers: list[Any]) -> dict[str, float]:
    tally = motmetrics.MOTAccumulator(auto_id=True)
    for frame, answer in enumerate(answers, 1):
        objects = truth[truth[:, 0] == frame]
        tracks = [found for found in answer["detections"] if found.get("track")]
        boxes = np.array([found["box"] for found in tracks]).reshape(-1, 4)
        sized = np.hstack([boxes[:, :2] + 1, boxes[:, 2:] - boxes[:, :2]])
        distances = 1 - motmetrics.distances.boxiou(objects[:, None, 2:6], sized[None])
        distances[distances > 0.5] = np.nan
        tally.update(objects[:, 1].astype(int), [found["track"] for found in tracks], distances)
    names = ["mota", "idf1", "num_misses", "num_false_positives", "num_switches"]
    scores = motmetrics.metrics.create().compute(tally, metrics=names, return_dataframe=False)
    return {name.removeprefix("num_"): float(scores[name]) for name in names}


def main(jrun: str, sequence: Path, work: Path) -> None:
    (work / "frames").mkdir()
    for frame in range(FRAMES):
        Image.new("L", (640, 480), frame).save(work / f"frames/{frame + 1}.png")
    truth = np.loadtxt(sequence / "gt.txt", delimiter=",")
    # The second file is another tracker's, whose boxes give the scorers other faults to count.
    for name, least_mota in [("det.txt", SORT_MOTA), ("test.txt", 0)]:
        write_model(work / "lookup.onnx", np.loadtxt(sequence / name, delimiter=","))
        words = [
            "detect",
            "frames",
            "--model",
            "lookup.onnx",
            "--backend",
            "cpu",
            "--no-overlay",
            "--json",
            "--truth",
        ]
        printed = subprocess.check_output(
            [jrun, *words, sequence / "gt.txt"], cwd=work, env={"JRUN_HOME": work}
        )
        *answers, ours = map(json.loads, printed.splitlines())
        theirs = their_scores(truth, answers)
        print(name, theirs)
        assert all(abs(ours[key] - value) < 1e-9 for key, value in theirs.items()), (ours, theirs)
        assert ours["mota"] >= least_mota, ours


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(sys.argv[2]), Path(scratch))
