"""A benchmark: what a 720p frame costs from Python, beside `jrun bench`'s frame. It needs NumPy and Pillow.

usage: python_overhead.py MODEL    a deployed model; the store's `python` must be on PYTHONPATH
"""

import json
import os
import statistics
import subprocess
import sys
import time

import numpy
from PIL import Image

import jrun

# A machine's speed drifts by more than the difference, so the two take many short turns.
RUNS, TURNS = 50, 21
# What a program reads of each task's answer.
RESULTS = {
    "classify": "top",
    "segment": "mask",
    "detect": "detections",
    "depth": "depth",
    "embed": "embedding",
    "raw": "outputs",
}


def own_frame(session: jrun.Session) -> float:
    words = ["bench", "--json", "--model", session.model, "--frame", "1280x720", "--runs", str(RUNS)]
    line = subprocess.check_output([os.path.join(session.store, "bin/jrun"), *words])
    return float(json.loads(line.decode())["frame_ms"]["p50"])


def python_frame(session: jrun.Session) -> float:
    # `jrun bench` tiles this picture too, and a mask's cost depends on what it shows.
    photo = Image.open(os.path.join(os.path.dirname(__file__), "../../photos/chelsea.png")).convert("RGB")
    frame, times = numpy.tile(numpy.array(photo), (3, 3, 1))[:720, :1280].copy(), []
    result = RESULTS[session.describe()["task"]]
    for _ in range(RUNS):
        start = time.perf_counter()
        # As in a camera's loop, the last answer lives until the next has come.
        answer = session.predict(frame)
        getattr(answer, result)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


with jrun.Session(sys.argv[1], channels="rgb") as model:
    turns = [(own_frame(model), python_frame(model)) for _ in range(TURNS)]
    own, python, more = map(statistics.median, zip(*((own, python, python - own) for own, python in turns)))
    held = "{model} on {backend} {precision}".format(**model.describe())
    print(f"{held}: {own:.2f} ms in `jrun bench`, {python:.2f} ms from Python, {more:.2f} ms more")
