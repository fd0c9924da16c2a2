"""The processor time of drawing an overlay, beside OpenCV's for the same scene.

usage: drawing_time.py DRAWING JRUN

DRAWING is a release build of crates/vision/examples/drawing.rs. The row for the server's page needs ffmpeg.
Each figure is in milliseconds for a frame, and is the median of five turns.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from processor_time import LONG, MODEL, frame_ms, opencv_draws, write_inputs

TURNS = 5
COLOR = (255, 214, 0)
ZONE = np.array([[0.3, 0.1], [0.9, 0.2], [0.9, 0.95], [0.2, 0.95]])
VIEWED_FRAMES = 60


class OpenCv:
    """The example's scenes, with its line widths and its size of text."""

    def __init__(self, width: int, height: int) -> None:
        self.picture: Any = np.full((height, width, 3), 90, np.uint8)
        self.size = np.array([width, height])
        self.font_size = 4 + int((width * height) ** 0.5) // 60
        self.stroke = (self.font_size + 2) // 6
        rows, columns = np.ogrid[:height, :width]
        self.ids = (np.hypot(rows, columns).astype(int) * 10 // width % 4).astype(np.uint8)
        self.palette = np.zeros((256, 1, 3), np.uint8)
        self.palette[1:4, 0] = 255 * np.eye(3)

    def boxes(self) -> None:
        scale = self.font_size / 30
        thickness = max(1, self.stroke // 2)
        for number in range(20):
            corner = np.array([0.02 + 0.2 * (number % 5), 0.05 + 0.24 * (number // 5)]) * self.size
            left, top = corner.astype(int).tolist()
            far_corner = (corner + self.size * [0.12, 0.18]).astype(int).tolist()
            cv2.rectangle(self.picture, (left, top), far_corner, COLOR, self.stroke)
            (width, _), descent = cv2.getTextSize("person 90%", 0, scale, thickness)
            cv2.rectangle(self.picture, (left, top - self.font_size * 7 // 5), (left + width, top), COLOR, -1)
            origin = (left, top - descent)
            cv2.putText(self.picture, "person 90%", origin, 0, scale, (0, 0, 0), thickness, cv2.LINE_AA)

    def zone(self) -> None:
        corners = (ZONE * self.size).astype(np.int32)
        left, top, width, height = cv2.boundingRect(corners)
        around = self.picture[top : top + height, left : left + width]
        filled = cv2.fillPoly(around.copy(), [corners], COLOR, offset=(-left, -top))
        cv2.addWeighted(filled, 36 / 255, around, 1 - 36 / 255, 0, around)
        cv2.polylines(self.picture, [corners], True, (0, 0, 0), 2 * self.stroke, cv2.LINE_AA)
        cv2.polylines(self.picture, [corners], True, COLOR, self.stroke, cv2.LINE_AA)

    def classes(self) -> None:
        """It tints the classes, and does not outline them as ours does."""
        colors = cv2.LUT(cv2.cvtColor(self.ids, cv2.COLOR_GRAY2RGB), self.palette)
        cv2.copyTo(cv2.addWeighted(colors, 0.5, self.picture, 0.5, 0), self.ids, self.picture)

    def draw(self, scene: str, rounds: int) -> None:
        for _ in range(rounds):
            getattr(self, scene)()


def draw(program: str, scene: str, width: int, height: int, rounds: int) -> None:
    subprocess.run([program, scene, str(width), str(height), str(rounds)], check=True)


def viewer_ms(jrun: str) -> float:
    """What a viewer of the Motion JPEG adds to each frame of a server that plays a 1080p video."""
    words = ["serve", "--listen", "127.0.0.1:0", "--source", f"{LONG}.mp4", "--video-tool", "ffmpeg", *MODEL]
    with subprocess.Popen([jrun, *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:

        def used_ms() -> float:
            user, system = Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]
            return 1e3 * (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

        def watch(route: str, frame_start: bytes) -> float:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + route) as stream:
                frames = (used_ms() for line in stream if line.startswith(frame_start))
                marks = [next(frames) for _ in range(1 + VIEWED_FRAMES)]
            return (marks[-1] - marks[0]) / VIEWED_FRAMES

        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            unseen = watch("/events", b"data:")
            return watch("/live/video", b"Content-Length:") - unseen
        finally:
            server.terminate()


def compare(name: str, ours: Callable[[], float], peer: Callable[[], float]) -> None:
    turns = [(ours(), peer()) for _ in range(TURNS)]
    own, other = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(own / other for own, other in turns)
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"| {name} | {own:.2f} | {other:.2f} | {spread} |", flush=True)


def main(drawing: str, jrun: str) -> None:
    print("| Scene | Ours | OpenCV | Ratio |\n|---|---|---|---|")
    for width, height in [(1920, 1080), (3840, 2160)]:
        opencv = OpenCv(width, height)
        for scene in ("boxes", "zone", "classes"):
            ours = partial(frame_ms, partial(draw, drawing, scene, width, height))
            compare(f"{scene}, {width}x{height}", ours, partial(frame_ms, partial(opencv.draw, scene)))
    write_inputs()
    compare("a viewer of the page, 1920x1080", partial(viewer_ms, jrun), partial(frame_ms, opencv_draws))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    programs = [str(Path(word).resolve()) for word in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["JRUN_HOME"] = scratch
        main(*programs)
