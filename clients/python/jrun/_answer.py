"""A model's answer for one frame. Its attributes are named as in the JSON that `jrun` prints."""

from typing import Any, Dict, Generic, List, Mapping, NamedTuple, Optional, TypeVar, cast

from ._arrays import shaped
from ._connection import Reply

T = TypeVar("T")
# In place of a detection's number, for a stage that ran on the whole frame.
WHOLE_FRAME = -1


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
    # In a pipeline, the answers of the later stages that ran on this object.
    stages: Mapping[str, "StageAnswer"] = {}


class _Field(Generic[T]):
    """An attribute that is read from the key of the same name in the answer's JSON, when it is first used.

    With `record`, a NamedTuple class, the value is a list and each entry is converted to that class.
    """

    def __init__(self, record: Any = None) -> None:
        self._record = record

    def __set_name__(self, _: object, name: str) -> None:
        self._name = name

    def __get__(self, answer: Optional["StageAnswer"], _: object) -> T:
        if answer is None:
            return cast(T, self)
        value = answer.json.get(self._name)
        record = self._record
        if record is not None and value is not None:
            value = [record(*map(entry.get, record._fields)) for entry in value]
        return cast(T, vars(answer).setdefault(self._name, value))


def take_array(reply: Reply, name: str) -> Any:
    """Removes the array `name` from `reply` and returns it; None if the reply has none.

    It must leave `reply`, since an answer keeps its reply and a view of shared memory cannot be pickled.
    """
    return shaped(*reply.arrays.pop(name)[0]) if name in reply.arrays else None


class StageAnswer:
    """What one stage made of a frame or of a detection. What belongs to another task is None."""

    task = _Field[str]()
    width = _Field[Optional[int]]()
    height = _Field[Optional[int]]()
    top = _Field[Optional[List[Ranked]]](Ranked)
    classes = _Field[Optional[List[Share]]](Share)
    min = _Field[Optional[float]]()
    max = _Field[Optional[float]]()
    text = _Field[Optional[str]]()
    score = _Field[Optional[float]]()
    keypoints = _Field[Optional[List[List[float]]]]()
    z = _Field[Optional[List[float]]]()
    votes = _Field[Optional[int]]()
    settled = _Field[Optional[bool]]()

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._json: Optional[Dict[str, Any]] = None
        self._detections: Optional[List[Detection]] = None
        self._stages = {place: StageAnswer(own) for place, own in reply.stages.items()}
        self.mask = take_array(reply, "mask")
        self.depth = take_array(reply, "depth")
        self.embedding = take_array(reply, "embedding")
        self.outputs = [shaped(*output) for output in reply.arrays.pop("output", [])] or None

    @property
    def json(self) -> Dict[str, Any]:
        """The answer as JSON, without its arrays.

        It is parsed on first use, to spare programs that skip it.
        """
        if self._json is None:
            self._json = self._reply.json()
        return self._json

    @property
    def detections(self) -> Optional[List[Detection]]:
        """The objects that a detector found."""
        if self._detections is None and "detections" in self.json:
            self._detections = [
                Detection._make([*map(entry.get, Detection._fields[:-1]), self._stages_of(row, entry)])
                for row, entry in enumerate(self.json["detections"])
            ]
        return self._detections

    def _stages_of(self, row: int, entry: Dict[str, Any]) -> Dict[str, "StageAnswer"]:
        """The answers of the stages in `entry`, the JSON of detection number `row` or of the whole frame."""
        answers = {}
        for name, part in entry.get("stages", {}).items():
            answers[name] = self._stages[row, name]
            answers[name]._json = part
        return answers

    def instance_mask(self, index: int) -> Any:
        """The mask of detection number `index`, as height x width ones and zeros; None if it has none."""
        if not self.detections or self.detections[index].mask is None:
            return None
        width = self.json["width"]
        height = self.json["height"]
        # `runs` has the start and the end of each run of pixels.
        # `counts` has each detection's number of runs.
        counts = self._reply.integers("run_counts")
        runs = self._reply.integers("runs")
        first = 2 * sum(counts[:index])
        pixels = bytearray(width * height)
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
        return f"<jrun.{type(self).__name__} {self.json}>"


class Answer(StageAnswer):
    """What a model or a pipeline made of one frame. An answer owns all its memory."""

    model = _Field[str]()
    release = _Field[int]()
    backend = _Field[str]()
    precision = _Field[str]()
    # Only a stream's answers have these fields. `events` and `counts` also need a service with rules.
    frame = _Field[Optional[int]]()
    dropped = _Field[Optional[int]]()
    time = _Field[Optional[float]]()
    events = _Field[Optional[List[Dict[str, Any]]]]()
    counts = _Field[Optional[Dict[str, Dict[str, int]]]]()

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self.warning: Optional[str] = self.json["warning"] if "warning" in reply.arrays else None
        self.overlay = take_array(reply, "overlay")

    @property
    def stages(self) -> Optional[Dict[str, StageAnswer]]:
        """The answers of a pipeline's whole-frame stages. Those of later stages are in each detection."""
        return self._stages_of(WHOLE_FRAME, self.json) or None
