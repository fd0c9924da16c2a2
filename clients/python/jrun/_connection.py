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
# The other arrays repeat what the JSON says, for C.
NEEDED = {
    "json", "warning", "mask", "depth", "embedding", "overlay", "output", "run_counts", "runs",
    "stages", "stage_rows", "stage_replies", "frame",
}  # fmt: skip
# From so many bytes on, these stay where they are if they can.
LARGE, LEAST_KEPT = {"mask", "depth", "overlay", "output", "frame"}, 1 << 18
# A connection has so many memories. One is always left for the next call.
MEMORIES = 3
# For the descriptor that a reply may bring.
ROOM = socket.CMSG_SPACE(4)


class Reply:
    """The arrays of one answer, and the replies of the stages within that answer."""

    def __init__(self) -> None:
        # The bytes, the type and the shape of the arrays of each name.
        self.arrays: Dict[str, List[Tuple[_arrays.Data, str, List[int]]]] = {}
        # By the number of the detection that a stage ran on, or -1 for the whole frame, and the stage's name.
        self.stages: Dict[Tuple[int, str], Reply] = {}

    def json(self) -> Dict[str, Any]:
        found: Dict[str, Any] = json.loads(self.texts("json")[0])
        return found

    def texts(self, name: str) -> List[str]:
        return str(self.arrays[name][0][0], "utf-8").split("\0")[:-1]

    def integers(self, name: str) -> Sequence[int]:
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
    """Returns once a runner answers for `model`. One that is there already stays."""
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
    if done.returncode == 2:
        raise Error("unsupported", "the board's runner is older than this module", "push the model again")
    if done.returncode != 0:
        text = done.stderr.decode(errors="replace").replace("error: ", "", 1)
        raise _errors.parse("unavailable", text or f"the runner ended with status {done.returncode}")


class Connection:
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
        # An address has room for about 100 bytes, so it goes through the open folder.
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._socket.connect(f"/proc/self/fd/{folder}/socket")
        finally:
            os.close(folder)

    def close(self) -> None:
        self._socket.close()
        self._memories = {}

    def greet(self, deadline: float) -> None:
        """Shows that the runner has taken the connection, and is not just leaving."""
        self.call({"call": "describe"}, [], deadline)

    def call(self, fields: _arrays.Fields, parts: Sequence[_arrays.Part], deadline: float) -> Reply:
        """Puts `parts` into a shared memory, sends `fields`, and takes the reply's arrays."""
        kept = [number for number, memory in self._memories.items() if memory.is_kept()]
        self._chosen = min(set(range(MEMORIES)).difference(kept))
        may_keep = len(kept) < MEMORIES - 1 and has_room()
        size, memory = sum(map(_arrays.length, parts)), self._memories.get(self._chosen)
        if memory is None or memory.is_private or len(memory.map) < size:
            self._send(self._encoded({"call": "reserve", "size": size}), deadline)
            self._receive()
        if parts:
            _arrays.write(parts, self._memories[self._chosen].map)
            fields = dict(fields, size=size)
        self._send(self._encoded(fields), deadline)
        return self._take(self._receive(), may_keep)

    def _take(self, text: str, may_keep: bool) -> Reply:
        """The arrays that the reply `text` lists. The next call leaves them as they are."""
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
        if fields != self._request[0]:
            self._request = fields, urlencode(dict(fields, version=VERSION)).encode()
        return b"%s&memory=%d" % (self._request[1], self._chosen)

    def _send(self, message: bytes, deadline: float) -> None:
        """Also sets the time limit for the reply."""
        try:
            self._socket.settimeout(left(deadline))
            self._socket.send(message, socket.MSG_NOSIGNAL)
        except socket.timeout:
            raise _late() from None
        except ConnectionError:
            raise Unsent() from None

    def _receive(self) -> str:
        """The text of a reply that tells of success."""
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
