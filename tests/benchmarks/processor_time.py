"""The processor time that a 1080p frame costs around the network, beside an earlier build and beside OpenCV.

usage: processor_time.py JRUN EARLIER_JRUN

Each figure is in milliseconds, for all processes together, with a detector that costs next to nothing.
It is the difference between a long and a short run, which leaves start-up out. The median of three is given.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

PHOTO = Path(__file__).resolve().parents[2] / "photos/astronaut.png"
SHORT, LONG, SIDE = 20, 170, 64
BOXES = np.array([[4 + 7 * n, 10 + 3 * n, 10 + 7 * n, 30 + 3 * n] for n in range(8)], "f4")
CARD = """
task = "detect"
head = "yolox"
preset = "unit"
fit = "stretch"
resample = "opencv"
labels = ["thing"]
"""
MODEL = ["--model", "detector.onnx", "--backend", "cpu", "--json"]


def write_inputs() -> None:
    tables = {"boxes": np.tile(BOXES.T, (1, 1, 2)), "scores": np.repeat([[[0.5, -1]]], 8, 2)}
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Add", ["mean", "scores"], ["logits"]),
        helper.make_node("Clip", ["logits", "zero", "one"], ["class_scores"]),
        helper.make_node("Add", ["mean", "boxes"], ["boxes_xyxy"]),
    ]
    tables |= {"zero": np.array(0), "one": np.array(0.99)}
    shapes = {"x": [1, 3, SIDE, SIDE], "class_scores": [1, 1, 16], "boxes_xyxy": [1, 4, 16]}
    x, *outputs = (helper.make_tensor_value_info(n, TensorProto.FLOAT, own) for n, own in shapes.items())
    constants = [numpy_helper.from_array(own.astype("f4"), name) for name, own in tables.items()]
    graph = helper.make_graph(nodes, "detector", [x], outputs, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), "detector.onnx"
    )
    Path("detector.toml").write_text(CARD)
    cv2.imwrite("frame.png", np.tile(np.asarray(cv2.imread(str(PHOTO))), (3, 4, 1))[:1080, :1920])
    for frames in (SHORT, LONG):
        words = f"-v error -loop 1 -r 30 -i frame.png -vf scroll=h=0.002 -frames:v {frames} -pix_fmt yuv420p"
        subprocess.run(["ffmpeg", *words.split(), "-preset", "veryfast", f"{frames}.mp4"], check=True)


def camera(pixels: str) -> str:
    caps = f"video/x-raw,format={pixels} ! imagefreeze is-live=true ! video/x-raw,framerate=30/1"
    return f"gst:filesrc location=frame.png ! pngdec ! videoconvert ! {caps}"


def seconds_used() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def frame_ms(work: Callable[[int], object]) -> float:
    marks = [seconds_used()]
    for frames in (SHORT, LONG):
        work(frames)
        marks.append(seconds_used())
    return 1e3 * (marks[2] - 2 * marks[1] + marks[0]) / (LONG - SHORT)


def detect(jrun: str, source: str | None, flags: list[str], frames: int) -> None:
    words = [source, "--max-frames", str(frames)] if source else [f"{frames}.mp4", "--no-overlay"]
    lines = subprocess.check_output(
        [jrun, "detect", *words, *MODEL, *flags], stderr=subprocess.DEVNULL
    ).splitlines()
    assert len(lines) == frames and len(json.loads(lines[-1])["detections"]) == len(BOXES)


def watch(jrun: str, frames: int) -> None:
    """Takes so many frames of the server's Motion JPEG."""
    words = ["serve", "--listen", "127.0.0.1:0", "--source", camera("NV12"), *MODEL]
    with subprocess.Popen([jrun, *words], stdout=subprocess.PIPE) as server:
        assert server.stdout
        url = json.loads(server.stdout.readline())["url"]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/live/video") as video:
            for _ in range(frames):
                length = next(line for line in video if line.startswith(b"Content-Length"))
                video.read(2 + int(length.split()[1]))
        server.terminate()


def opencv_detects(frames: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    network, video = onnxruntime.InferenceSession("detector.onnx", options), cv2.VideoCapture(f"{frames}.mp4")
    while (frame := video.read()[1]) is not None:
        blob = cv2.dnn.blobFromImage(cv2.resize(frame, (SIDE, SIDE)), 1 / 255, swapRB=True)
        scores, boxes = network.run(None, {"x": blob})
        json.dumps(boxes[0].T[scores[0, 0] > 0.25].tolist())


def opencv_draws(frames: int) -> None:
    picture = cv2.imread("frame.png")
    for _ in range(frames):
        for left, top, right, bottom in (BOXES * [1920, 1080, 1920, 1080] / SIDE).astype(int):
            cv2.rectangle(picture, (left, top), (right, bottom), (0, 255, 0), 2)
            cv2.putText(picture, "thing 90%", (left, top), 0, 0.8, (255, 255, 255), 2)
        cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 90])
        # As between a camera's frames, the caches go cold.
        time.sleep(0.025)


def main(jrun: str, earlier: str) -> None:
    write_inputs()
    jobs: dict[str, Callable[[int], None]] = {
        "a free source in RGBA, the earlier build": partial(detect, earlier, camera("RGBA"), []),
        "a free source in RGBA": partial(detect, jrun, camera("RGBA"), []),
        "a free source in NV12": partial(detect, jrun, camera("NV12"), []),
        "the same with a viewer of the overlay": partial(watch, jrun),
        "OpenCV's drawing and JPEG": opencv_draws,
        "H.264 through ffmpeg": partial(detect, jrun, None, ["--video-tool", "ffmpeg"]),
        "H.264 through GStreamer": partial(detect, jrun, None, ["--video-tool", "gstreamer"]),
        "H.264 through OpenCV and ONNX Runtime": opencv_detects,
    }
    turns = [[frame_ms(job) for job in jobs.values()] for _ in range(3)]
    for name, times in zip(jobs, zip(*turns, strict=True), strict=True):
        print(f"{statistics.median(times):6.2f}  ({min(times):.2f} to {max(times):.2f})  {name}")


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    cv2.setNumThreads(1)
    programs = [str(Path(word).resolve()) for word in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["JRUN_HOME"] = scratch
        main(*programs)
