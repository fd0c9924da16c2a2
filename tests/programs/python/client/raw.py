"""The protocol with no module in between."""

import array
import os
import socket
from typing import Optional

import jrun

PREDICT = b"version=1&call=predict&format=rgb&width=24&height=18&size=1296"


class Raw:
    """A client that sends whatever it is told to."""

    def __init__(self, session: jrun.Session) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(120)
        self.socket.connect(os.path.join(session.store, "run", session.model, "socket"))
        self.memory: Optional[int] = None

    def ask(self, *messages: bytes) -> bytes:
        for message in messages:
            self.socket.send(message)
        reply, extras, _, _ = self.socket.recvmsg(1 << 17, socket.CMSG_SPACE(4))
        for _, _, data in extras:
            if self.memory is not None:
                os.close(self.memory)
            self.memory = array.array("i", data)[0]
        return reply
