"""Time every feature through every interface, on a small and a large frame.

Run it as `python -m interfaces`, with tests/benchmarks and tests/python on PYTHONPATH.
It needs NumPy and Pillow.
It prints the tables of docs/performance.md: the milliseconds that a frame takes beyond its networks.
A cell that lacks a tool or fails stays empty, and is named on stderr. A failure gives the exit status 1.
"""

import argparse
import dataclasses
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu.tools import ROOT, Tools
from interfaces import clients, commands
from interfaces.cell import Cell, Lacking, NotOffered
from interfaces.features import FEATURES, MODELS, PIPELINES, RAW_INPUT_SHAPE, Feature
from interfaces.scenes import LARGE, SMALL, Scene
from interfaces.table import COLUMNS, Row, markdown, remarks

BENCH = COLUMNS[0]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m interfaces", description=__doc__)

    def path(text: str) -> Path:
        return Path(text).absolute()

    add = parser.add_argument
    add("--bin", type=path, default=ROOT / "target/release", help="the folder with jrun and jdeploy")
    add(
        "--models", type=path, required=True, help="the pretrained models, beside `coco`, `data` and `photos`"
    )
    add("--backend", default="cudnn", choices=["cudnn", "tensorrt", "cpu"])
    add("--only", default="", help="a pattern for the cells to time, as in 'Depth 3840x2160 (HTTP|C)$'")
    add("--ros-python", type=path, help="a Python that has rclpy")
    add("--seconds", type=float, default=0.15, help="how long a program repeats its call")
    add("--runs", type=int, default=20, help="how often `jrun bench` repeats a frame")
    add("--work", type=path, help="keep the stores here, so that the next run need not prepare the models")
    add("--json", type=path, help="write all figures here, anew after each model")
    return parser.parse_args()


@cache
def bench(store: Path, programs: Path, picture: Path, runs: int) -> Any:
    return Tools(programs, store).json("jrun", "bench", "--input", picture, "--runs", runs)


@contextmanager
def recording(row: Row, column: str) -> Iterator[None]:
    """Notes in `row` why a cell has no figure, so that the other cells are still timed."""
    try:
        yield
    except NotOffered:
        row.not_offered.append(column)
    except Lacking as tool:
        row.lacking[column] = str(tool)
    except Exception as failure:
        row.failures[column] = f"{type(failure).__name__}: {str(failure)[-1000:]}"


class Benchmark:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.work = work
        self.cells: list[tuple[Row, Cell]] = []
        for size in (SMALL, LARGE):
            for feature in FEATURES:
                row = Row(feature.title, str(size))
                # A tensor has the one size that its network takes.
                is_repeat = feature.takes_tensor and size == LARGE
                if not is_repeat and any(self.is_wanted(row, column) for column in COLUMNS):
                    scene = Scene(work / f"{feature.photos.__name__}-{size}", size)
                    self.cells.append((row, Cell(feature, scene, self.tools(feature), work, options.seconds)))

    def is_wanted(self, row: Row, column: str) -> bool:
        return bool(re.search(self.options.only, f"{row.feature} {row.size} {column}"))

    def tools(self, feature: Feature) -> Tools:
        """Each model has a store of its own, so that all can be pushed at once."""
        return Tools(self.options.bin, self.work / f"store-{feature.model}")

    def push(self, feature: Feature) -> None:
        file, *flags = MODELS[feature.model].split()
        model = self.options.models / file
        if file in PIPELINES:
            model = self.work / file
            model.write_text(PIPELINES[file].format(models=self.options.models))
        flags += [
            "--name",
            feature.model,
            "--backend",
            self.options.backend,
            "--runner",
            self.options.bin / "jrun",
        ]
        self.tools(feature).run("jdeploy", "push", model, "local", *flags, "--json")

    def prepare(self) -> dict[str, Future[None]]:
        """Writes the inputs and pushes the models, all before any timing. Gives each model's push."""
        features = {cell.feature.model: cell.feature for _, cell in self.cells}
        scenes = {cell.scene: cell.feature.photos for _, cell in self.cells}
        tensor = np.random.default_rng(0).uniform(0, 255, RAW_INPUT_SHAPE).astype(np.float32)
        np.save(self.work / "tensor.npy", tensor)
        with ThreadPoolExecutor() as pool:
            pushes = {model: pool.submit(self.push, feature) for model, feature in features.items()}
            inputs = [pool.submit(clients.compile_c_client, self.work)]
            inputs += [
                pool.submit(scene.write, self.options.models.parent, own) for scene, own in scenes.items()
            ]
            for done in wait(inputs).done:
                done.result()
        return pushes

    def time_networks(self, row: Row, cell: Cell) -> None:
        figures = bench(cell.tools.store, cell.tools.folder, cell.scene.jpeg, self.options.runs)
        row.steps = {step["name"]: step["ms"] for step in figures["stages"]}
        row.network_ms = figures["network_ms"]["p50"]
        if cell.feature.model in ("plates", "people", "tiles"):
            row.network_ms = sum(ms for step, ms in row.steps.items() if step.endswith("network"))
        if cell.feature.options or cell.feature.takes_tensor:
            raise NotOffered
        row.frame_ms[BENCH] = figures["frame_ms"]["p50"]

    def time_cells(self, cells: list[tuple[Row, Cell]], timers: dict[str, Callable[[Cell], float]]) -> None:
        for row, cell in cells:
            for column, timer in timers.items():
                if self.is_wanted(row, column):
                    with recording(row, column):
                        row.frame_ms[column] = timer(cell)

    def time_model(self, model: str, push: Future[None]) -> None:
        cells = [(row, cell) for row, cell in self.cells if cell.feature.model == model]
        first_row, first_cell = cells[0]
        with recording(first_row, "The push or the server"):
            push.result()
            for row, cell in cells:
                with recording(row, BENCH):
                    self.time_networks(row, cell)
            self.time_cells(
                cells, {"Command": commands.command, "Folder": commands.folder, "Stream": commands.stream}
            )
            with clients.serving(first_cell.tools) as address:
                timers: dict[str, Callable[[Cell], float]] = {
                    "HTTP": partial(clients.over_http, address=address),
                    "Python": clients.from_python,
                    "C": clients.from_c,
                    "ROS 2": partial(clients.through_ros, python=self.options.ros_python),
                }
                self.time_cells(cells, timers)


def main() -> int:
    options = parse_options()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(options, work)
        rows = [row for row, _ in benchmark.cells]
        if not rows:
            sys.exit(f"no cell matches `{options.only}`")
        for model, push in benchmark.prepare().items():
            print(f"{time.monotonic() - start:4.0f} s: timing `{model}`", file=sys.stderr, flush=True)
            benchmark.time_model(model, push)
            if options.json:
                options.json.write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=1))
    print(markdown(rows), flush=True)
    print(*remarks(rows), sep="\n", file=sys.stderr)
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
