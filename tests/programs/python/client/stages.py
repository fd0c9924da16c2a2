"""Pipelines, recurrent state and stereo pairs. The models are those of crates/testkit/src/squares.rs."""

import os
import pickle
from typing import List, Optional

import jrun
from client.support import plain, refusal


def shades(answer: jrun.Answer) -> List[Optional[jrun.StageAnswer]]:
    assert answer.task == "pipeline" and answer.stages is not None and answer.detections is None
    return [square.stages.get("shade") for square in answer.stages["squares"].detections or []]


def labels(answer: jrun.Answer) -> List[Optional[str]]:
    return [shade.top[0].label if shade and shade.top else None for shade in shades(answer)]


def each_stage_answers_under_its_name(session: jrun.Session) -> None:
    stages = session.describe()["stages"]
    assert (stages["shade"]["from"], stages["shade"]["labels"]) == ("squares", ["dark", "light"])
    answer = session.predict("three.png", overlay=True)
    session.predict(plain(2), "rgb")
    for own in (answer, pickle.loads(pickle.dumps(answer)) if hasattr(answer.overlay, "dtype") else answer):
        assert labels(own) == ["dark", "light", None]
        assert own.stages is not None and own.stages["colors"].mask.shape == (80, 80)
    assert answer.stages is not None and answer.overlay.shape == (80, 80, 3)
    looks = [square.stages["looks"].embedding for square in answer.stages["squares"].detections or []]
    assert [round(vector[1]) for vector in looks] == [-2, 2, -2]
    assert labels(session.predict("three.png", classes="green")) == [None]
    with refusal("takes pictures"):
        session.infer([memoryview(bytes(4)).cast("f")])


def votes_settle_until_a_reset(session: jrun.Session) -> None:
    def tally() -> object:
        shade = shades(session.predict("three.png", track=True))[0]
        return shade and (shade.votes, shade.settled)

    assert [tally() for _ in range(3)] == [(1, False), (2, False), (3, True)]
    session.reset()
    assert tally() == (1, False)


def each_session_has_its_own_state() -> None:
    def frames(session: jrun.Session) -> int:
        outputs = session.predict(plain(0), "rgb").outputs
        assert outputs is not None
        return round(float(outputs[0][0, 1, 0, 0]))

    with jrun.Session("counter") as first, jrun.Session("counter") as second:
        assert [frames(own) for own in (first, first, second, first, second)] == [1, 2, 1, 3, 2]
        first.reset()
        assert [frames(first), frames(second)] == [1, 3]


def a_pair_is_two_frames_or_one() -> None:
    red, green = bytes(plain(0, 24, 1)), bytes(plain(1, 24, 1))
    with jrun.Session("stereo", channels="rgb") as session:
        pair = session.predict(plain(0), right=plain(1))
        joined = session.predict((red + green) * 18, size=(48, 18))
        for answer in (pair, joined):
            assert answer.depth.shape == (18, 24) and abs(answer.depth[9, 12] - 230 / 255) < 1e-3
        with refusal("24x18", "12x18"):
            session.predict(plain(0), right=plain(1, 12))
        with refusal("two frames"):
            session.predict("three.png", right="three.png")


os.environ["JRUN_IDLE"] = "2"
with jrun.Session("both") as both:
    each_stage_answers_under_its_name(both)
    votes_settle_until_a_reset(both)
    with refusal("no stereo pair"):
        both.predict(plain(0), "rgb", right=plain(1))
each_session_has_its_own_state()
a_pair_is_two_frames_or_one()
