"""Publishes a frame to the ROS 2 node again and again, and prints the time to each answer as JSON.

usage: ros_camera.py PIXELS WIDTH HEIGHT TOPIC SECONDS FEWEST_CALLS
It runs in rclpy's own Python, and only in network and mount namespaces of its own.
"""

import array
import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import rclpy
from sensor_msgs.msg import Image

# Linux's request to set an interface's flags, and the flags for "up" and "multicast".
SET_FLAGS = 0x8914
UP_WITH_MULTICAST = 0x1001
PATIENCE_SECONDS = 60


def prepare_namespace() -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is no network of the benchmark's own"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP_WITH_MULTICAST))
    subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/shm"], check=True)


def measure(frame: Any, topic: str, seconds: float, fewest_calls: int) -> dict[str, Any]:
    node = rclpy.create_node("camera")
    answers: list[Any] = []
    node.create_subscription(Image, topic, answers.append, 1)
    publisher = node.create_publisher(Image, "image", 1)
    give_up = time.monotonic() + PATIENCE_SECONDS

    def wait() -> None:
        assert time.monotonic() < give_up, "the node does not answer"
        rclpy.spin_once(node, timeout_sec=0.05)

    def is_heard_reliably() -> bool:
        """The node first subscribes with best effort, and then takes on the publisher's reliability."""
        subscribers = node.get_subscriptions_info_by_topic("/image")
        reliabilities = [subscriber.qos_profile.reliability for subscriber in subscribers]
        return reliabilities == [publisher.qos_profile.reliability] and publisher.get_subscription_count() > 0

    while not is_heard_reliably():
        wait()
    times: list[float] = []
    deadline = time.monotonic() + seconds
    while len(times) < fewest_calls or time.monotonic() < deadline:
        answers.clear()
        start = time.perf_counter()
        publisher.publish(frame)
        while not answers:
            wait()
        times.append(1e3 * (time.perf_counter() - start))
    [last] = answers
    assert len(last.data) == last.height * last.step
    return {"times": times, "shape": [last.height, last.width]}


def main(pixels: str, width: str, height: str, topic: str, seconds: str, fewest_calls: str) -> None:
    prepare_namespace()
    data = array.array("B", Path(pixels).read_bytes())
    frame = Image(width=int(width), height=int(height), encoding="rgb8", step=3 * int(width), data=data)
    with subprocess.Popen([sys.executable, "-m", "jrun_ros.node"]) as jrun_node:
        try:
            rclpy.init()
            print(json.dumps(measure(frame, topic, float(seconds), int(fewest_calls))))
        finally:
            jrun_node.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
