"""Runs the models that `jdeploy push` put on this board.

    import jrun
    with jrun.Session("road", channels="bgr") as session:
        answer = session.predict(frame)

It needs Python 3.6 or later and nothing else. Arrays are NumPy's where NumPy is installed.
"""

from ._answer import Answer, Detection, Ranked, Share, StageAnswer
from ._errors import Error, Timeout
from ._session import Session

__all__ = ["Answer", "Detection", "Error", "Ranked", "Session", "Share", "StageAnswer", "Timeout"]
