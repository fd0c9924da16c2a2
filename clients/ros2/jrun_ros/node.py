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
    """A descriptor that lets a parameter take a value of any type, as in `timeout:=60` or `classes:=0`.

    Without it, versions of ROS after Foxy hold a parameter to its default's type.
    """
    descriptor = ParameterDescriptor()
    if hasattr(descriptor, "dynamic_typing"):
        descriptor.dynamic_typing = True
    return descriptor


class Answerer:
    """Subscribes to `image`, runs the model on each frame, and publishes the answers."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self.log = node.get_logger()
        for name, usual in PARAMETERS.items():
            node.declare_parameter(name, usual, any_type())
        self.session = jrun.Session(str(self.setting("model")) or None, timeout=self.setting("timeout"))
        self.publishers: Dict[topics.Topic, Any] = {}
        model = self.session.describe()
        self.advertise(model)
        self.overlays = node.create_publisher(Image, "overlay", 1)
        # A subscription shows what the name is after remapping.
        self.subscription = node.create_subscription(
            Image, "image", self.answer, self.quality(reliable=False)
        )
        self.topic = self.subscription.topic_name
        # The subscription's message type, and whether it is reliable.
        self.form: Tuple[Any, bool] = (Image, False)
        # The start of the present silence on the topic.
        self.heard = time.monotonic()
        node.create_timer(0.5, self.match_publishers)
        self.log.info(
            f"answering {self.topic} with `{model['model']}`, on {model['backend']} {model['precision']}"
        )

    def setting(self, name: str) -> Any:
        """The present value of the node's parameter `name`."""
        return self.node.get_parameter(name).value

    @staticmethod
    def quality(reliable: bool) -> Any:
        """The QoS profile for frames. Its queue holds one, so a busy model gets only the latest frame."""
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
        """Subscribes again if the publishers' message type or reliability has changed. Warns of silence.

        A reliable subscriber gets nothing from a best-effort publisher, and best effort loses large frames.
        So the subscription is reliable exactly when all publishers are.
        """
        sources = self.node.get_publishers_info_by_topic(self.topic)
        reliable = all(source.qos_profile.reliability == ReliabilityPolicy.RELIABLE for source in sources)
        kind = CompressedImage if sources and sources[0].topic_type.endswith("/CompressedImage") else Image
        if sources and (kind, reliable) != self.form:
            self.node.destroy_subscription(self.subscription)
            self.subscription = self.node.create_subscription(
                kind, "image", self.answer, self.quality(reliable)
            )
            self.form = (kind, reliable)
            self.heard = time.monotonic()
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
        """The keyword arguments for `Session.predict`.

        An overlay is asked for only if it has a subscriber.
        """
        numbers = {name: self.setting(name) for name in ("threshold", "iou", "max_detections", "top")}
        return dict(
            {name: number for name, number in numbers.items() if number >= 0},
            classes=None if self.setting("classes") == "" else self.setting("classes"),
            track=self.setting("track"),
            overlay=self.overlays.get_subscription_count() > 0,
        )

    def answer(self, frame: Any) -> None:
        """Runs the model on one image message, and publishes the result. An error is only logged."""
        try:
            data, form = images.frame_of(frame)
            self.publish(frame.header, self.session.predict(data, **form, **self.options()))
        except jrun.Error as error:
            self.log.error(str(error), throttle_duration_sec=5.0)
        self.heard = time.monotonic()

    def publish(self, header: Any, answer: jrun.Answer) -> None:
        """Publishes `answer` on each topic. If a new release gave it, the topics are updated first."""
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
    """Runs the node until it is shut down, and returns the exit status."""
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
