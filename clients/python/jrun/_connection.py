"""One connection to a model's runner: its socket and its shared memory. docs/protocol.md describes both."""

import json
import mmap
import os
import socket
import struct
import subprocess
import time
from typing import Any, Dict, List, Optional, Sequence, Tuple
from urllib.parse import urlencode

from . import _arrays, _errors
from ._errors import Error, Timeout

VERSION = 1
# The other arrays repeat what the JSON says, for C.
NEEDED = {"start", "json", "warning", "mask", "depth", "embedding", "overlay", "output", "run_counts", "runs"}
# The runner hears when these shares of a frame are there. It resizes or uploads them as the rest is written.
MARKS = (0.125, 0.55, 0.85)
# For the descriptor that a reply may bring.
ROOM = socket.CMSG_SPACE(4)


# The bytes, the type and the shape of the arrays of each name.
Reply = Dict[str, List[Tuple[bytearray, str, List[int]]]]


def read_json(reply: Reply) -> Dict[str, Any]:
    found: Dict[str, Any] = json.loads(reply["json"][0][0][:-1].decode())
    return found


class Unsent(Exception):
    """No runner took the request, so it can go to the next one."""


class Lost(Exception):
    """The runner ended before it replied."""


def left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-6)


def _late() -> Timeout:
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
        self._memory: Optional[mmap.mmap] = None
        self._buffer = bytearray(1 << 17)
        # A camera's frames all make the same request, so it is encoded once.
        self._request: Tuple[_arrays.Fields, bytes] = ({}, b"")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            # An address has room for about 100 bytes, so it goes through the open folder.
            folder = os.open(os.path.join(store, "run", model), os.O_RDONLY | os.O_DIRECTORY)
            try:
                self._socket.settimeout(left(deadline))
                self._socket.connect(f"/proc/self/fd/{folder}/socket")
            finally:
                os.close(folder)
        except PermissionError:
            self.close()
            hint = "run as the user who pushed the model"
            raise Error("unavailable", f"this user may not use `{model}`", hint) from None
        except OSError:
            self.close()
            raise Unsent() from None

    def close(self) -> None:
        self._socket.close()
        self._memory = None

    def greet(self, deadline: float) -> None:
        """Shows that the runner has taken the connection, and is not just leaving."""
        self.call({"call": "describe"}, [], deadline)

    def call(self, fields: _arrays.Fields, parts: Sequence[_arrays.Part], deadline: float) -> Reply:
        """Puts `parts` into the shared memory, sends `fields`, and copies the reply's arrays out."""
        if parts:
            self._send_with(fields, parts, deadline)
        else:
            self._send(self._encoded(fields), deadline)
        reply: Reply = {}
        while True:
            is_last, lines = self._receive()
            self._copy(lines, reply)
            if is_last:
                return reply
            self._socket.settimeout(left(deadline))

    def _copy(self, lines: List[str], reply: Reply) -> None:
        for line in lines:
            name, _, place = line.partition(" ")
            if name in NEEDED:
                code, *numbers = place.split(" ")
                offset, length, *shape = map(int, numbers)
                # The start of a map may have come ahead of it.
                data = reply.pop("start")[0][0] if "start" in reply else bytearray()
                data += memoryview(self._memory or b"")[offset + len(data) : offset + length]
                reply.setdefault(name, []).append((data, code, shape))

    def _send_with(self, fields: _arrays.Fields, parts: Sequence[_arrays.Part], deadline: float) -> None:
        size = sum(map(_arrays.length, parts))
        if self._memory is None or len(self._memory) < size:
            self._send(self._encoded({"call": "reserve", "size": size}), deadline)
            self._receive()
        assert self._memory is not None
        view = memoryview(parts[0])
        if "width" in fields and size and view.format == "B" and view.c_contiguous:
            pixels, ends = view.cast("B"), [int(mark * size) for mark in MARKS]
            request = self._encoded({**fields, "size": size, "written": ends[0]})
            messages = [request, *(b"wrote %d" % end for end in ends[1:]), b"rest"]
            for start, end, message in zip([0, *ends], [*ends, size], messages):
                self._memory[start:end] = pixels[start:end]
                self._send(message, deadline)
        else:
            _arrays.write(parts, self._memory)
            self._send(self._encoded(dict(fields, size=size)), deadline)

    def _encoded(self, fields: _arrays.Fields) -> bytes:
        if fields != self._request[0]:
            self._request = fields, urlencode(dict(fields, version=VERSION)).encode()
        return self._request[1]

    def _send(self, message: bytes, deadline: float) -> None:
        """Also sets the time limit for the reply."""
        try:
            self._socket.settimeout(left(deadline))
            self._socket.send(message, socket.MSG_NOSIGNAL)
        except socket.timeout:
            raise _late() from None
        except ConnectionError:
            raise Unsent() from None

    def _receive(self) -> Tuple[bool, List[str]]:
        """Whether a message ends the reply, and its lines."""
        try:
            length, extras, _, _ = self._socket.recvmsg_into([self._buffer], ROOM, socket.MSG_CMSG_CLOEXEC)
        except socket.timeout:
            raise _late() from None
        except ConnectionError:
            length, extras = 0, []
        for _, _, data in extras:
            (descriptor,) = struct.unpack("i", data)
            try:
                self._memory = mmap.mmap(descriptor, 0)
            finally:
                os.close(descriptor)
        if length == 0:
            raise Lost()
        status, _, rest = self._buffer[:length].decode(errors="replace").partition("\n")
        if status not in ("ok", "more"):
            raise _errors.parse(status.rpartition(" ")[2], rest)
        return status == "ok", rest.splitlines()
