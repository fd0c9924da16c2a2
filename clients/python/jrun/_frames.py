"""Works out what a caller's frame holds, and brings it into a pixel format that the runner reads.

A `code` is NumPy's name for a type of number, such as "u1" or "f4". A `depth` is a number of channels.
`channels` is the pixel format that a call names, and `order` is the session's order of colours.
"""

import array
from functools import lru_cache
from typing import Any, NamedTuple, Optional, Tuple

from ._arrays import LETTERS, Fields, Part, code_of, length, numpy, view_of
from ._errors import Error

# The orders of a colour frame's channels.
ORDERS = ("rgb", "bgr")
# For each of the runner's pixel formats, the type of its numbers and how many of them a pixel has.
FORMATS = {
    "gray": ("u1", 1), "nv12": ("u1", 1), "yuyv": ("u1", 2), "uyvy": ("u1", 2), "rgb": ("u1", 3),
    "bgr": ("u1", 3), "rgba": ("u1", 4), "bgra": ("u1", 4), "gray16": ("u2", 1), "rgb16": ("u2", 3),
    "grayf32": ("f4", 1), "rgbf32": ("f4", 3),
}  # fmt: skip
# For each type of number in an array, the type that it is sent as, and the ending of its formats' names.
TYPES = {"u1": ("u1", ""), "u2": ("u2", "16"), "f2": ("f4", "f32"), "f4": ("f4", "f32"), "f8": ("f4", "f32")}
ORIENTATION_TAG = 274
# For each of EXIF's orientations, the number of Pillow's transposition that makes the picture upright.
TRANSPOSITIONS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}

Size = Tuple[int, int]
Shape = Tuple[int, ...]
# The request's fields for an encoded picture file, such as a JPEG.
FILE: Fields = {"format": "file"}


class Reading(NamedTuple):
    """How a buffer is sent."""

    fields: Fields
    # The channels to send, in their order, if the buffer must be converted first.
    picks: Optional[Tuple[int, ...]] = None


def check_order(order: Optional[str]) -> Optional[str]:
    """Returns `order`, and fails unless it is "rgb", "bgr" or None."""
    if order is not None and order not in ORDERS:
        hint = 'use "rgb" or "bgr"; name any other pixel format on the call'
        raise Error("usage", f"a session's `channels` cannot be {order!r}", hint)
    return order


def picture(
    frame: Any, channels: Optional[str], order: Optional[str], size: Optional[Size], stride: Optional[int]
) -> Tuple[Fields, Part]:
    """The request's fields that describe `frame`, and the bytes to send.

    `order` is the session's `channels`.
    """
    if isinstance(frame, str) or hasattr(frame, "__fspath__"):
        try:
            with open(frame, "rb") as file:
                return FILE, file.read()
        except OSError as cause:
            raise Error("input", f"cannot read the picture: {cause}", "check its path") from None
    if hasattr(frame, "getbands"):
        frame = _upright_pixels(frame)
        order = "rgb"
    view = view_of(frame)
    code = code_of(view.format, view.itemsize)
    if size is not None:
        size = (int(size[0]), int(size[1]))
    if view.ndim > 1 and view.strides and stride == view.strides[0]:
        # An array is copied row by row, so the gaps between its rows are not sent.
        stride = view.nbytes // max(len(view), 1)
    fields, picks = _reading(view.shape or (), code, channels, order, size, stride or 0)
    return fields, view if picks is None else _converted(view, code, picks)


def check_pair(left: Tuple[Fields, Part], right: Tuple[Fields, Part]) -> None:
    """Fails unless two results of `picture` are frames of one layout."""
    if FILE in (left[0], right[0]):
        hint = "give two arrays or Pillow images, or one file with both pictures side by side"
        raise Error("input", "a stereo pair is two frames, and no picture file", hint)
    if left[0] != right[0] or length(left[1]) != length(right[1]):
        forms = [
            "{width}x{height} {format} in {0} bytes".format(length(pixels), **fields)
            for fields, pixels in (left, right)
        ]
        message = f"the left frame is {forms[0]}, and the right one is {forms[1]}"
        raise Error("input", message, "a stereo pair has one size and one pixel format")


def _upright_pixels(image: Any) -> Any:
    """A Pillow image, turned as its EXIF data says, and converted to plain RGB, RGBA or grey pixels."""
    # Pillow turns a TIFF while it loads it, and then drops the tag.
    image.load()
    # JetPack 4's Pillow has only the second of these methods, and only for a JPEG.
    read_exif: Any = getattr(image, "getexif", None) or getattr(image, "_getexif", dict)
    orientation = (read_exif() or {}).get(ORIENTATION_TAG)
    if orientation in TRANSPOSITIONS:
        image = image.transpose(TRANSPOSITIONS[orientation])
    if image.mode in ("RGB", "RGBA", "L", "I;16", "F"):
        return image
    if not image.mode.startswith("I"):
        return image.convert("RGB")
    image = image.convert("I")
    low, high = image.getextrema()
    if low < 0 or high > 65535:
        message = f"the image's integers go from {low} to {high}, which 16 bits cannot hold"
        raise Error("input", message, 'give its values as floats, with `image.convert("F")`')
    return image.convert("I;16")


@lru_cache(16)
def _reading(
    shape: Shape, code: str, channels: Optional[str], order: Optional[str], size: Optional[Size], stride: int
) -> Reading:
    """How a buffer of this shape and type is sent. It is cached, since all frames of a camera are alike."""
    if channels is not None and channels not in FORMATS:
        raise Error("input", f"`channels` cannot be {channels!r}", "use one of: " + ", ".join(FORMATS))
    # OpenCV gives bytes as one column or one row.
    is_flat = len(shape) == 1 or (len(shape) == 2 and 1 in shape)
    if size is None:
        if stride:
            raise Error("input", "`stride` is for flat pixels", "give their `size=(width, height)` too")
        if is_flat and code == "u1" and channels in (None, *ORDERS):
            return Reading(FILE)
        if channels == "nv12" and len(shape) == 2:
            size = (shape[1], shape[0] * 2 // 3)
    if size is None or shape == size[::-1] or len(shape) > 2:
        return _shaped(shape, code, channels, order, size, stride)
    return _flat(shape if not is_flat else (max(shape),), code, channels or order, size, stride)


def _pixel_bytes(name: str) -> int:
    """The bytes of one pixel in the format `name`."""
    code, depth = FORMATS[name]
    return depth * int(code[1:])


def _no_order() -> Error:
    """The error for a colour frame that could be RGB or BGR."""
    hint = 'give `channels="bgr"` for OpenCV\'s frames, or else `channels="rgb"`, to the call or the session'
    return Error("input", "the frame does not say in which order its colours are", hint)


def _shaped(
    shape: Shape, code: str, channels: Optional[str], order: Optional[str], size: Optional[Size], stride: int
) -> Reading:
    """How to send an array of height x width, or of height x width x channels."""
    depth = shape[2] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or code not in TYPES or not 1 <= depth <= 4:
        raise Error(
            "input",
            f"a frame cannot have shape {shape} and type {code}",
            "give height x width x 1, 3 or 4 values of uint8, or flat bytes with `size=(width, height)`",
        )
    name, picks = _format(depth, code, channels, order)
    height, width = shape[:2]
    row = width * depth * int(code[1:])
    # With its `stride`, an array's last columns may be padding.
    is_padded = size is not None and stride == row and size[0] <= width and size[1] == height
    if not is_padded and (stride not in (0, row) or size not in (None, (width, height))):
        hint = "leave `size` and `stride` out: they are for flat pixels, and resize nothing"
        raise Error("input", f"the array is {width}x{height}, and `size` or `stride` says otherwise", hint)
    fields = {"format": name, "height": height, "stride": width * _pixel_bytes(name)}
    return Reading({"width": size[0] if size else width, **fields}, picks)


def _format(
    depth: int, code: str, channels: Optional[str], order: Optional[str]
) -> Tuple[str, Optional[Tuple[int, ...]]]:
    """The pixel format for an array with `depth` channels, and the channels to convert it to, if any."""
    sent_as, ending = TYPES[code]
    if channels is not None and channels != "nv12" and FORMATS[channels] == (code, depth):
        return channels, None
    # "rgb" and "bgr" give only the order of colours, so they also suit a grey frame, or one with alpha.
    if depth == 1 and channels in (None, "gray", "gray" + ending, *ORDERS):
        return "gray" + ending, None if code == sent_as else (0,)
    named = channels or order
    if depth > 2 and named is None:
        raise _no_order()
    if depth > 2 and named in (*ORDERS, "rgb" + ending, *(("rgba", "bgra") if depth == 4 else ())):
        colours = str(named)[:3]
        if code == "u1":
            return colours + "a" * (depth - 3), None
        is_as_sent = (colours, depth, code) == ("rgb", 3, sent_as)
        picks = (0, 1, 2) if colours == "rgb" else (2, 1, 0)
        return "rgb" + ending, None if is_as_sent else picks
    hint = {1: "leave it out", 2: 'use "yuyv" or "uyvy", with uint8'}.get(depth, 'use "rgb" or "bgr"')
    raise Error("input", f"`channels` cannot be {channels!r} for {depth} channels of type {code}", hint)


def _flat(shape: Shape, code: str, name: Optional[str], size: Size, stride: int) -> Reading:
    """How to send a flat buffer, or rows of bytes, as `size` pixels in the format `name`.

    A flat buffer that is too short passes here, and the runner refuses it.
    """
    if name is None:
        raise _no_order()
    own_code = FORMATS[name][0]
    pixel = _pixel_bytes(name)
    number = int(code[1:])
    # One integer may hold a whole pixel, as a uint32 does for RGBA.
    is_packed = code[0] in "ui" and own_code == "u1" and number == pixel
    if code not in ("u1", "i1", own_code) and not is_packed:
        hint = "give the array its shape and no `size`, or name the format of its numbers in `channels`"
        raise Error("input", f'"{name}" pixels are not numbers of type {code}', hint)
    width, height = size
    rows = height + (height + 1) // 2 if name == "nv12" else height
    if len(shape) == 2:
        fits = shape[0] == rows and shape[1] * number == (stride or width * pixel)
    else:
        fits = stride > 0 or shape[0] * number <= rows * width * pixel
    if not fits:
        hint = "check `size` and `channels`, and give the `stride` in bytes if anything is padded"
        raise Error("input", f'a buffer of shape {shape} is not {width}x{height} "{name}" pixels', hint)
    return Reading({"format": name, "width": width, "height": height, "stride": stride})


def _converted(view: memoryview, code: str, picks: Tuple[int, ...]) -> memoryview:
    """The channels `picks` of an array, as numbers of the type that it is sent as."""
    shape = view.shape or ()
    depth = shape[2] if len(shape) == 3 else 1
    sent_as = TYPES[code][0]
    if numpy is not None:
        source = numpy.asarray(view).reshape(shape[0], shape[1], depth)
        return memoryview(source[..., list(picks)].astype(sent_as, order="C"))
    if code == "f2":
        raise Error("input", "floats of 16 bits need NumPy", "install it, or give floats of 32 bits")
    numbers: Any = array.array(LETTERS[code], view.tobytes())
    converted: Any = array.array(LETTERS[sent_as], [0]) * (shape[0] * shape[1] * len(picks))
    for place, channel in enumerate(picks):
        converted[place :: len(picks)] = array.array(LETTERS[sent_as], numbers[channel::depth])
    return memoryview(converted).cast("B")
