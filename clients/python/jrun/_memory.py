"""Shared memory that an answer may keep, so that its large arrays need not be copied."""

import ctypes
import mmap
import os
import threading
import weakref
from typing import Any, Callable, List, Optional

from ._arrays import numpy

# How many memories answers may keep at once. Each takes a file descriptor, so further answers get copies.
MOST_KEPT = 8
# Keeping memory needs a hook before `fork`, which Python 3.6 lacks.
# It also needs NumPy: a memoryview that a `__del__` saves from the garbage collector can outlive the weak
# references to its memory, and a NumPy array cannot.
CAN_KEEP = hasattr(os, "register_at_fork") and numpy is not None
# Linux's value, which the mmap module lacks.
MAP_FIXED = 0x10

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]

# Weak references to the keepers. A keeper is the object that all arrays in one kept memory refer to.
# So a memory is in use for as long as its keeper lives.
# The references have no callbacks, since Python would swallow a Ctrl-C that came during one.
_keepers: List[Callable[[], Any]] = []
# Guards `_keepers`. It is held during a fork, so that no memory is newly kept meanwhile.
_lock = threading.RLock()


def has_room() -> bool:
    """Whether one more answer can keep its memory."""
    return CAN_KEEP and sum(keeper() is not None for keeper in _keepers) < MOST_KEPT


class Memory:
    """A mapping of the runner's shared memory file `descriptor`. This object closes the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._close = weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False
        # Map anonymous memory, and then the file over it.
        # Given the file, `mmap` would duplicate its descriptor.
        self.map = mmap.mmap(-1, os.fstat(descriptor).st_size, mmap.MAP_PRIVATE)
        self._bytes = ctypes.c_ubyte * len(self.map)
        self._keeper: Callable[[], Any] = lambda: None
        self.is_private = False
        self._map_file(mmap.MAP_SHARED)

    def _map_file(self, sharing: int) -> None:
        """Maps the file over `self.map`, at the same address. `sharing` is MAP_SHARED or MAP_PRIVATE."""
        address = ctypes.addressof(self._bytes.from_buffer(self.map))
        rights = mmap.PROT_READ | mmap.PROT_WRITE
        if _mmap(address, len(self.map), rights, sharing | MAP_FIXED, self._descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def is_kept(self) -> bool:
        """Whether an answer's array still refers to this memory."""
        return self._keeper() is not None

    def keep(self) -> Optional[memoryview]:
        """A view of the whole memory, which no call reuses while anything refers to the view.

        Returns None if too many memories are kept already.
        The runner must have finished writing its reply.
        """
        with _lock:
            keeper = self._keeper()
            if keeper is None:
                if not has_room():
                    return None
                keeper = self._bytes.from_buffer(self.map)
                vars(keeper)["memory"] = self
                self._keeper = weakref.ref(keeper)
                _keepers[:] = [*(other for other in _keepers if other() is not None), self._keeper]
            return memoryview(keeper).cast("B")

    def make_private(self) -> None:
        """Makes the mapping copy-on-write. The runner no longer sees writes, so no call can use it again."""
        if not self.is_private:
            self.is_private = True
            self._map_file(mmap.MAP_PRIVATE)
            self._close()


def _before_fork() -> None:
    """Makes each kept memory private, so that parent and child do not share their writes to an answer."""
    _lock.acquire()
    for keeper in [reference() for reference in _keepers]:
        if keeper is not None:
            keeper.memory.make_private()


if CAN_KEEP:
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
