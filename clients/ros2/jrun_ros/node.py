"""The node: frames from the topic `image`, and each one's answer on the topics of the model or its stages."""

import sys
import time
from typing import Any, Dict, Optional, Tuple

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import ExternalShutdownException
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

import jrun
from jrun_ros import images, topics

# Each parameter's default. A number below zero leaves the model's own setting.
PARAMETERS = {
    "model": "", "threshold": -1.0, "iou": -1.0, "max_detections": -1, "top": -1, "classes": "",
    "track": False, "class_numbers": False, "timeout": 30.0, "silence": 5.0,
}  # fmt: skip


def any_type() -> Any:
    """Lets `timeout:=60` and `classes:=0` through. After Foxy, a parameter is held to its default's type."""
    descriptor = ParameterDescriptor()
    if hasattr(descriptor, "dynamic_typing"):
        descriptor.dynamic_typing = True
    return descriptor


class Answerer:
    def __init__(self, node: Any) -> None:
        self.node, self.log = node, node.get_logger()
        for name, usual in PARAMETERS.items():
            node.declare_parameter(name, usual, any_type())
        self.session = jrun.Session(str(self.setting("model")) or None, timeout=self.setting("timeout"))
        self.publishers: Dict[topics.Topic, Any] = {}
        model = self.session.describe()
        self.advertise(model)
        self.overlays = node.create_publisher(Image, "overlay", 1)
        # A subscription shows what the name is after remapping.
        self.subscription = node.create_subscription(Image, "image", self.answer, self.quality(False))
        self.topic = self.subscription.topic_name
        self.form: Tuple[Any, bool] = (Image, False)
        self.heard = time.monotonic()
        node.create_timer(0.5, self.match_publishers)
        self.log.info(
            f"answering {self.topic} with `{model['model']}`, on {model['backend']} {model['precision']}"
        )

    def setting(self, name: str) -> Any:
        return self.node.get_parameter(name).value

    @staticmethod
    def quality(reliable: bool) -> Any:
        """With a depth of one, a frame that comes while the model is busy gives way to the next."""
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        return QoSProfile(depth=1, reliability=policy)

    def advertise(self, model: Dict[str, Any]) -> None:
        """Keeps a publisher for each topic of `model`. A new release may have other stages and tasks."""
        wanted = topics.of(model)
        for topic in set(self.publishers).difference(wanted):
            self.node.destroy_publisher(self.publishers.pop(topic))
        for topic in wanted:
            if topic not in self.publishers:
                self.publishers[topic] = self.node.create_publisher(topic.message_type(), topic.name, 10)
        self.release = model["release"]

    def match_publishers(self) -> None:
        """A reliable subscriber never meets a best-effort publisher, and best effort loses large frames."""
        sources = self.node.get_publishers_info_by_topic(self.topic)
        reliable = all(source.qos_profile.reliability == ReliabilityPolicy.RELIABLE for source in sources)
        kind = CompressedImage if sources and sources[0].topic_type.endswith("/CompressedImage") else Image
        if sources and (kind, reliable) != self.form:
            self.node.destroy_subscription(self.subscription)
            self.subscription = self.node.create_subscription(
                kind, "image", self.answer, self.quality(reliable)
            )
            self.form, self.heard = (kind, reliable), time.monotonic()
        if time.monotonic() - self.heard < self.setting("silence"):
            return
        if not sources:
            self.log.warning(f"nothing publishes {self.topic}; remap `image` to the camera's topic")
        else:
            advice = "see whether the camera runs"
            if not reliable:
                advice = "best effort loses large frames: publish reliably or compressed, or give "
                advice += "both sides jrun_ros's config/large_frames.xml as their Fast DDS profile"
            self.log.warning(f"{self.topic} has a publisher, but no frame arrives; {advice}")
        self.heard = time.monotonic()

    def options(self) -> Dict[str, Any]:
        numbers = {name: self.setting(name) for name in ("threshold", "iou", "max_detections", "top")}
        return dict(
            {name: number for name, number in numbers.items() if number >= 0},
            classes=None if self.setting("classes") == "" else self.setting("classes"),
            track=self.setting("track"),
            overlay=self.overlays.get_subscription_count() > 0,
        )

    def answer(self, frame: Any) -> None:
        try:
            data, form = images.frame_of(frame)
            self.publish(frame.header, self.session.predict(data, **form, **self.options()))
        except jrun.Error as error:
            self.log.error(str(error), throttle_duration_sec=5.0)
        self.heard = time.monotonic()

    def publish(self, header: Any, answer: jrun.Answer) -> None:
        if answer.release != self.release:
            self.advertise(self.session.describe())
        # Yet another release may have gone live between the answer and the description.
        if answer.release != self.release:
            return
        for topic, publisher in self.publishers.items():
            publisher.publish(topic.message(header, answer, self.setting("class_numbers")))
        if answer.overlay is not None:
            self.overlays.publish(images.fill(Image(header=header), answer.overlay))


def main(arguments: Optional[Any] = None) -> int:
    rclpy.init(args=arguments)
    node = rclpy.create_node("jrun")
    try:
        with Answerer(node).session:
            rclpy.spin(node)
    except jrun.Error as error:
        node.get_logger().fatal(str(error))
        return 1
    except (KeyboardInterrupt, ExternalShutdownException):
        pass
    return 0


if __name__ == "__main__":
    sys.exit(main())
