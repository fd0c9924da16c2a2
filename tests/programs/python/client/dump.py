"""Prints a model's answer as tests/programs/c/dump.c does, once every way to pass the pixels has given it.

usage: dump.py MODEL PICTURE.ppm
"""

import json
import sys
from pathlib import Path
from typing import Any, Dict, Iterator, List, Tuple

import jrun
from jrun._arrays import numpy


def forms(path: Path) -> Iterator[Tuple[Any, Dict[str, Any]]]:
    file = path.read_bytes()
    width, height = map(int, file.split(maxsplit=3)[1:3])
    rgb = file[-3 * width * height :]
    rows = [rgb[3 * width * y : 3 * width * (y + 1)] for y in range(height)]
    yield path, {}
    yield memoryview(rgb).cast("B", [height, width, 3]), {}
    yield b"pad".join(rows), {"size": (width, height), "stride": 3 * width + 3}
    if numpy is not None:
        array = numpy.frombuffer(rgb, "u1").reshape(height, width, 3)
        yield array[..., ::-1], {"channels": "bgr"}
        yield numpy.pad(array, [(2, 2), (3, 3), (0, 1)])[2:-2, 3:-3], {}
        yield numpy.asfortranarray(array), {}


def flat(array: Any) -> List[float]:
    view = memoryview(array)
    letter: Any = view.format
    return list(memoryview(view.tobytes()).cast(letter))


def dump(answer: jrun.Answer) -> Dict[str, Any]:
    objects: List[List[Any]] = [list(one) for one in answer.top or []]
    objects += [list(one) for one in answer.classes or []]
    for index, one in enumerate(answer.detections or []):
        points = [number for point in one.keypoints or [] for number in point]
        area = [] if one.mask is None else [bytes(answer.instance_mask(index)).count(1)]
        objects.append([one.id, one.label, one.score, *one.box, *points, *(one.oriented or []), *area])
    arrays = [answer.mask, answer.depth, answer.embedding, *(answer.outputs or [])]
    shaped = [{"shape": array.shape, "data": flat(array)} for array in arrays if array is not None]
    return {"json": answer.json, "objects": objects, "arrays": shaped}


def main() -> None:
    with jrun.Session(sys.argv[1], channels="rgb") as session:
        answers = [session.predict(frame, **form) for frame, form in forms(Path(sys.argv[2]))]
        # A later call and the session's end must leave them as they are.
        session.predict(bytes(3 * 64), size=(8, 8))
    first, *others = map(dump, answers)
    assert all(other == first for other in others)
    print(json.dumps(dict(first, numpy=numpy is not None)))


main()
