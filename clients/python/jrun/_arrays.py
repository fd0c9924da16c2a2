"""Converts between the caller's buffers and the runner's plain bytes, with or without NumPy."""

import mmap
import struct
from typing import Any, Dict, List, Sequence, Union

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

# A piece of a request's input, which is copied into the shared memory.
Part = Union[bytes, memoryview]
# The bytes of an array in a reply.
Data = Union[bytearray, memoryview]
# A request's names and values.
Fields = Dict[str, Any]


def shaped(data: Data, code: str, shape: Sequence[int]) -> Any:
    """`data` as a NumPy array, or else as a memoryview, which is indexed as in `mask[row, column]`."""
    if numpy is not None:
        return numpy.ndarray(shape, code, data)
    view: Any = memoryview(data)
    return view.cast(LETTERS[code], list(shape)) if data else view.cast(LETTERS[code])


def view_of(thing: Any) -> memoryview:
    """A memoryview of a buffer, or of an object with NumPy's array interface, such as a Pillow image."""
    try:
        return memoryview(thing)
    except TypeError:
        pass
    if numpy is not None and (hasattr(thing, "__array_interface__") or hasattr(thing, "__array__")):
        return memoryview(numpy.asarray(thing))
    interface = getattr(thing, "__array_interface__", {})
    if isinstance(interface.get("data"), bytes):
        return memoryview(shaped(bytearray(interface["data"]), interface["typestr"][1:], interface["shape"]))
    hint = "give a NumPy array, another buffer, or the path of a picture"
    if thing is None:
        hint = "OpenCV gives None when it cannot read a picture or a camera"
    raise Error("input", f"`{type(thing).__name__}` holds no pixels or numbers", hint)


def code_of(element: str, size: int) -> str:
    """NumPy's code for a memoryview's format and item size."""
    letter = element.lstrip("@=<")
    kinds = {"b": "?", "u": "cBHILQ", "i": "bhilq", "f": "efd"}
    for kind, letters in kinds.items():
        if len(letter) == 1 and letter in letters:
            return f"{kind}{size}"
    raise Error("input", f"elements of type `{element}` cannot be used", "use little-endian numbers")


def tensor(thing: Any) -> List[Part]:
    """`thing` as a .npy file in two parts: the header and the data."""
    view = view_of(thing)
    code = code_of(view.format, view.itemsize)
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
