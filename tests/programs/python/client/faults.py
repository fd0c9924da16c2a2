"""Runners that die or hang, and clients that misbehave. `m` calls red 1.

usage: faults.py MESSAGES    the number of mangled requests to send
"""

import mmap
import os
import random
import signal
import socket
import stat
import sys
import threading
from typing import List, Tuple

import jrun
from client.raw import PREDICT, Raw
from client.support import class_of, holdings, is_alive, plain, refusal, wait_for


def works(session: jrun.Session) -> int:
    """The runner's process ID, once it has given a right answer."""
    assert class_of(session.predict(plain(0))) == 1
    return int(session.describe()["pid"])


def is_stopped(pid: int) -> bool:
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(") ")[2][0] == "T"


def a_runner_that_dies_or_hangs_is_replaced(session: jrun.Session) -> None:
    first = works(session)
    os.kill(first, signal.SIGSTOP)
    wait_for(lambda: is_stopped(first))
    threading.Timer(1, os.kill, [first, signal.SIGKILL]).start()
    with refusal("ended during the call", "starts it again"):
        session.predict(plain(0))
    second = works(session)
    os.kill(second, signal.SIGSTOP)
    wait_for(lambda: is_stopped(second))
    session.timeout = 0.3
    with refusal("did not answer in time", kind=jrun.Timeout):
        session.predict(plain(1))
    session.timeout = 120
    assert len({first, second, works(session)}) == 3
    # The third runner wakes the second, which sees that its socket is another's.
    wait_for(lambda: not is_alive(second))


def wrong_requests_are_refused(session: jrun.Session) -> None:
    raw = Raw(session)
    assert b"call `reserve` first" in raw.ask(PREDICT)
    assert raw.ask(b"version=1&call=reserve&size=1296") == b"ok" and raw.memory is not None
    try:
        os.ftruncate(raw.memory, 0)
        raise AssertionError("the shared memory can shrink")
    except PermissionError:
        pass
    mmap.mmap(raw.memory, 0)[:1296] = plain(0)
    assert b"\nmask u1 " in raw.ask(PREDICT)
    wrong: List[Tuple[bytes, bytes]] = [
        (b"version=2&call=describe", b"later jdeploy"),
        (b"version=1&call=reserve&size=9999999999", b"over the limit"),
        (PREDICT + b"&size=1295", b"error input"),
        (PREDICT + b"&size=999999", b"fewer than"),
        (PREDICT + b"&stride=3", b"error input"),
        (PREDICT + b"&stride=18446744073709551615", b"error input"),
        (PREDICT + b"&width=0", b"error input"),
        (PREDICT + b"&width=99999&height=99999", b"scale it down"),
        (PREDICT + b"&memory=1", b"call `reserve` first"),
        (PREDICT + b"&memory=3", b"must be below 3"),
        (PREDICT + b"&colour=red", b"no option `colour`"),
        (b"x" * 50000, b"too long"),
    ]
    for message, words in wrong:
        assert words in raw.ask(message), message[:100]


def mangled_requests_get_a_reply(session: jrun.Session, count: int) -> None:
    raw, dice = Raw(session), random.Random(1)
    seeds = [PREDICT, b"version=1&call=infer&size=4000", b"version=1&call=predict&format=file&size=200"]
    seeds.append(PREDICT + b"&written=600&early=1")
    names = b"version call format width height stride size written early overlay memory pair".split()
    names += b"top classes track threshold".split()
    values = b"0 1 2 3 7 -1 1e9 nan 65536 4294967296 9223372036854775808 18446744073709551615 %ff %00".split()
    values += b"nv12 uyvy yuyv gray16 rgbf32 bgra file reserve describe".split()
    header = b"\x93NUMPY\x01\x00\x42\x00{'descr': '<f4', 'fortran_order': False, 'shape': (1, 3, 16, 16)} "
    with open("red.png", "rb") as picture:
        contents = [header, picture.read(), b"\xff" * 4000]

    def mangled(original: bytes) -> bytes:
        changed = bytearray(original)
        for _ in range(dice.choice([0, 0, 1, 3])):
            changed[dice.randrange(len(changed))] = dice.randrange(256)
        return bytes(changed)

    raw.ask(b"version=1&call=reserve&size=4000")
    answered = 0
    for _ in range(count):
        assert raw.memory is not None
        os.pwrite(raw.memory, mangled(dice.choice(contents)), 0)
        fields = [dice.choice(names) + b"=" + dice.choice(values) for _ in range(dice.randrange(4))]
        progress = [b"wrote %d" % dice.choice([0, 600, 1000, 2**64 - 1]) for _ in range(dice.randrange(3))]
        reply = raw.ask(mangled(b"&".join([dice.choice(seeds), *fields])), *progress, b"rest")
        assert reply.startswith((b"ok", b"error ")), reply
        answered += reply.startswith(b"ok")
    assert 0 < answered < count
    print(f"{count} mangled requests: {answered} answered, the rest refused")


def a_client_that_stalls_or_dies_holds_up_no_other(session: jrun.Session) -> None:
    for request in (b"version=1&call=describe", PREDICT + b"&early=1"):
        deaf = Raw(session)
        deaf.ask(b"version=1&call=reserve&size=1296")
        deaf.socket.settimeout(0.5)
        try:
            while True:
                deaf.socket.send(request)
        except socket.timeout:
            works(session)
    for _ in range(10):
        child = os.fork()
        if child == 0:
            raw = Raw(session)
            raw.ask(b"version=1&call=reserve&size=9000000")
            raw.socket.send(PREDICT + b"&width=1920&height=1080&size=9000000")
            os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(child, 0)
        works(session)


def main() -> None:
    os.environ["JRUN_IDLE"] = "2"
    with jrun.Session("m", channels="rgb", timeout=120) as session:
        folder = os.path.join(session.store, "run/m")
        assert [stat.S_IMODE(os.stat(folder + name).st_mode) for name in ("", "/socket")] == [0o700, 0o600]
        a_runner_that_dies_or_hangs_is_replaced(session)
        pid = works(session)
        descriptors = holdings(pid)[1]
        wrong_requests_are_refused(session)
        mangled_requests_get_a_reply(session, int(sys.argv[1]))
        a_client_that_stalls_or_dies_holds_up_no_other(session)
        assert works(session) == pid
        wait_for(lambda: holdings(pid)[1] <= descriptors)
    with open(folder + "/log") as log:
        assert "panicked" not in log.read()
    wait_for(lambda: not is_alive(pid))
    with refusal("no runner answers"):
        jrun.Session("m", start_timeout=0)


main()
