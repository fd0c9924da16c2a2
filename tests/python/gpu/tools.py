"""Runs our programs with a store of their own."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
PHOTOS = ROOT / "photos"


class Failure(Exception):
    """A program failed, or an answer was wrong."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Failure(complaint)


def median_ms(work: Callable[[], Any], wait: Callable[[], Any], runs: int = 100) -> float:
    """The wall time of `work` and the `wait` for the GPU, as `jrun bench` takes it."""
    times, warm_up = [], min(20, 2 + runs)
    for _ in range(warm_up + runs):
        start = time.perf_counter()
        work()
        wait()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[warm_up:])


def copy_if_larger(source: Path, target: Path) -> None:
    if source.exists() and (not target.exists() or source.stat().st_size > target.stat().st_size):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())


@dataclass(frozen=True)
class Tools:
    """The folder with `jrun`, `jdeploy` and `examples/gpu-suite`, and the store that they use."""

    folder: Path
    store: Path
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def timings(self) -> Path:
        """TensorRT's timing cache."""
        return self.store / "cache/tensorrt.timings"

    @contextmanager
    def sharing(self, timings: Path) -> Iterator[None]:
        """Builds start from the timing cache in `timings`, and what they add goes back there."""
        copy_if_larger(timings, self.timings)
        try:
            yield
        finally:
            copy_if_larger(self.timings, timings)

    def attempt(self, program: str, *words: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.folder / program), *map(str, words)]
        environment = os.environ | {"JRUN_HOME": str(self.store)} | self.variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def run(self, program: str, *words: object) -> str:
        done = self.attempt(program, *words)
        require(done.returncode == 0, f"{program} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        require("gave wrong results" not in done.stderr, done.stderr)
        return done.stdout

    def json(self, program: str, *words: object) -> Any:
        return json.loads(self.run(program, *words, "--json").splitlines()[-1])
