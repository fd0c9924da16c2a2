"""The ROS 2 node under real rclpy. It must run in a network namespace of its own.

usage: ros.py FRAMES    how many to publish under each reliability
`m` is a segmenter that calls red 1, `far` gives depth, `c` is a classifier and `yolox` a detector.
`both` is a pipeline that finds squares, gives the red ones a shade and all a vector, and segments the frame.
"""

import array
import hashlib
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator

import numpy
import rclpy
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

import jrun
from client.support import plain
from client.vision_messages import FOXY, GALACTIC, HUMBLE, Distribution
from jrun_ros import node as jrun_node
from jrun_ros import vision

PEER = Distribution(HUMBLE)


def image(encoding: str, pixel: bytes, width: int = 640, height: int = 480, padding: int = 0) -> Any:
    row = pixel * width + b"\xff" * padding
    return Image(
        width=width, height=height, encoding=encoding, step=len(row), data=array.array("B", row * height)
    )


class Camera:
    """Publishes frames, and reads the bytes of the answers with rosbags."""

    def __init__(self, node: Any, log: str, kind: Any, reliability: Any, topic: str) -> None:
        self.node, self.log, self.number = node, log, 0
        self.publisher = node.create_publisher(kind, "camera", QoSProfile(depth=5, reliability=reliability))
        self.answers = self.listen(topic)

    def listen(self, topic: str) -> Dict[int, Any]:
        found = {}

        def take(data: bytes) -> None:
            message = PEER.types.deserialize_cdr(data, "sensor_msgs/msg/Image")
            assert (message.header.frame_id, message.header.stamp.nanosec) == ("cam", 7)
            found[message.header.stamp.sec] = message

        self.node.create_subscription(Image, topic, take, 10, raw=True)
        return found

    def send(self, frame: Any, until: float) -> None:
        self.number += 1
        frame.header.frame_id, frame.header.stamp.sec, frame.header.stamp.nanosec = "cam", self.number, 7
        self.publisher.publish(frame)
        while time.monotonic() < until:
            rclpy.spin_once(self.node, timeout_sec=max(until - time.monotonic(), 0))

    def repeat(self, frame: Any, is_done: Callable[[], Any]) -> None:
        deadline = time.monotonic() + 120
        while not is_done():
            assert time.monotonic() < deadline, self.said()
            self.send(frame, time.monotonic() + 0.1)

    def ask(self, frame: Any, answers: Any = None) -> Any:
        first, found = self.number + 1, self.answers if answers is None else answers
        self.repeat(frame, lambda: max(found, default=0) >= first)
        return found[max(found)]

    def said(self) -> str:
        with open(self.log) as file:
            return file.read()


@contextmanager
def running(model: str, kind: Any, reliability: Any, topic: str = "mask") -> Iterator[Camera]:
    words = ["--ros-args", "-p", "model:=" + model, "-p", "silence:=1", "-r", "image:=camera"]
    with open("node.log", "w") as log:
        process = subprocess.Popen([sys.executable, "-m", "jrun_ros.node", *words], stderr=log)
    node = rclpy.create_node("camera")
    try:
        yield Camera(node, "node.log", kind, reliability, topic)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
    finally:
        process.kill()
        node.destroy_node()


def a_camera_is_answered(reliability: Any, count: int) -> None:
    frames = [image("rgb8", bytes(plain(channel, 1, 1))) for channel in range(3)]
    with running("m", Image, reliability) as camera:
        camera.ask(frames[0])
        # By its first warning, the node has matched this publisher's reliability.
        deadline = time.monotonic() + 120
        while "has a publisher, but no frame arrives" not in camera.said():
            assert time.monotonic() < deadline, camera.said()
            rclpy.spin_once(camera.node, timeout_sec=0.1)
        camera.ask(frames[0])
        (subscriber,) = camera.node.get_subscriptions_info_by_topic("/camera")
        assert subscriber.qos_profile.reliability == reliability
        numbers, start = range(camera.number + 1, camera.number + 1 + count), time.monotonic()
        for turn, number in enumerate(numbers, 1):
            camera.send(frames[number % 3], start + turn / 30)
        rate = count / (time.monotonic() - start)
        camera.ask(frames[0])
        masks = {number: mask for number, mask in camera.answers.items() if number in numbers}
        for number, mask in masks.items():
            assert (mask.encoding, mask.width, mask.height, mask.step) == ("mono8", 640, 480, 640)
            assert mask.data.size == 640 * 480 and (mask.data == 1 + number % 3).all()
        assert masks
        print(f"{reliability.name}: {len(masks)} of {count} frames answered, at {rate:.1f} a second")


def each_encoding_is_read() -> None:
    blue = {
        "rgb8": "0a0afa",
        "bgr8": "fa0a0a",
        "rgba8": "0a0afaff",
        "bgra8": "fa0a0aff",
        "rgb16": "000a000a00fa",
    }
    with running("m", Image, ReliabilityPolicy.RELIABLE) as camera:
        for encoding, pixel in blue.items():
            assert set(camera.ask(image(encoding, bytes.fromhex(pixel), 30, 20, 6)).data) == {3}, encoding
        for encoding, pair in [("yuv422", "f0296e29"), ("yuv422_yuy2", "29f0296e")]:
            frame = image(encoding, bytes.fromhex(pair), 15, 20, 4)
            frame.width = 30
            assert set(camera.ask(frame).data) == {3}, encoding
        camera.repeat(image("bayer_rggb8", b"\0", 8, 8), lambda: "image_proc" in camera.said())
        overlay = camera.ask(image("rgb8", b"\xfa\0\0"), camera.listen("overlay"))
        assert (overlay.encoding, overlay.data.size) == ("rgb8", 640 * 480 * 3)
    with running("far", Image, ReliabilityPolicy.RELIABLE, "depth") as camera:
        big = image("mono16", b"\x33\x00", 30, 20)
        big.is_bigendian = 1
        for frame in (image("mono8", b"\x33", 30, 20, 2), image("mono16", b"\x00\x33", 30, 20), big):
            depth = camera.ask(frame)
            assert depth.encoding == "32FC1" and numpy.allclose(depth.data.view("f4"), 2, atol=0.01)
    with running("m", CompressedImage, ReliabilityPolicy.BEST_EFFORT) as camera, open(
        "red.png", "rb"
    ) as file:
        assert set(camera.ask(CompressedImage(format="png", data=array.array("B", file.read()))).data) == {1}


def vision_messages_have_each_distributions_form() -> None:
    header = PEER.new("std_msgs/msg/Header")
    header.stamp.sec, header.stamp.nanosec, header.frame_id = 1, 2, "cam"
    cat = jrun.Detection(15, "cat", 0.5, [-5, 0, 25, 40], None, None, None, 7)
    for later in (PEER, Distribution(GALACTIC)):
        data = later.encode(vision.detections(later.messages, header, [cat], False))
        assert (
            hashlib.sha256(data).hexdigest()
            == "201d06f79d2d9b3410cd5ed99821f54700c1abc06391e896b9e1d56420f267ca"
        )
    foxy, turned = Distribution(FOXY), cat._replace(oriented=[1, 2, 3, 4, 0.5])
    (found,) = foxy.round_trip(vision.detections(foxy.messages, header, [turned], True)).detections
    assert (found.results[0].id, found.tracking_id, found.bbox.center.theta, found.bbox.size_y) == (
        "15",
        "7",
        0.5,
        4,
    )
    top = foxy.round_trip(vision.classification(foxy.messages, header, [("dog", 0.25)]))
    assert (top.results[0].id, top.results[0].score) == ("dog", 0.25)


def published(model: str, picture: str) -> Dict[str, Any]:
    """The message on each topic, for the node's answer. rclpy cannot publish a stand-in, so it is caught."""
    node, sent = rclpy.create_node("caught", parameter_overrides=[Parameter("model", value=model)]), {}

    class Caught:
        def __init__(self, _kind: Any, topic: str, _depth: int) -> None:
            self.topic = topic

        def publish(self, message: Any) -> None:
            sent[self.topic] = message if isinstance(message, Image) else PEER.round_trip(message)

        def get_subscription_count(self) -> int:
            return 0

    node.create_publisher = Caught
    with open(picture, "rb") as file:
        frame = CompressedImage(data=array.array("B", file.read()))
    frame.header.frame_id = "cam"
    jrun_node.Answerer(node).answer(frame)
    assert all(message.header.frame_id == "cam" for message in sent.values())
    return sent


def detections_and_classes_are_published() -> None:
    module: Any = PEER.messages
    sys.modules["vision_msgs.msg"] = module
    ((topic, message),) = published("yolox", "photos/astronaut.png").items()
    (person,) = message.detections
    assert (topic, person.results[0].hypothesis.class_id) == ("detections", "person")
    assert abs(person.bbox.center.position.x - 190) < 2 and abs(person.bbox.size_y - 487) < 2
    ((topic, message),) = published("c", "red.png").items()
    assert (topic, message.results[0].class_id) == ("classification", "class 3")


def each_stage_has_its_topic() -> None:
    sent = published("both", "three.png")
    assert sorted(sent) == ["colors/mask", "looks/embedding", "squares/detections"]
    squares = sent["squares/detections"].detections
    names = [[result.hypothesis.class_id for result in square.results] for square in squares]
    assert names == [["red", "shade:dark"], ["red", "shade:light"], ["green"]]
    vectors = numpy.frombuffer(sent["looks/embedding"].data, "f4").reshape(3, 2)
    assert list(vectors[:, 1].round()) == [-2, 2, -2]
    assert (sent["colors/mask"].width, sent["colors/mask"].encoding) == (80, "mono8")


def main() -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is no network of the test's own"
    # With Fast DDS's defaults, a best-effort frame of this size is lost even between two stock nodes.
    profile = os.path.join(os.path.dirname(jrun_node.__file__), "../config/large_frames.xml")
    os.environ["FASTDDS_DEFAULT_PROFILES_FILE"] = profile
    rclpy.init()
    for reliability in (ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT):
        a_camera_is_answered(reliability, int(sys.argv[1]))
    each_encoding_is_read()
    vision_messages_have_each_distributions_form()
    detections_and_classes_are_published()
    each_stage_has_its_topic()


main()
