"""One connection to a model's runner: its socket and its shared memories. docs/protocol.md describes both."""

import errno
import json
import os
import socket
import struct
import subprocess
import time
from typing import Any, Dict, List, Sequence, Tuple
from urllib.parse import urlencode

from . import _arrays, _errors
from ._errors import Error, Timeout
from ._memory import Memory, has_room

VERSION = 1
# The arrays of a reply that this module reads. The others repeat the JSON, for the C client.
NEEDED = {
    "json", "warning", "mask", "depth", "embedding", "overlay", "output", "run_counts", "runs",
    "stages", "stage_rows", "stage_replies", "frame",
}  # fmt: skip
# The arrays that may stay in the shared memory without being copied.
LARGE = {"mask", "depth", "overlay", "output", "frame"}
# An array of fewer bytes than this is always copied.
LEAST_KEPT = 1 << 18
# The number of a connection's shared memories. Answers may keep all but one, which the next call needs.
MEMORIES = 3
# The size of the ancillary data for the one file descriptor that a reply may bring.
ROOM = socket.CMSG_SPACE(4)


class Reply:
    """The arrays of one answer, and the replies of the stages within that answer."""

    def __init__(self) -> None:
        # The bytes, the type and the shape of the arrays of each name.
        self.arrays: Dict[str, List[Tuple[_arrays.Data, str, List[int]]]] = {}
        # Each stage's reply, by (row, stage name). The row is a detection's index, or -1 for the whole frame.
        self.stages: Dict[Tuple[int, str], Reply] = {}

    def json(self) -> Dict[str, Any]:
        found: Dict[str, Any] = json.loads(self.texts("json")[0])
        return found

    def texts(self, name: str) -> List[str]:
        """The array `name`, read as strings that each end in a NUL."""
        return str(self.arrays[name][0][0], "utf-8").split("\0")[:-1]

    def integers(self, name: str) -> Sequence[int]:
        """The array `name`, read as 64-bit integers."""
        return memoryview(self.arrays[name][0][0]).cast("q")


class Unsent(Exception):
    """No runner took the request, so it can go to the next one."""


class Lost(Exception):
    """The runner ended before it replied."""


def left(deadline: float) -> float:
    """The seconds until `deadline`. Never 0, which would make a socket non-blocking."""
    return max(deadline - time.monotonic(), 1e-6)


def _late() -> Timeout:
    """The error for a call that has passed its deadline."""
    hint = "if the model is only slow, raise `timeout`; the next call replaces a runner that hangs"
    return Timeout("unavailable", "the runner did not answer in time", hint)


def start_runner(store: str, model: str, deadline: float) -> None:
    """Runs `jrun listen`, which starts a runner for `model` unless one answers already, and waits for it."""
    command = [os.path.join(store, "bin", "jrun"), "listen", "--model=" + model]
    try:
        done = subprocess.run(
            command,
            env=dict(os.environ, JRUN_HOME=store),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            timeout=left(deadline),
        )
    except subprocess.TimeoutExpired:
        hint = "it goes on loading, so try again, or raise `start_timeout`"
        raise Timeout("unavailable", f"`{model}` did not load in time", hint) from None
    except OSError as cause:
        raise Error("unavailable", f"cannot start the runner: {cause}", "push the model again") from None
    # Status 2 means wrong usage, so this `jrun` has no `listen` command.
    if done.returncode == 2:
        raise Error("unsupported", "the board's runner is older than this module", "push the model again")
    if done.returncode != 0:
        text = done.stderr.decode(errors="replace").replace("error: ", "", 1)
        raise _errors.parse("unavailable", text or f"the runner ended with status {done.returncode}")


class Connection:
    """A socket to the runner of `model`. Opening it raises `Unsent` if no runner listens."""

    def __init__(self, store: str, model: str, deadline: float) -> None:
        self._memories: Dict[int, Memory] = {}
        self._chosen = 0
        self._buffer = bytearray(1 << 17)
        # A camera's frames all make the same request, so it is encoded once.
        self._request: Tuple[_arrays.Fields, bytes] = ({}, b"")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._socket.settimeout(left(deadline))
            try:
                self._connect(os.path.join(store, "run", model))
            except (FileNotFoundError, ConnectionRefusedError):
                # The runner of a read-only store listens in the user's runtime folder.
                found = os.stat(store)
                self._connect(f"/run/user/{os.getuid()}/jrun/{found.st_dev}-{found.st_ino}/{model}")
        except PermissionError:
            self.close()
            hint = "run as the user who pushed the model"
            raise Error("unavailable", f"this user may not use `{model}`", hint) from None
        except OSError:
            self.close()
            raise Unsent() from None

    def _connect(self, path: str) -> None:
        """Connects to the socket in the folder `path`."""
        # A socket's path is limited to about 100 bytes, so the address goes through `/proc/self/fd`.
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._socket.connect(f"/proc/self/fd/{folder}/socket")
        finally:
            os.close(folder)

    def close(self) -> None:
        self._socket.close()
        self._memories = {}

    def greet(self, deadline: float) -> None:
        """Makes a harmless call, to be sure that the runner accepted the connection and is not exiting."""
        self.call({"call": "describe"}, [], deadline)

    def call(self, fields: _arrays.Fields, parts: Sequence[_arrays.Part], deadline: float) -> Reply:
        """Puts `parts` into a shared memory, sends `fields`, and takes the reply's arrays."""
        kept = [number for number, memory in self._memories.items() if memory.is_kept()]
        self._chosen = min(set(range(MEMORIES)).difference(kept))
        may_keep = len(kept) < MEMORIES - 1 and has_room()
        size = sum(map(_arrays.length, parts))
        memory = self._memories.get(self._chosen)
        if memory is None or memory.is_private or len(memory.map) < size:
            self._send(self._encoded({"call": "reserve", "size": size}), deadline)
            self._receive()
        if parts:
            _arrays.write(parts, self._memories[self._chosen].map)
            fields = dict(fields, size=size)
        self._send(self._encoded(fields), deadline)
        return self._take(self._receive(), may_keep)

    def _take(self, text: str, may_keep: bool) -> Reply:
        """Takes the arrays that the reply `text` lists out of the shared memory, safe from the next call.

        They are copied, except that with `may_keep` a large array stays in place and keeps the memory.
        """
        memory = self._memories[self._chosen]
        reply = Reply()
        for line in text.split("\n")[1:]:
            name, _, place = line.partition(" ")
            if name in NEEDED:
                code, *numbers = place.split(" ")
                offset, length, *shape = map(int, numbers)
                kept = memory.keep() if may_keep and name in LARGE and length >= LEAST_KEPT else None
                view = (kept or memoryview(memory.map))[offset : offset + length]
                reply.arrays.setdefault(name, []).append((view if kept else bytearray(view), code, shape))
        if "stages" in reply.arrays:
            places = zip(reply.integers("stage_rows"), reply.texts("stages"))
            for stage, listing in zip(places, reply.texts("stage_replies")):
                reply.stages[stage] = self._take(listing, may_keep)
        return reply

    def _encoded(self, fields: _arrays.Fields) -> bytes:
        """The request with these `fields`, the protocol's version, and the index of the chosen memory."""
        if fields != self._request[0]:
            self._request = fields, urlencode(dict(fields, version=VERSION)).encode()
        return b"%s&memory=%d" % (self._request[1], self._chosen)

    def _send(self, message: bytes, deadline: float) -> None:
        """Sends `message`.

        The socket's timeout is set from `deadline`, and also limits the wait for the reply.
        """
        try:
            self._socket.settimeout(left(deadline))
            self._socket.send(message, socket.MSG_NOSIGNAL)
        except socket.timeout:
            raise _late() from None
        except ConnectionError:
            raise Unsent() from None

    def _receive(self) -> str:
        """Receives a reply, and maps the shared memory that it may bring.

        Returns its text, or raises its error.
        """
        try:
            length, extras, flags, _ = self._socket.recvmsg_into(
                [self._buffer], ROOM, socket.MSG_CMSG_CLOEXEC
            )
        except socket.timeout:
            raise _late() from None
        except ConnectionError:
            raise Lost() from None
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        for _, _, data in extras:
            self._memories[self._chosen] = Memory(*struct.unpack("i", data))
        if length == 0:
            raise Lost()
        text = self._buffer[:length].decode(errors="replace")
        status, _, rest = text.partition("\n")
        if status != "ok":
            raise _errors.parse(status.rpartition(" ")[2], rest)
        return text
