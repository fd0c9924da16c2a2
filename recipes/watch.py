"""Prints a line whenever the number of people in view changes. Usage: watch.py CAMERA_OR_VIDEO"""

import sys

import jrun

last_count = None
with jrun.Session("yolox", channels="bgr") as session:
    # `_frame` holds the pixels, in the order that OpenCV expects.
    for _frame, answer in session.stream(sys.argv[1], classes="person", threshold=0.5):
        count = len(answer.detections or [])
        if count != last_count:
            print("people in view: {}".format(count), flush=True)
            last_count = count
