"""A session's later depth maps are as a first one, while its shared memory is reused and replaced.

`far` gives depth.
"""

import os
import random
from typing import Any, Tuple

import jrun
from client.support import refusal

# Some outgrow the memory, and the maps of 128x128 and 256x128 fill it, so that the reply needs a larger one.
# The first two answers of 300x250 keep their memories.
SIZES = [(24, 18), (24, 18), (128, 128), (128, 128), (31, 7), (256, 128), *[(300, 250)] * 5, (24, 18)]


def content(answer: jrun.Answer) -> Tuple[Any, ...]:
    return answer.json, bytes(answer.depth), answer.overlay is not None and bytes(answer.overlay)


def later_maps_are_as_a_first(dice: random.Random) -> None:
    answers = []
    with jrun.Session("far", channels="rgb", timeout=120) as session:
        for index, (width, height) in enumerate(SIZES):
            frame = bytes(dice.randrange(256) for _ in range(3 * width * height))
            if index == 4:
                with refusal("but there are"):
                    session.predict(frame[1:], size=(width, height))
            asked = frame, (width, height), index in (1, 7)
            answers.append((asked, session.predict(frame, size=asked[1], overlay=asked[2])))
    for (frame, size, overlay), answer in answers:
        with jrun.Session("far", channels="rgb", timeout=120) as fresh:
            assert content(answer) == content(fresh.predict(frame, size=size, overlay=overlay)), size
            assert 0 < answer.json["min"] < answer.json["max"] < 10


os.environ["JRUN_IDLE"] = "2"
later_maps_are_as_a_first(random.Random(1))
