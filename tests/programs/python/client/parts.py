"""A frame may come in parts. `m` calls red 1."""

import mmap
import os
from typing import Tuple

import jrun
from client.raw import PREDICT, Raw
from client.support import class_of, plain


def reserved(session: jrun.Session, size: int) -> Tuple[Raw, mmap.mmap]:
    raw = Raw(session)
    raw.ask(b"version=1&call=reserve&size=%d" % size)
    assert raw.memory is not None
    return raw, mmap.mmap(raw.memory, 0)


def the_rest_of_a_frame_is_waited_for(session: jrun.Session) -> None:
    raw, memory = reserved(session, 1296)
    red, green = bytes(plain(0)), bytes(plain(1))

    def mask(reply: bytes) -> bytes:
        offset, length = map(int, reply.partition(b"\nmask u1 ")[2].split()[:2])
        return memory[offset : offset + length]

    for first, second in ((0, 0), (71, 72), (300, 648), (648, 700), (700, 1000)):
        frame = red[:first] + green[first:second] + red[second:1100] + green[1100:]
        memory[:1296] = frame
        expected = mask(raw.ask(PREDICT))
        assert {1, 2} <= set(expected)
        for is_interrupted in (False, True):
            memory[:1296] = frame[:first] + bytes(plain(2))[first:]
            messages = [(first, PREDICT + b"&written=%d" % first), (second, b"wrote %d" % second)]
            for written, message in messages:
                memory[:written] = frame[:written]
                raw.socket.send(message)
                assert not is_interrupted or class_of(session.predict(plain(2))) == 3
            memory[second:1296] = frame[second:]
            assert mask(raw.ask(b"rest")) == expected, (first, second, is_interrupted)

    for wrong in (b"rest of it", b"wrote 999"):
        memory[:1296] = red
        assert b"did not come" in raw.ask(PREDICT + b"&written=1000", wrong)
        # What was taken of that frame must be no part of the next.
        memory[:1296] = green
        assert set(mask(raw.ask(PREDICT + b"&written=0", b"rest"))) == {2}
    assert b"scale it down" in raw.ask(PREDICT + b"&written=9&width=9999999", b"wrote 99", b"rest")
    assert raw.ask(b"version=1&call=describe").startswith(b"ok")
    assert session.predict(b"\0", "gray", size=(1, 1)).width == 1


def a_client_that_takes_a_mask_early_gets_it_with_the_reply(session: jrun.Session) -> None:
    raw, memory = reserved(session, 1296)
    memory[:1296] = bytes(plain(1))
    reply = raw.ask(PREDICT + b"&early=1")
    assert reply.startswith(b"ok\n") and b"\nmask u1 " in reply, reply


os.environ["JRUN_IDLE"] = "2"
with jrun.Session("m", channels="rgb", timeout=120) as shared:
    the_rest_of_a_frame_is_waited_for(shared)
    a_client_that_takes_a_mask_early_gets_it_with_the_reply(shared)
