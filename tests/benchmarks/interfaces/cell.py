"""One cell of the table: a feature on a scene, which each interface times in its own way."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpu.tools import Tools
from interfaces.features import Feature
from interfaces.scenes import Scene

T = TypeVar("T")
WARM_UP_CALLS = 2
FEWEST_CALLS = 5


class NotOffered(Exception):
    """The product does not have this feature through this interface."""


class Lacking(Exception):
    """This machine lacks a tool that the interface needs."""


@dataclass(frozen=True)
class Cell:
    feature: Feature
    scene: Scene
    tools: Tools
    work: Path
    # How long a program repeats its call.
    seconds: float

    @property
    def tensor(self) -> Path:
        return self.work / "tensor.npy"


def repeat(call: Callable[[], T], seconds: float) -> tuple[float, T]:
    """The median milliseconds of `call`, and its last result."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < WARM_UP_CALLS + FEWEST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        # As in a camera's loop, one result lives until the next has come.
        result = call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP_CALLS:]), result
