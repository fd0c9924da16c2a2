"""Shared memory that an answer may keep, so that its large arrays need not be copied."""

import ctypes
import mmap
import os
import threading
import weakref
from typing import Any, Optional

# Each memory that an answer keeps takes two descriptors, so a program's further answers get copies.
MOST_KEPT = 8
# Linux's value, which the mmap module lacks.
MAP_FIXED = 0x10
# Python 3.6 does not announce a fork, so there no answer keeps its memory.
CAN_KEEP = hasattr(os, "register_at_fork")

# For each memory that is kept, by its ID, the object that all the arrays in it refer to.
_keepers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
# Held over a fork.
_lock = threading.RLock()


class Memory:
    """The runner's memory behind `descriptor`, which it takes over."""

    def __init__(self, descriptor: int) -> None:
        weakref.finalize(self, os.close, descriptor).atexit = False
        self._descriptor = descriptor
        self.map = mmap.mmap(descriptor, 0)
        self._bytes = ctypes.c_ubyte * len(self.map)
        # Once it is private, what is written here no longer reaches the runner.
        self.is_private = False

    def is_kept(self) -> bool:
        return id(self) in _keepers

    def keep(self) -> Optional[memoryview]:
        """All its bytes, if they can be kept. They are for as long as anything refers to them."""
        with _lock:
            keeper = _keepers.get(id(self))
            if keeper is None:
                if not CAN_KEEP or self.is_private or len(_keepers) >= MOST_KEPT:
                    return None
                keeper = _keepers[id(self)] = self._bytes.from_buffer(self.map)
                vars(keeper)["memory"] = self
            return memoryview(keeper).cast("B")

    def make_private(self, address: int) -> None:
        """Maps it again at its `address`, so that each page is copied when it is first written to."""
        self.is_private = True
        place, size = ctypes.c_void_p(address), ctypes.c_size_t(len(self.map))
        rights, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | MAP_FIXED
        remap = ctypes.CDLL(None, use_errno=True).mmap
        remap.restype = ctypes.c_void_p
        if remap(place, size, rights, flags, self._descriptor, ctypes.c_long(0)) != address:
            raise OSError(ctypes.get_errno(), "an answer cannot be given to a child process")


def _before_fork() -> None:
    """Parent and child must each have their own answers, as with any other array."""
    _lock.acquire()
    for keeper in list(_keepers.values()):
        if not keeper.memory.is_private:
            keeper.memory.make_private(ctypes.addressof(keeper))


if CAN_KEEP:
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
