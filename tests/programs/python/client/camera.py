"""An RTSP camera on loopback, which shows red in VP8 to those who know its password. It prints its port.

usage: camera.py PASSWORD_FILE

The password may come as the login of `admin`, or as `password=...` in the address.
The camera ends with its stdin.
"""

import base64
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

PASSWORD = Path(sys.argv[1]).read_text()
PROOFS = [base64.b64encode(f"admin:{PASSWORD}".encode()).decode(), f"password={PASSWORD}"]
SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\n"
    "m=video 0 RTP/AVP 96\r\na=rtpmap:96 VP8/90000\r\na=control:0\r\n"
)
PIPELINE = (
    "gst-launch-1.0 -q videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=48,framerate=10/1 "
    "! vp8enc deadline=1 keyframe-max-dist=5 ! rtpvp8pay pt=96 ! rtpstreampay ! fdsink"
)
REPLIES = {
    "OPTIONS": "Public: DESCRIBE, SETUP, PLAY, TEARDOWN\r\n\r\n",
    "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(SDP)}\r\n\r\n{SDP}",
    "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    "PLAY": "Session: 1\r\n\r\n",
}


def play(link: socket.socket) -> None:
    with subprocess.Popen(PIPELINE.split(), stdout=subprocess.PIPE) as encoder:
        assert encoder.stdout is not None
        try:
            while True:
                length = encoder.stdout.read(2)
                link.sendall(b"$\0" + length + encoder.stdout.read(int.from_bytes(length, "big")))
        except OSError:
            encoder.kill()


def serve(link: socket.socket) -> None:
    is_known = False
    with link, link.makefile(newline="\r\n", errors="replace") as lines:
        request = ""
        for line in lines:
            request += line
            if line != "\r\n":
                continue
            method = request.split()[0]
            is_known = is_known or any(proof in request for proof in PROOFS)
            status, rest = "200 OK", REPLIES.get(method, "\r\n")
            if not is_known:
                status, rest = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n\r\n'
            sequence = re.findall(r"CSeq: *(\d+)", request)[0]
            link.sendall(f"RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{rest}".encode())
            if is_known and method == "PLAY":
                return play(link)
            request = ""


def accept(server: socket.socket) -> None:
    while True:
        threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()


listener = socket.socket()
listener.bind(("127.0.0.1", 0))
listener.listen()
print(listener.getsockname()[1], flush=True)
threading.Thread(target=accept, args=[listener], daemon=True).start()
sys.stdin.read()
