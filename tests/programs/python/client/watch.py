"""Asks `m` until the file `stop` exists, and prints a line whenever something changes.

usage: watch.py CHANNEL
Release N of `m` must call red N. A line is that number and the runner's process ID, or an error.
"""

import os
import sys

import jrun
from client.support import class_of, plain

channel, last = int(sys.argv[1]), ""
with jrun.Session("m", channels="rgb", timeout=120) as session:
    while not os.path.exists("stop"):
        try:
            answer, runner = session.predict(plain(channel)), session.describe()
            assert class_of(answer) == answer.release + channel, answer
            line = f"{answer.release} {runner['pid']}" if runner["release"] == answer.release else last
        except jrun.Error as error:
            line = f"error: {error.message}"
        if line != last:
            print(line, flush=True)
        last = line
