"""What the programs share. The model `m` calls red class N, and green and blue the next two."""

import os
import time
from contextlib import contextmanager
from typing import Any, Callable, Iterator, Tuple, Type

import jrun


def plain(channel: int, width: int = 24, height: int = 18) -> memoryview:
    """A frame of one primary colour."""
    pixel = bytes(250 if own == channel else 10 for own in range(3))
    return memoryview(pixel * width * height).cast("B", [height, width, 3])


def class_of(answer: jrun.Answer) -> int:
    assert answer.classes is not None and len(answer.classes) == 1, answer
    assert set(bytes(answer.mask)) == {answer.classes[0].id}
    return answer.classes[0].id


@contextmanager
def refusal(*phrases: str, kind: Type[jrun.Error] = jrun.Error) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert all(phrase in str(error) for phrase in phrases), str(error)
    else:
        raise AssertionError(f"no error with {phrases}")


def wait_for(condition: Callable[[], Any]) -> None:
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def holdings(pid: int) -> Tuple[float, int]:
    """A process's resident MiB and its number of descriptors."""
    with open(f"/proc/{pid}/statm") as file:
        pages = int(file.read().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(os.listdir(f"/proc/{pid}/fd"))
