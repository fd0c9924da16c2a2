"""Measures how memory and time grow when a job is ten times its usual size.

FOLDER holds `jdeploy` and `jrun`. Times are processor time: the least of three runs, or for tracking
the median of 21.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

PHOTO = Path(__file__).resolve().parents[2] / "photos/coffee.png"
RUNS = 3
TRACKING_RUNS = 21
RANDOM = np.random.default_rng(0)


def cost(*words: object, frames: bytes = b"") -> tuple[float, float]:
    """The processor's seconds and the peak memory in MiB of one command, which must succeed."""
    Path("frames").write_bytes(frames)
    with open("frames", "rb") as stdin, open("log", "wb") as log:
        child = subprocess.Popen(list(map(str, words)), stdin=stdin, stdout=subprocess.DEVNULL, stderr=log)
    # The peak that `wait4` gives would include this script's own memory, which the child starts with.
    peak = 0
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        peak = int(found[1]) if found else peak
        time.sleep(0.005)
    _, status, usage = ended
    if status != 0:
        raise SystemExit(Path("log").read_text())
    return usage.ru_utime + usage.ru_stime, peak / 1024


def seconds(*words: object, frames: bytes = b"") -> float:
    return min(cost(*words, frames=frames)[0] for _ in range(RUNS))


def write_model(name: str, bias: np.typing.NDArray[np.float32], gain: float, card: str) -> None:
    """Writes a model of 4x4 pictures that gives `bias`, and `gain` times a random mix of the pixels."""
    weights = (gain * RANDOM.normal(size=(48, bias.size))).astype(np.float32)
    constants = {"w": weights, "b": bias.ravel(), "shape": np.array([1, *bias.shape])}
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["row"]),
        helper.make_node("Reshape", ["row", "shape"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", 1, [1, 3, 4, 4])
    y = helper.make_tensor_value_info("y", 1, [1, *bias.shape])
    tensors = [numpy_helper.from_array(array, key) for key, array in constants.items()]
    graph = helper.make_graph(nodes, name, [x], [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), f"{name}.onnx")
    Path(f"{name}.toml").write_text(f'preset = "unit"\nlayout = "nchw"\n{card}\n')


def write_detector(count: int, heaped: bool = False) -> str:
    """Writes a detector that always finds so many boxes. No two overlap, or if they are `heaped`, all do."""
    side = int(np.ceil(count**0.5))
    cell, at = 4 / side, np.arange(count)
    x, y = (at % side + 0.5) * cell, (at // side + 0.5) * cell
    rows = [x, y, *np.full((2, count), 0.8 * cell), np.full(count, 0.9)]
    if heaped:
        rows[:4] = [*RANDOM.uniform(1.8, 2.2, (2, count)), *RANDOM.uniform(2, 2.4, (2, count))]
    # This family has no suppression, whose time would drown the tracker's.
    write_model(f"d{count}", np.array(rows, np.float32), 0, 'head = "ultralytics-end2end"')
    return f"d{count}.onnx"


def results_brought_back(programs: Path) -> None:
    cost(programs / "jdeploy", "push", write_detector(4), "local", "--backend", "cpu")
    Image.open(PHOTO).convert("RGB").resize((1280, 720)).save("frame.jpg")
    peaks = []
    for count in (100, 1000):
        Path(f"p{count}").mkdir()
        for index in range(count):
            os.link("frame.jpg", f"p{count}/{index}.jpg")
        peaks.append(cost(programs / "jdeploy", "run", "local", f"p{count}", "--out-dir", f"out{count}")[1])
    print(f"jdeploy run: {peaks[0]:.0f} MiB for 100, {peaks[1]:.0f} for 1,000: {peaks[1] / peaks[0]:.2f}")


def retrieval(programs: Path, count: int = 6000, width: int = 512) -> None:
    write_model("embedder", np.zeros(width, np.float32), 1, 'task = "embed"')
    Path("people").mkdir()
    for index in range(count):
        Path(f"people/{index}.ppm").write_bytes(b"P6 4 4 255\n" + RANDOM.bytes(48))
    Path("people.txt").write_text("".join(f"{index}.ppm id{index // 4}\n" for index in range(count)))
    embed = [programs / "jrun", "embed", "people", "--model", "embedder.onnx", "--backend", "cpu"]
    ours = seconds(*embed, "--truth", "people.txt") - seconds(*embed)

    def search() -> float:
        vectors, start = RANDOM.normal(size=(count, width)).astype(np.float32), time.process_time()
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = vectors @ vectors.T
        np.fill_diagonal(cosines, -1)
        cosines.argmax(axis=1)
        return time.process_time() - start

    peer = min(search() for _ in range(RUNS))
    print(
        f"embed --truth: {ours:.2f} s to score 6,000 vectors, NumPy's search {peer:.2f} s: {ours / peer:.2f}"
    )


def tracking_ms(programs: Path, jobs: list[tuple[str, int]]) -> list[float]:
    """What `--track` adds to a frame, for each detector and number of frames in `jobs`.

    That is a small difference of two large times. So the runs are many and short, and take turns.
    """
    flags = "--frame 320x180 --pixels gray --backend cpu --max-detections 10000 --no-overlay"

    def added(detector: str, frames: int) -> float:
        words = [programs / "jrun", "detect", "-", "--model", detector, *flags.split()]
        stream = bytes(320 * 180 * frames)
        return (cost(*words, "--track", frames=stream)[0] - cost(*words, frames=stream)[0]) / frames * 1e3

    rounds = [[added(*job) for job in jobs] for _ in range(TRACKING_RUNS)]
    return [float(median) for median in np.median(rounds, axis=0)]


def tracking(programs: Path) -> None:
    few, many = tracking_ms(programs, [(write_detector(300), 500), (write_detector(3000), 50)])
    print(f"tracking: {few:.2f} ms a frame for 300 tracks, {many:.2f} for 3,000: {many / few:.1f}")
    [heap] = tracking_ms(programs, [(write_detector(3000, heaped=True), 10)])
    print(f"tracking: {heap:.0f} ms a frame for 3,000 that all overlap")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    programs = parser.parse_args().folder.resolve()
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.environ["JRUN_HOME"] = f"{work}/store"
        for measure in (results_brought_back, retrieval, tracking):
            measure(programs)


if __name__ == "__main__":
    main()
