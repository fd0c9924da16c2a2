"""An answer. Its attributes bear the names of the JSON that `jrun` prints."""

from typing import Any, Dict, List, NamedTuple, Optional

from ._arrays import shaped
from ._connection import Reply, read_json


class Ranked(NamedTuple):
    """One of a classifier's likeliest classes."""

    id: int
    label: str
    probability: Optional[float]


class Share(NamedTuple):
    """How much of a picture one class of a mask covers, from 0 to 1."""

    id: int
    label: str
    share: float


class Detection(NamedTuple):
    """One object, in the picture's pixels. `box` is left, top, right and bottom."""

    id: int
    label: str
    score: float
    box: List[float]
    mask: Optional[Dict[str, Any]]
    keypoints: Optional[List[List[float]]]
    oriented: Optional[List[float]]
    track: Optional[int]


def _records(kind: Any, entries: Optional[List[Dict[str, Any]]]) -> Any:
    return None if entries is None else [kind(*map(entry.get, kind._fields)) for entry in entries]


class Answer:
    """What a model made of one frame. What belongs to another task is None. It owns all its memory."""

    def __init__(self, reply: Reply) -> None:
        def array(name: str) -> Any:
            return shaped(*reply[name][0]) if name in reply else None

        self.json = found = read_json(reply)
        self.model: str = found["model"]
        self.release: int = found["release"]
        self.task: str = found["task"]
        self.backend: str = found["backend"]
        self.precision: str = found["precision"]
        self.warning: Optional[str] = found.get("warning")
        self.width: Optional[int] = found.get("width")
        self.height: Optional[int] = found.get("height")
        self.top: Optional[List[Ranked]] = _records(Ranked, found.get("top"))
        self.classes: Optional[List[Share]] = _records(Share, found.get("classes"))
        self.detections: Optional[List[Detection]] = _records(Detection, found.get("detections"))
        self.min: Optional[float] = found.get("min")
        self.max: Optional[float] = found.get("max")
        self.mask = array("mask")
        self.depth = array("depth")
        self.embedding = array("embedding")
        self.overlay = array("overlay")
        self.outputs = [shaped(*output) for output in reply["output"]] if "output" in reply else None
        self._runs = [reply[name][0].data for name in ("run_counts", "runs") if name in reply]

    def instance_mask(self, index: int) -> Any:
        """The mask of detection number `index`, as height x width ones and zeros; None if it has none."""
        if not self.detections or self.detections[index].mask is None:
            return None
        width, height = self.json["width"], self.json["height"]
        counts, runs = (memoryview(data).cast("q") for data in self._runs)
        first, pixels = 2 * sum(counts[:index]), bytearray(width * height)
        for at in range(first, first + 2 * counts[index], 2):
            start, end = runs[at], runs[at + 1]
            # A run goes down the columns, and may pass from one to the next.
            while start < end:
                column, row = divmod(start, height)
                count = min(end - start, height - row)
                pixels[row * width + column : (row + count - 1) * width + column + 1 : width] = b"\1" * count
                start += count
        return shaped(pixels, "u1", (height, width))

    def __repr__(self) -> str:
        return f"<jrun.Answer {self.json}>"
