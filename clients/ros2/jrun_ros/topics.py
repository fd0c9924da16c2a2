"""The topics of a model or a pipeline, and each topic's message for an answer."""

import array
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

from sensor_msgs.msg import Image

import jrun
from jrun_ros import images, vision

NAMES = {
    "detect": "detections",
    "classify": "classification",
    "segment": "mask",
    "depth": "depth",
    "embed": "embedding",
    "text": "text",
    "points": "keypoints",
}
# The tasks that have a topic as a later stage too. A later class or text goes into its detection.
LATER = ("detect", "embed", "points")

# One answer for a whole frame, or one for each detection, with None where the stage did not run.
Answers = Sequence[Optional[jrun.StageAnswer]]


def _detections(answers: Answers) -> List[jrun.Detection]:
    return [one for answer in answers if answer is not None for one in answer.detections or []]


def _row(answer: Optional[jrun.StageAnswer]) -> Optional[bytes]:
    """An embedding or a set of points, as floats."""
    if answer is None:
        return None
    if answer.keypoints is None:
        return bytes(answer.embedding)
    return array.array("f", [number for point in answer.keypoints for number in point]).tobytes()


class Topic(NamedTuple):
    """Where the answers of a single model, or of one stage, go."""

    name: str
    task: str
    # The stages from a whole-frame one down to this topic's own. A single model has none.
    path: Tuple[str, ...]

    def message_type(self) -> Any:
        if self.task == "detect":
            return vision.module().Detection2DArray
        if self.task in ("classify", "text"):
            return vision.classification_type(vision.module())
        return Image

    def message(self, header: Any, whole: jrun.Answer, numbers: bool) -> Any:
        """With `numbers`, a class is given by its ID and not by its label."""
        first = whole.stages[self.path[0]] if whole.stages else whole
        answers: Answers = [first]
        for stage in self.path[1:]:
            answers = [one.stages.get(stage) for one in _detections(answers)]
        if self.task == "detect":
            return vision.detections(vision.module(), header, _detections(answers), numbers)
        if self.task in ("classify", "text"):
            return vision.classification(vision.module(), header, vision.hypotheses(first, numbers))
        if self.task in ("embed", "points"):
            channels = 3 if self.task == "points" else 1
            return images.fill_rows(Image(header=header), [_row(answer) for answer in answers], channels)
        return images.fill(Image(header=header), first.mask if self.task == "segment" else first.depth)


def _namespace(stage: str) -> str:
    """A ROS name has no hyphen, and does not start with a digit."""
    return ("stage_" if stage[0].isdigit() else "") + stage.replace("-", "_")


def _path(stages: Dict[str, Any], name: Optional[str]) -> Tuple[str, ...]:
    """The names of the stages that lead from the whole frame to the stage `name`, which comes last."""
    return () if name is None else (*_path(stages, stages[name]["from"]), name)


def of(model: Dict[str, Any]) -> List[Topic]:
    """The topics of the model that `Session.describe` gave."""
    topics = []
    if model["task"] in NAMES:
        topics.append(Topic(NAMES[model["task"]], model["task"], ()))
    for name, stage in model.get("stages", {}).items():
        task = stage["task"]
        if task in (NAMES if stage["from"] is None else LATER):
            topics.append(Topic(f"{_namespace(name)}/{NAMES[task]}", task, _path(model["stages"], name)))
    if not topics:
        raise jrun.Error(
            "unsupported", f"the answers of `{model['model']}` have no ROS message", "use Python"
        )
    names = [topic.name for topic in topics]
    for name in names:
        if names.count(name) > 1:
            raise jrun.Error("unsupported", f"two stages would publish `{name}`", "rename one of them")
    return topics
