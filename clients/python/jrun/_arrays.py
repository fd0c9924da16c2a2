"""Between the caller's buffers and the runner's plain bytes, with or without NumPy."""

import mmap
import struct
from functools import lru_cache
from typing import Any, Dict, List, Optional, Sequence, Tuple, Union

from ._errors import Error

numpy: Any
try:
    numpy = __import__("numpy")
except ImportError:
    numpy = None

# The struct module's letter for each of NumPy's codes.
LETTERS = {
    "b1": "?", "u1": "B", "i1": "b", "u2": "H", "i2": "h", "u4": "I", "i4": "i", "u8": "Q", "i8": "q",
    "f2": "e", "f4": "f", "f8": "d",
}  # fmt: skip
# The pixel formats for each type and number of channels. The first is the usual one.
FORMATS = {
    ("u1", 1): ["gray"], ("u1", 2): ["", "yuyv", "uyvy"], ("u1", 3): ["rgb", "bgr"],
    ("u1", 4): ["rgba", "bgra"], ("u2", 1): ["gray16"], ("u2", 3): ["rgb16"], ("f4", 1): ["grayf32"],
    ("f4", 3): ["rgbf32"],
}  # fmt: skip

Part = Union[bytes, memoryview]
Data = Union[bytearray, memoryview]
Fields = Dict[str, Any]


def shaped(data: Data, code: str, shape: Sequence[int]) -> Any:
    """`data` as a NumPy array, or else as a memoryview, which is indexed as in `mask[row, column]`."""
    if numpy is not None:
        return numpy.ndarray(shape, code, data)
    view: Any = memoryview(data)
    return view.cast(LETTERS[code], list(shape)) if data else view.cast(LETTERS[code])


def _view(thing: Any) -> memoryview:
    try:
        return memoryview(thing)
    except TypeError:
        pass
    # A Pillow picture with a palette would give its indices.
    if hasattr(thing, "convert") and thing.mode not in ("RGB", "RGBA", "L", "I;16", "F"):
        thing = thing.convert("RGB")
    if numpy is not None and (hasattr(thing, "__array_interface__") or hasattr(thing, "__array__")):
        return memoryview(numpy.asarray(thing))
    interface = getattr(thing, "__array_interface__", {})
    if isinstance(interface.get("data"), bytes):
        return memoryview(shaped(bytearray(interface["data"]), interface["typestr"][1:], interface["shape"]))
    hint = "give a NumPy array, another buffer, or the path of a picture"
    if thing is None:
        hint = "OpenCV gives None when it cannot read a picture or a camera"
    raise Error("input", f"`{type(thing).__name__}` holds no pixels or numbers", hint)


def _code(element: str, size: int) -> str:
    """NumPy's code for a memoryview's format and item size."""
    letter = element.lstrip("@=<")
    kinds = {"b": "?", "u": "BHILQ", "i": "bhilq", "f": "efd"}
    for kind, letters in kinds.items():
        if len(letter) == 1 and letter in letters:
            return f"{kind}{size}"
    raise Error("input", f"elements of type `{element}` cannot be used", "use little-endian numbers")


def picture(
    frame: Any, channels: Optional[str], size: Optional[Tuple[int, int]], stride: Optional[int]
) -> Tuple[Fields, Part]:
    """What the runner must know of `frame`, and its bytes."""
    if isinstance(frame, str) or hasattr(frame, "__fspath__"):
        try:
            with open(frame, "rb") as file:
                return {"format": "file"}, file.read()
        except OSError as cause:
            raise Error("input", f"cannot read the picture: {cause}", "check its path") from None
    view = _view(frame)
    if size is not None:
        return {
            "format": channels or "rgb",
            "width": str(size[0]),
            "height": str(size[1]),
            "stride": str(stride or 0),
        }, view
    return _layout(view.shape or (), view.format, view.itemsize, channels), view


@lru_cache(16)
def _layout(shape: Tuple[int, ...], element: str, size: int, channels: Optional[str]) -> Fields:
    """What the runner must know of a buffer. That is the same for all frames of a camera."""
    code = _code(element, size)
    if len(shape) == 1 and code == "u1" and channels is None:
        return {"format": "file"}
    formats = FORMATS.get((code, (*shape, 1)[2])) if len(shape) in (2, 3) else None
    if formats is None:
        raise Error(
            "input",
            f"a frame cannot have shape {shape} and type {code}",
            "give height x width x 1, 3 or 4 values of uint8, or flat bytes with `size=(width, height)`",
        )
    # An order of colours says nothing against alpha, or against a grey frame.
    fitting = [word for word in formats if word and word.startswith(channels or formats[0] or "none")]
    if formats[0].startswith("gray") and channels in ("rgb", "bgr"):
        fitting = formats
    if not fitting:
        known = " or ".join(f'"{word}"' for word in formats if word)
        raise Error(
            "input", f"`channels` cannot be {channels!r} for a frame of shape {shape}", f"use {known}"
        )
    return {"format": fitting[0], "width": shape[1], "height": shape[0]}


def tensor(thing: Any) -> List[Part]:
    """`thing` as the two parts of a .npy file."""
    view = _view(thing)
    code = _code(view.format, view.itemsize)
    header = repr({"descr": "<" + code, "fortran_order": False, "shape": tuple(view.shape or ())})
    return [b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode(), view]


def length(part: Part) -> int:
    return memoryview(part).nbytes


def write(parts: Sequence[Part], memory: mmap.mmap) -> None:
    """Copies `parts` into `memory`, one after the other and each row by row."""
    offset = 0
    for part in parts:
        view = memoryview(part)
        if view.c_contiguous:
            memory[offset : offset + view.nbytes] = view
        elif numpy is not None:
            source = numpy.asarray(view)
            numpy.ndarray(source.shape, source.dtype, memory, offset)[...] = source
        else:
            memory[offset : offset + view.nbytes] = view.tobytes()
        offset += view.nbytes
