"""Converts between the image messages of `sensor_msgs` and the frames and arrays of `jrun`."""

import array
import math
from typing import Any, Dict, Optional, Sequence, Tuple

import jrun

# The pixel format of each ROS encoding. An encoding such as `8UC3` is taken to have OpenCV's order, BGR.
FORMATS = {
    "rgb8": "rgb", "bgr8": "bgr", "rgba8": "rgba", "bgra8": "bgra", "mono8": "gray", "mono16": "gray16",
    "rgb16": "rgb16", "8UC1": "gray", "8UC3": "bgr", "8UC4": "bgra", "16UC1": "gray16", "32FC1": "grayf32",
    "yuv422": "uyvy", "uyvy": "uyvy", "yuv422_yuy2": "yuyv", "yuyv": "yuyv", "nv12": "nv12",
}  # fmt: skip
# The array module's letter for the formats whose numbers have a byte order.
WIDE = {"gray16": "H", "rgb16": "H", "grayf32": "f"}
# The ROS encoding of a one-channel array, by the array module's letter for its numbers.
ENCODINGS = {"B": "mono8", "H": "mono16", "f": "32FC1"}


def frame_of(message: Any) -> Tuple[Any, Dict[str, Any]]:
    """The data of an `Image` or a `CompressedImage`, and the keyword arguments that `predict` needs."""
    if not hasattr(message, "encoding"):
        return message.data, {}
    if message.encoding not in FORMATS:
        hint = "publish one of: " + ", ".join(FORMATS) + "; `image_proc` converts Bayer images"
        raise jrun.Error("input", f"the encoding `{message.encoding}` is not read", hint)
    channels = FORMATS[message.encoding]
    data = message.data
    if message.is_bigendian and channels in WIDE:
        data = array.array(WIDE[channels])
        data.frombytes(bytes(message.data)[: len(message.data) // data.itemsize * data.itemsize])
        data.byteswap()
    return data, {"channels": channels, "size": (message.width, message.height), "stride": message.step}


def fill(image: Any, pixels: Any) -> Any:
    """Makes `image` hold a mask, a depth map or an overlay."""
    view = memoryview(pixels)
    shape = tuple(view.shape or ())
    image.height, image.width = shape[:2]
    image.encoding = "rgb8" if len(shape) == 3 else ENCODINGS[view.format]
    image.step = view.nbytes // image.height
    # An `array.array` is used because rclpy would check data of any other type byte by byte.
    data = array.array("B")
    data.frombytes(view.cast("B"))
    image.data = data
    return image


def fill_rows(image: Any, rows: Sequence[Optional[bytes]], channels: int) -> Any:
    """Makes `image` hold `rows` of 32-bit floats, `channels` to a pixel. A row that is None becomes NaNs."""
    image.height = len(rows)
    image.step = max((len(row) for row in rows if row is not None), default=0)
    image.width = image.step // (4 * channels)
    image.encoding = f"32FC{channels}"
    missing = array.array("f", [math.nan]).tobytes() * (image.step // 4)
    image.data = array.array("B", b"".join(missing if row is None else row for row in rows))
    return image
