"""A source's frames with their answers. In `walks.mp4`, a red square moves 3 pixels a frame, from 4 on.

usage: streams.py [served]
"""

import itertools
import sys
from typing import Any

import jrun
from client.support import refusal

CAMERA = "gst:videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=48,framerate=30/1"


def shows_its_answer(frame: Any, answer: jrun.Answer, red: int) -> bool:
    assert answer.detections is not None and tuple(frame.shape) == (128, 128, 3)
    reds = [x for x in range(128) if frame[64, x, red] > 128]
    return [abs(found.box[0] - reds[0]) < 3 for found in answer.detections] == [True] * bool(reds)


def a_file_gives_every_frame(session: jrun.Session) -> None:
    pairs = list(session.stream("walks.mp4", "bgr", track=True))
    assert [answer.frame for _, answer in pairs] == list(range(150)) and pairs[25][1].time == 2.5
    assert all(shows_its_answer(frame, answer, 2) for frame, answer in pairs)
    assert {found.track for _, answer in pairs[:30] for found in answer.detections or []} == {1}
    with refusal("nowhere.mp4"):
        next(session.stream("nowhere.mp4"))
    with refusal("no running service"):
        next(session.stream())


def a_camera_gives_its_latest(session: jrun.Session) -> None:
    for frame, answer in itertools.islice(session.stream(CAMERA), 3):
        assert frame[0, 0, 0] > 240 and (answer.time or 0) > 1e9


def a_service_shares_its_frames_and_counts(session: jrun.Session) -> None:
    for frame, answer in session.stream():
        assert shows_its_answer(frame, answer, 0) and answer.counts is not None
        if answer.counts["door"]["out"]:
            return


with jrun.Session() as own:
    if sys.argv[1:]:
        a_service_shares_its_frames_and_counts(own)
    else:
        a_file_gives_every_frame(own)
        a_camera_gives_its_latest(own)
