"""Shared memory that an answer may keep, so that its large arrays need not be copied."""

import ctypes
import mmap
import os
import threading
import weakref
from typing import Any, Callable, List, Optional

from ._arrays import numpy

# Each memory that an answer keeps takes a descriptor, so a program's further answers get copies.
MOST_KEPT = 8
# Python 3.6 does not announce a fork. And a memoryview, unlike NumPy's array, can outlive the weak
# references to its memory, if a `__del__` saves it from the garbage collector.
CAN_KEEP = hasattr(os, "register_at_fork") and numpy is not None
# Linux's value, which the mmap module lacks.
MAP_FIXED = 0x10

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]

# A keeper is what all the arrays in one memory refer to. These weak references have no callbacks, in which
# Python would swallow a Ctrl-C.
_keepers: List[Callable[[], Any]] = []
# Held over a fork.
_lock = threading.RLock()


def has_room() -> bool:
    """Whether one more answer can keep its memory."""
    return CAN_KEEP and sum(keeper() is not None for keeper in _keepers) < MOST_KEPT


class Memory:
    """The runner's memory behind `descriptor`, which it takes over."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._close = descriptor, weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False
        # Given the file, this object would hold a descriptor of its own for as long as it lives.
        self.map = mmap.mmap(-1, os.fstat(descriptor).st_size, mmap.MAP_PRIVATE)
        self._bytes = ctypes.c_ubyte * len(self.map)
        self._keeper: Callable[[], Any] = lambda: None
        self.is_private = False
        self._map_file(mmap.MAP_SHARED)

    def _map_file(self, sharing: int) -> None:
        """Puts the file in the place of what is mapped."""
        address = ctypes.addressof(self._bytes.from_buffer(self.map))
        rights = mmap.PROT_READ | mmap.PROT_WRITE
        if _mmap(address, len(self.map), rights, sharing | MAP_FIXED, self._descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def is_kept(self) -> bool:
        return self._keeper() is not None

    def keep(self) -> Optional[memoryview]:
        """All its bytes, kept for as long as anything refers to them. The reply must be complete."""
        with _lock:
            keeper = self._keeper()
            if keeper is None:
                if not has_room():
                    return None
                keeper = self._bytes.from_buffer(self.map)
                vars(keeper)["memory"], self._keeper = self, weakref.ref(keeper)
                _keepers[:] = [*(other for other in _keepers if other() is not None), self._keeper]
            return memoryview(keeper).cast("B")

    def make_private(self) -> None:
        """From now on a page is copied when it is first written to, so no call can use this memory again."""
        if not self.is_private:
            self.is_private = True
            self._map_file(mmap.MAP_PRIVATE)
            self._close()


def _before_fork() -> None:
    """Parent and child must each have their own answers, as with any other array."""
    _lock.acquire()
    for keeper in [reference() for reference in _keepers]:
        if keeper is not None:
            keeper.memory.make_private()


if CAN_KEEP:
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
