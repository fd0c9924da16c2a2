"""Answers as `vision_msgs`, whose fields differ between Foxy, Galactic, and Humble and later.

A function that takes the module `vision_msgs.msg` sets the fields that the module's classes have.
"""

import importlib
from typing import Any, List, Sequence, Tuple, Union

import jrun

# A class or a text, and its score.
Hypothesis = Tuple[str, float]


def module() -> Any:
    """`vision_msgs.msg`, which only some tasks need."""
    try:
        return importlib.import_module("vision_msgs.msg")
    except ImportError:
        hint = "run `sudo apt-get install ros-$ROS_DISTRO-vision-msgs`"
        raise jrun.Error("unavailable", "this model's answers need `vision_msgs`", hint) from None


def _name(found: Union[jrun.Detection, jrun.Ranked], numbers: bool) -> str:
    """The class's label or, with `numbers`, its number."""
    return str(found.id) if numbers else found.label


def hypotheses(answer: jrun.StageAnswer, numbers: bool) -> List[Hypothesis]:
    """A classifier's classes, or a reader's line unless that is empty. Other tasks have none."""
    if answer.text:
        return [(answer.text, answer.score or 0.0)]
    top = answer.top or []
    return [(_name(one, numbers), 1.0 if one.probability is None else one.probability) for one in top]


def _fill(message: Any, hypothesis: Hypothesis) -> Any:
    """Writes a class and its score into `message`, whose class field differs between ROS versions."""
    name, score = hypothesis
    setattr(message, "class_id" if hasattr(message, "class_id") else "id", name)
    message.score = float(score)
    return message


def _results(messages: Any, found: jrun.Detection, numbers: bool) -> List[Any]:
    """The detector's class, and then the best class or the text of each later stage, as `STAGE:NAME`."""
    own = [(_name(found, numbers), found.score)]
    for stage, answer in found.stages.items():
        own += [(f"{stage}:{name}", score) for name, score in hypotheses(answer, numbers)[:1]]
    results = []
    for hypothesis in own:
        result = messages.ObjectHypothesisWithPose()
        _fill(getattr(result, "hypothesis", result), hypothesis)
        result.pose.pose.orientation.w = 1.0
        results.append(result)
    return results


def detections(messages: Any, header: Any, found: Sequence[jrun.Detection], numbers: bool) -> Any:
    """A `Detection2DArray`. With `numbers`, a class is given by its ID and not by its label."""
    array = messages.Detection2DArray()
    array.header = header
    for one in found:
        detection = messages.Detection2D()
        detection.header = header
        detection.results = _results(messages, one, numbers)
        left, top, right, bottom = one.box
        upright = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0]
        box = detection.bbox
        centre = getattr(box.center, "position", box.center)
        centre.x, centre.y, box.size_x, box.size_y, box.center.theta = map(float, one.oriented or upright)
        if one.track is not None and hasattr(detection, "tracking_id"):
            detection.is_tracking, detection.tracking_id = True, str(one.track)
        elif one.track is not None:
            detection.id = str(one.track)
        array.detections.append(detection)
    return array


def classification_type(messages: Any) -> Any:
    return getattr(messages, "Classification", None) or messages.Classification2D


def classification(messages: Any, header: Any, found: Sequence[Hypothesis]) -> Any:
    message = classification_type(messages)()
    message.header = header
    message.results = [_fill(messages.ObjectHypothesis(), hypothesis) for hypothesis in found]
    return message
