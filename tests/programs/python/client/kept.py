"""Large arrays stay in the shared memory, and must behave as any others. `m` calls red 1."""

import gc
import os
import pickle
import random
import resource
import sys
from typing import Any, Callable, List, Tuple
from unittest import mock

import jrun
from client.support import holdings, plain, refusal
from jrun._arrays import numpy
from jrun._connection import Connection

FRAMES = [plain(channel, 640, 480) for channel in range(3)]


def only(mask: Any) -> int:
    """The one class of all its pixels."""
    pixels = memoryview(mask).tobytes()
    assert pixels.count(pixels[0]) == len(pixels)
    return pixels[0]


def fill(mask: Any, value: int) -> None:
    memoryview(mask).cast("B")[:] = bytes([value]) * (640 * 480)


def mapped() -> int:
    with open("/proc/self/maps") as file:
        return file.read().count("memfd:jrun")


def any_part_of_an_answer_stays_valid(session: jrun.Session, dice: random.Random) -> None:
    held: List[Tuple[Any, bytes]] = []
    for _ in range(150):
        channel = dice.randrange(3)
        answer = session.predict(FRAMES[channel], overlay=dice.random() < 0.3)
        assert only(answer.mask) == 1 + channel
        parts = [answer.mask, answer.mask[100:200], memoryview(answer.mask), answer.overlay]
        part = dice.choice([part for part in parts if part is not None])
        held.append((part, bytes(part)))
        del answer, parts, part
        held = dice.sample(held, min(len(held), dice.randrange(5)))
        if dice.random() < 0.2:
            session.describe()
        assert all(bytes(part) == content for part, content in held)


def few_answers_keep_their_memory() -> None:
    (_, descriptors), mappings, masks = holdings(os.getpid()), mapped(), []
    for number in range(30):
        with jrun.Session("m", channels="rgb") as session:
            masks.append(session.predict(FRAMES[number % 3]).mask)
    assert [only(mask) for mask in masks] == [1, 2, 3] * 10
    assert mapped() - mappings == (8 if sys.version_info >= (3, 7) and numpy is not None else 0)
    masks.clear()
    assert (holdings(os.getpid())[1], mapped()) == (descriptors, mappings)


def fork(work: Callable[[], bool]) -> Callable[[], bool]:
    """Starts a child at once, which does `work` when the result is called."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.close(writer)
            os._exit(0 if os.read(reader, 1) and work() else 1)
        finally:
            os._exit(2)
    return lambda: os.write(writer, b"!") == 1 and os.waitpid(child, 0)[1] == 0


def parent_and_child_have_their_own_arrays(session: jrun.Session) -> None:
    masks = [session.predict(FRAMES[0]).mask]
    fill(masks[0], 7)

    def sees_and_changes(value: int) -> bool:
        found = only(masks[0])
        fill(masks[0], 9)
        return found == value

    first = fork(lambda: sees_and_changes(7))
    late = fork(lambda: sees_and_changes(7))
    fill(masks[0], 8)
    second = fork(lambda: sees_and_changes(8))
    assert first() and second() and only(masks.pop()) == 8
    session.describe()
    assert [only(session.predict(frame).mask) for frame in FRAMES] == [1, 2, 3] and late()


def a_daemon_can_close_every_file_and_drop_an_answer() -> None:
    with jrun.Session("m", channels="rgb") as session:
        masks = [session.predict(FRAMES[0]).mask]

    def keeps_its_new_files() -> bool:
        os.closerange(3, 100)
        files = [os.dup(2) for _ in range(3, 100)]
        return only(masks.pop()) == 1 and all(map(os.fstat, files))

    assert fork(keeps_its_new_files)()


def an_answer_that_is_saved_from_the_collector_stays_valid(session: jrun.Session) -> None:
    saved: List[Any] = []

    class Cycle:
        def __init__(self) -> None:
            self.itself, self.mask = self, session.predict(FRAMES[0]).mask

        def __del__(self) -> None:
            saved.append(self.mask)

    Cycle()
    gc.collect()
    assert only(session.predict(FRAMES[2]).mask) == 3 and only(saved.pop()) == 1


def nothing_is_kept_while_the_runner_writes(session: jrun.Session) -> None:
    """After another thread's fork it would be private, and in a program that locks its memory, stale."""
    receive, kept = Connection._receive, []

    def watched(connection: Connection) -> Any:
        kept.append(any(memory.is_kept() for memory in connection._memories.values()))
        return receive(connection)

    with mock.patch.object(Connection, "_receive", watched):
        session.predict(FRAMES[0], overlay=True)
    assert kept and not any(kept)


def a_lack_of_descriptors_gives_no_wrong_answer(session: jrun.Session) -> None:
    assert only(session.predict(FRAMES[0]).mask) == 1
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    with refusal("Too many open files", "ulimit"):
        session.predict(plain(1, 1280, 720))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert only(session.predict(plain(1, 1280, 720)).mask) == 2


os.environ["JRUN_IDLE"] = "2"
with jrun.Session("m", channels="rgb", timeout=120) as shared:
    few_answers_keep_their_memory()
    any_part_of_an_answer_stays_valid(shared, random.Random(1))
    parent_and_child_have_their_own_arrays(shared)
    a_daemon_can_close_every_file_and_drop_an_answer()
    an_answer_that_is_saved_from_the_collector_stays_valid(shared)
    nothing_is_kept_while_the_runner_writes(shared)
    a_lack_of_descriptors_gives_no_wrong_answer(shared)
    if numpy is not None:
        assert only(pickle.loads(pickle.dumps(shared.predict(FRAMES[2]))).mask) == 3
