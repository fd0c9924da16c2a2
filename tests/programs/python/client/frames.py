"""A frame is read rightly or refused.

`m` finds the red and the green square of `p.png`, whose pixels are in `p.rgb`.
"""

import array
import importlib
import io
from pathlib import Path
from typing import Any, List, Tuple

import jrun
from client.support import refusal
from jrun._arrays import numpy

SIDE = 160
SIZE = (SIDE, SIDE)
RED = ("red", (16, 16, 32, 32))
BOTH = [("green", (32, 48, 48, 64)), RED]
RGB = Path("p.rgb").read_bytes()
BGR = bytes(RGB[at + 2 - 2 * (at % 3)] for at in range(len(RGB)))
RGBA = b"".join(RGB[at : at + 3] + b"\xff" for at in range(0, len(RGB), 3))


def shaped(numbers: Any, letter: Any = "B", depth: int = 3) -> Any:
    return memoryview(array.array(letter, numbers)).cast("B").cast(letter, [SIDE, SIDE, depth])


def found(session: jrun.Session, frame: Any, **options: Any) -> List[Tuple[str, Tuple[int, ...]]]:
    answer = session.predict(frame, **options)
    assert answer.warning is None
    return sorted((one.label, tuple(round(side) for side in one.box)) for one in answer.detections or [])


def colours_must_name_their_order(rgb: jrun.Session, bgr: jrun.Session) -> None:
    with jrun.Session("m") as unnamed:
        for frame in (shaped(RGB), shaped(RGBA, depth=4), shaped([level / 255 for level in RGB], "f")):
            with refusal("order", 'channels="bgr"'):
                unnamed.predict(frame)
        with refusal("order"):
            unnamed.predict(RGB, size=SIZE)
        assert found(unnamed, shaped(BGR), channels="bgr") == BOTH
        assert found(unnamed, "p.png") == BOTH
        assert found(unnamed, shaped(bytes(SIDE * SIDE), depth=1)) == []
    assert found(rgb, shaped(RGB)) == found(bgr, shaped(BGR)) == found(bgr, BGR, size=SIZE) == BOTH
    assert found(bgr, shaped(RGB), channels="rgb") == found(bgr, "p.png") == BOTH
    with refusal("cannot be 'nv12'"):
        jrun.Session("m", channels="nv12")


def an_array_keeps_its_own_shape_and_type(session: jrun.Session) -> None:
    assert found(session, shaped(RGBA, depth=4), size=SIZE) == BOTH
    assert found(session, shaped([level / 255 for level in RGB], "f"), size=SIZE) == BOTH
    assert found(session, memoryview(RGB).cast("B", [SIDE, 3 * SIDE]), size=SIZE) == BOTH
    assert found(session, shaped(RGB), size=(100, SIDE), stride=3 * SIDE)[1][0] == "red"
    with refusal("the array is 160x160"):
        session.predict(shaped(RGB), size=(80, 80))
    with refusal('is not 160x160 "rgb" pixels'):
        session.predict(RGBA, size=SIZE)
    with refusal("type f4"):
        session.predict(array.array("f", list(RGB)), size=SIZE)
    file = Path("p.png").read_bytes()
    for shape in ([len(file), 1], [1, len(file)]):
        assert found(session, memoryview(file).cast("B", shape)) == BOTH


def deep_pixels_are_read_rightly_or_refused(rgb: jrun.Session, bgr: jrun.Session) -> None:
    for session, levels in ((rgb, RGB), (bgr, BGR)):
        for letter in "fd":
            assert found(session, shaped([level / 255 for level in levels], letter)) == BOTH
        assert found(session, shaped([257 * level for level in levels], "H")) == BOTH
    assert found(rgb, shaped([level / 255 for level in RGBA], "f", 4)) == BOTH
    with refusal("floats go from 2 to", "uint8", "by 255"):
        rgb.predict(shaped([max(level, 2) for level in RGB], "f"))
    with refusal("subtract no mean"):
        rgb.predict(shaped([level / 127.5 - 1 for level in RGB], "f"))
    with refusal("almost black"):
        rgb.predict(shaped(list(RGB), "H"))
    with refusal("type i8"):
        rgb.predict(shaped(list(RGB), "q"))


def one_class_needs_no_list(session: jrun.Session) -> None:
    for classes in (0, "red", [0], *([] if numpy is None else [numpy.int64(0)])):
        assert found(session, shaped(RGB), classes=classes) == [RED]


def a_pillow_image_is_upright_and_has_its_own_order(bgr: jrun.Session, pillow: Any) -> None:
    picture = pillow.open("p.png")
    # Each orientation, and the transposition that a camera's sensor applied.
    for orientation, transposition in {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.items():
        for form in ("PNG", "TIFF"):
            tags = pillow.Exif()
            tags[274] = orientation
            file = io.BytesIO()
            picture.transpose(transposition).save(file, form, exif=tags)
            assert found(bgr, pillow.open(file)) == found(bgr, file.getvalue()) == BOTH, (orientation, form)
    assert found(bgr, picture.convert("P", palette=1)) == BOTH
    with refusal("16 bits cannot hold"):
        bgr.predict(pillow.new("I", SIZE, 70000))


with jrun.Session("m", channels="rgb") as in_rgb, jrun.Session("m", channels="bgr") as in_bgr:
    colours_must_name_their_order(in_rgb, in_bgr)
    an_array_keeps_its_own_shape_and_type(in_rgb)
    deep_pixels_are_read_rightly_or_refused(in_rgb, in_bgr)
    one_class_needs_no_list(in_rgb)
    try:
        images = importlib.import_module("PIL.Image")
    except ImportError:
        print("without Pillow")
    else:
        a_pillow_image_is_upright_and_has_its_own_order(in_bgr, images)
        print("with Pillow")
