"""Stand-ins for `vision_msgs.msg`, which only a ROS installation has. rosbags makes them, and their bytes."""

import dataclasses
from functools import partial
from types import SimpleNamespace
from typing import Any, Dict

import numpy
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

POSE = "geometry_msgs/PoseWithCovariance pose"
HUMBLE = {
    "Point2D": "float64 x; float64 y",
    "Pose2D": "Point2D position; float64 theta",
    "BoundingBox2D": "Pose2D center; float64 size_x; float64 size_y",
    "ObjectHypothesis": "string class_id; float64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis; " + POSE,
    "Detection2D": "std_msgs/Header header; ObjectHypothesisWithPose[] results; BoundingBox2D bbox; "
    "string id",
    "Detection2DArray": "std_msgs/Header header; Detection2D[] detections",
    "Classification": "std_msgs/Header header; ObjectHypothesis[] results",
}
GALACTIC = dict(HUMBLE, Pose2D="float64 x; float64 y; float64 theta")
FOXY = dict(
    {name: text for name, text in GALACTIC.items() if name != "Classification"},
    ObjectHypothesis="string id; float64 score",
    ObjectHypothesisWithPose="string id; float64 score; " + POSE,
    Detection2D=HUMBLE["Detection2D"].replace(
        "string id", "sensor_msgs/Image source_img; bool is_tracking; string tracking_id"
    ),
    Classification2D=HUMBLE["Classification"] + "; sensor_msgs/Image source_img",
)


class Distribution:
    """`messages` is the module of one ROS distribution."""

    def __init__(self, definitions: Dict[str, str]) -> None:
        self.types = get_typestore(Stores.ROS2_HUMBLE)
        for name, text in definitions.items():
            self.types.register(get_types_from_msg(text.replace("; ", "\n"), "vision_msgs/msg/" + name))
        self.messages = SimpleNamespace(
            **{name: partial(self.new, "vision_msgs/msg/" + name) for name in definitions}
        )

    def new(self, name: str) -> Any:
        fields = self.types.fielddefs[name][1]
        return self.types.types[name](**{field: self.zero(*kind) for field, kind in fields})

    def zero(self, kind: Any, detail: Any) -> Any:
        if kind.name == "NAME":
            return self.new(detail)
        if kind.name == "BASE":
            return {"string": "", "bool": False}.get(detail[0], 0)
        (element, base), length = detail
        return [] if element.name == "NAME" else numpy.zeros(length, base[0])

    def check(self, message: Any) -> None:
        """Like ROS's own classes, a message may have no field but those of its definition."""
        if dataclasses.is_dataclass(message):
            assert set(vars(message)) <= {field.name for field in dataclasses.fields(message)}, message
            for value in vars(message).values():
                for part in value if isinstance(value, list) else [value]:
                    self.check(part)

    def encode(self, message: Any) -> bytes:
        self.check(message)
        return bytes(self.types.serialize_cdr(message, message.__msgtype__))

    def round_trip(self, message: Any) -> Any:
        return self.types.deserialize_cdr(self.encode(message), message.__msgtype__)
