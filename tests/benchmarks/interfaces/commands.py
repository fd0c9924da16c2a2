"""`jrun` on one picture, on a folder and on a video. Each function gives the milliseconds for a frame."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from gpu.tools import require
from interfaces.cell import Cell, Lacking, NotOffered
from interfaces.features import RULES

# `jrun` decodes and writes up to six pictures at a time, so the first six answers come together.
FIRST_ROUND = 6


def answer_times(cell: Cell, inputs: list[str | Path], count: int) -> list[float]:
    """Runs the feature's command, and gives the milliseconds from its start to each of `count` answers."""
    feature = cell.feature
    words = [cell.tools.folder / "jrun", feature.command, *inputs, *feature.flags, "--json"]
    environment = os.environ | {"JRUN_HOME": str(cell.tools.store)}
    with tempfile.TemporaryDirectory(dir=cell.work) as outputs, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            words, cwd=outputs, env=environment, stdout=subprocess.PIPE, stderr=log
        ) as jrun:
            assert jrun.stdout
            lines = [(1e3 * (time.perf_counter() - start), line) for line in jrun.stdout]
        log.seek(0)
        require(jrun.returncode == 0, f"jrun ended with {jrun.returncode}: {log.read()}")
        require(len(lines) == count, f"{len(lines)} of {count} frames were answered")
        last = json.loads(lines[-1][1])
        feature.check_json(last)
        if feature.array == "overlay":
            require(Path(outputs, last["overlay"]).stat().st_size, "the overlay is empty")
        if "--rules" in inputs:
            require(last["counts"]["room"]["inside"], "nobody is in the zone")
    return [ms for ms, _ in lines]


def interval(cell: Cell, inputs: list[str | Path]) -> float:
    """The mean time from one answer to the next, once the run is under way."""
    times = answer_times(cell, inputs, cell.scene.size.frames)[FIRST_ROUND - 1 :]
    return (times[-1] - times[0]) / (len(times) - 1)


def command(cell: Cell) -> float:
    if cell.feature.tracks:
        raise NotOffered
    return answer_times(
        cell, ["--input", cell.tensor] if cell.feature.takes_tensor else [cell.scene.jpeg], 1
    )[0]


def folder(cell: Cell) -> float:
    if cell.feature.takes_tensor:
        raise NotOffered
    return interval(cell, [cell.scene.folder, "--track"] if cell.feature.tracks else [cell.scene.folder])


def stream(cell: Cell) -> float:
    if cell.feature.takes_tensor:
        raise NotOffered
    if not cell.scene.video.exists():
        raise Lacking("ffmpeg")
    inputs: list[str | Path] = [cell.scene.video, "--video-tool", "ffmpeg"]
    if cell.feature.tracks:
        rules = cell.work / "rules.toml"
        rules.write_text(RULES)
        inputs += ["--rules", rules]
    return interval(cell, inputs)
