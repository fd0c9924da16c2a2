"""One session's errors, threads and forks. `m` calls red 1, and `pair` adds two tensors."""

import array
import itertools
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import jrun
from client.support import class_of, plain, refusal


def errors_name_their_cause(session: jrun.Session) -> None:
    with refusal("no model `road`", "m, pair"):
        jrun.Session("road")
    with refusal("several models"):
        jrun.Session()
    with refusal("no model is deployed", "jdeploy push"):
        jrun.Session("m", store="nowhere")
    with refusal("OpenCV gives None"):
        session.predict(None)
    with refusal("cannot read the picture", "lost.png"):
        session.predict("lost.png")
    with refusal("cannot read the picture"):
        session.predict(b"words")
    with refusal("shape (3, 18, 24)"):
        session.predict(memoryview(bytes(3 * 18 * 24)).cast("B", [3, 18, 24]))
    with refusal("`channels` cannot be 'hsv'"):
        session.predict(plain(0), "hsv")
    with refusal("take 1620 bytes, but there are 1296"):
        session.predict(bytes(plain(0)), size=(30, 18))
    with refusal("threshold"):
        session.predict(plain(0), threshold=0.5)
    assert class_of(session.predict(plain(0))) == 1
    assert class_of(session.predict(plain(0), "bgr")) == 3
    assert session.predict(plain(0), overlay=True).overlay.shape == (18, 24, 3)
    assert pickle.loads(pickle.dumps(jrun.Error("input", "a", "b"))).hint == "b"


def tensors_keep_their_types() -> None:
    def tensor(numbers: "array.array[float]") -> "memoryview[float]":
        return memoryview(numbers).cast("B").cast("f", [3, 5])

    peaks = tensor(array.array("f", [2 * (at in (3, 5, 14)) for at in range(15)]))
    with jrun.Session("pair", channels="rgb") as session:
        total, position = session.infer([peaks, tensor(array.array("f", [0.5] * 15))])
        assert (total[0, 2], total[0, 3], position.tolist(), position.itemsize) == (
            0.5,
            2.5,
            [[3], [0], [4]],
            8,
        )
        with refusal("2 inputs"):
            session.infer([peaks])
        with refusal("tensors"):
            session.predict(plain(0))
    with refusal("closed"):
        session.describe()


def ask_often(session: jrun.Session, channel: int) -> bool:
    frames = [plain(channel, 20 + 9 * size, 18) for size in range(50)]
    return all(class_of(session.predict(frame)) == 1 + channel for frame in frames)


def threads_and_children_get_their_own_answers(session: jrun.Session) -> None:
    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(ask_often, session, number % 2) for number in range(4)]
        # The child is born while another thread holds the session.
        child = os.fork()
        if child == 0:
            try:
                os._exit(0 if ask_often(session, 2) else 1)
            finally:
                os._exit(2)
        assert all(thread.result() for thread in threads)
    assert os.waitpid(child, 0)[1] == 0
    assert class_of(session.predict(plain(0))) == 1


def an_interrupt_at_any_step_leaves_the_session_usable(session: jrun.Session) -> None:
    """Python raises a signal's exception when a built-in function returns, so each return gets one."""
    returns = 0

    def interrupt(_: object, event: str, __: object) -> None:
        nonlocal returns
        returns -= event == "c_return"
        if returns < 0:
            raise KeyboardInterrupt()

    frame = plain(1)
    for step in itertools.count():
        returns = step
        try:
            sys.setprofile(interrupt)
            answer = session.predict(frame)
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            assert class_of(session.predict(plain(0))) == 1
    assert step > 20 and class_of(answer) == 2


with jrun.Session("m", channels="rgb") as shared:
    errors_name_their_cause(shared)
    tensors_keep_their_types()
    an_interrupt_at_any_step_leaves_the_session_usable(shared)
    threads_and_children_get_their_own_answers(shared)
