"""Memory and descriptors, here and in the runner, must not grow with calls or sessions.

usage: endure.py CALLS SESSIONS
"""

import os
import sys
from collections import deque
from typing import Callable, Deque

import jrun
from client.support import class_of, holdings, plain, wait_for

# Room for the allocator's luck. Keeping the frames would pass it within 5 of them.
SLACK_MIB = 4
FRAME = plain(0, 640, 480)
# As in a camera's loop, an answer lives until the next has come.
latest: Deque[jrun.Answer] = deque(maxlen=1)


def stays_flat(what: str, count: int, work: Callable[[], None], runner: int) -> None:
    processes = [os.getpid(), runner]
    for _ in range(3):
        work()
    descriptors = [holdings(pid)[1] for pid in processes]
    sizes = []
    for rounds in (count // 10, count - count // 10):
        for _ in range(rounds):
            work()
        wait_for(lambda: all(holdings(pid)[1] <= most for pid, most in zip(processes, descriptors)))
        sizes.append([holdings(pid)[0] for pid in processes])
    for name, early, late, held in zip(["Python", "the runner"], sizes[0], sizes[1], descriptors):
        print(
            f"{name}: {early:.1f} MiB after {count // 10} {what}, {late:.1f} after {count}; {held} files open"
        )
        assert late < early + SLACK_MIB


def call(session: jrun.Session) -> None:
    latest.append(session.predict(FRAME))
    assert latest[0].mask[0, 0] == 1


def visit() -> None:
    with jrun.Session("m", channels="rgb") as session:
        call(session)


with jrun.Session("m", channels="rgb") as first:
    assert class_of(first.predict(FRAME)) == 1
    stays_flat("calls", int(sys.argv[1]), lambda: call(first), first.describe()["pid"])
    stays_flat("sessions", int(sys.argv[2]), visit, first.describe()["pid"])
