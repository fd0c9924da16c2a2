"""An answer. Its attributes bear the names of the JSON that `jrun` prints."""

from typing import Any, Dict, Generic, List, NamedTuple, Optional, TypeVar, cast

from ._arrays import shaped
from ._connection import Reply, read_json

T = TypeVar("T")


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


class _Field(Generic[T]):
    """The JSON's value of the same name, read when it is first used. A `record` types a list's entries."""

    def __init__(self, record: Any = None) -> None:
        self._record = record

    def __set_name__(self, _: object, name: str) -> None:
        self._name = name

    def __get__(self, answer: Optional["Answer"], _: object) -> T:
        if answer is None:
            return cast(T, self)
        value, record = answer.json.get(self._name), self._record
        if record is not None and value is not None:
            value = [record(*map(entry.get, record._fields)) for entry in value]
        return cast(T, vars(answer).setdefault(self._name, value))


class Answer:
    """What a model made of one frame. What belongs to another task is None. It owns all its memory."""

    model = _Field[str]()
    release = _Field[int]()
    task = _Field[str]()
    backend = _Field[str]()
    precision = _Field[str]()
    width = _Field[Optional[int]]()
    height = _Field[Optional[int]]()
    top = _Field[Optional[List[Ranked]]](Ranked)
    classes = _Field[Optional[List[Share]]](Share)
    detections = _Field[Optional[List[Detection]]](Detection)
    min = _Field[Optional[float]]()
    max = _Field[Optional[float]]()

    def __init__(self, reply: Reply) -> None:
        # Arrays leave `reply`, since a view of shared memory cannot be pickled.
        def array(name: str) -> Any:
            return shaped(*reply.pop(name)[0]) if name in reply else None

        self._reply = reply
        self._json: Optional[Dict[str, Any]] = None
        self.warning: Optional[str] = self.json["warning"] if "warning" in reply else None
        self.mask = array("mask")
        self.depth = array("depth")
        self.embedding = array("embedding")
        self.overlay = array("overlay")
        self.outputs = [shaped(*output) for output in reply.pop("output", [])] or None

    @property
    def json(self) -> Dict[str, Any]:
        """All but the arrays. A program that wants only a mask or a depth map never pays for reading it."""
        if self._json is None:
            self._json = read_json(self._reply)
        return self._json

    def instance_mask(self, index: int) -> Any:
        """The mask of detection number `index`, as height x width ones and zeros; None if it has none."""
        if not self.detections or self.detections[index].mask is None:
            return None
        width, height = self.json["width"], self.json["height"]
        counts, runs = (memoryview(self._reply[name][0][0]).cast("q") for name in ("run_counts", "runs"))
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
