"""The features that are timed, the models behind them, and what an answer must hold to count."""

from dataclasses import dataclass, field
from typing import Any

from gpu.tools import require
from interfaces.scenes import Photos, Size, bars, cars, crowd

# Each model's file, with the flags of its push. A name that ends in .toml is one of `PIPELINES`.
MODELS = {
    "classes": "squeezenet1.1_fp16.onnx --preset caffe",
    "regions": "deeplabv3_mnv2_voc_257_nhwc.onnx --preset tf",
    "depth": "tcmonodepth_192x320.onnx --task depth --preset raw",
    "vector": "osnet_x0_25.onnx --task embed --preset imagenet",
    "boxes": "yolox_nano_416.onnx",
    "masks": "yolov8n_seg_320_fp32.onnx",
    "pose": "yolo11n_pose_640_fp32.onnx",
    "oriented": "yolov8_obb_drawn_128.onnx",
    "plates": "plates.toml",
    "people": "people.toml",
    "tiles": "yolox_nano_416.onnx --tiles",
    "raw": "yolox_nano_416.onnx --task raw --preset raw",
}
RAW_INPUT_SHAPE = (1, 3, 416, 416)

PIPELINES = {
    "plates.toml": """
[[stage]]
name = "plates"
model = "{models}/cascades/plate/yolov5plate.onnx"

[[stage]]
name = "reading"
model = "{models}/cascades/plate/plate_recognition_color.onnx"
from = "plates"
crop = "corners"
task = "text"
alphabet = "{models}/cascades/plate/characters.txt"
blank = "first"
mean = 0.588
std = 0.193
channels = "bgr"
""",
    "people.toml": """
[[stage]]
name = "people"
model = "{models}/yolox_nano_416.onnx"

[[stage]]
name = "looks"
model = "{models}/osnet_x0_25.onnx"
from = "people"
classes = ["person"]
task = "embed"
preset = "imagenet"
""",
}

RULES = """
[[line]]
name = "door"
points = [[0.5, 1.0], [0.5, 0.0]]

[[zone]]
name = "room"
points = [[0.3, 0.1], [0.9, 0.2], [0.9, 1.0], [0.2, 1.0]]
"""


@dataclass(frozen=True)
class Feature:
    title: str
    model: str
    command: str
    # The key of the answer's JSON that holds the result.
    key: str
    # The key that at least one detection must have.
    detail: str = "box"
    # The attribute that gives a program the result as an array.
    array: str | None = None
    # The flags of the command, the server's route, and the options of a program's call.
    flags: tuple[str, ...] = ("--no-overlay",)
    route: str = ""
    options: dict[str, bool] = field(default_factory=dict)
    # The ROS 2 topic with the result, if its message is one of `sensor_msgs`.
    topic: str | None = None
    photos: Photos = crowd
    # Whether the input is the network's own tensor, and not a picture.
    takes_tensor: bool = False

    @property
    def tracks(self) -> bool:
        return "track" in self.options

    def check_json(self, answer: dict[str, Any]) -> None:
        if "stages" in answer:
            [answer] = answer["stages"].values()
        require(answer.get(self.key), f"the answer has no `{self.key}`: {str(answer)[:300]}")
        if self.key == "detections":
            has_detail = any(one.get(self.detail) is not None for one in answer["detections"])
            require(has_detail, f"no detection has `{self.detail}`")

    def check_array(self, shape: list[int], size: Size) -> None:
        if self.array in ("mask", "depth", "overlay"):
            require(shape[:2] == [size.height, size.width], f"the {self.array} has the shape {shape}")
        else:
            require(shape and all(shape), f"the {self.array} has the shape {shape}")


OVERLAY: dict[str, Any] = {"array": "overlay", "flags": (), "route": "/overlay", "options": {"overlay": True}}
RAW: dict[str, Any] = {"array": "outputs", "flags": (), "route": "/0"}
FEATURES = [
    Feature("Classify", "classes", "classify", "top", flags=()),
    Feature("Segment", "regions", "segment", "classes", array="mask", route="/mask", topic="mask"),
    Feature("Depth", "depth", "depth", "max", array="depth", route="/map", topic="depth"),
    Feature("Embed", "vector", "embed", "embedding", array="embedding", flags=(), topic="embedding"),
    Feature("Detect", "boxes", "detect", "detections"),
    Feature("Instance masks", "masks", "detect", "detections", detail="mask"),
    Feature("Pose", "pose", "detect", "detections", detail="keypoints"),
    Feature("Oriented boxes", "oriented", "detect", "detections", detail="oriented", photos=bars),
    Feature("Plates and their text", "plates", "predict", "detections", detail="stages", photos=cars),
    Feature("People and their vectors", "people", "predict", "detections", detail="stages"),
    Feature("Tiles", "tiles", "detect", "detections"),
    Feature("Tracking", "boxes", "detect", "detections", detail="track", options={"track": True}),
    Feature("Overlay of classes", "regions", "segment", "classes", topic="overlay", **OVERLAY),
    Feature("Overlay of instances", "masks", "detect", "detections", **OVERLAY),
    Feature("Raw outputs", "raw", "infer", "outputs", **RAW),
    Feature("Raw tensors in and out", "raw", "infer", "outputs", takes_tensor=True, **RAW),
]
