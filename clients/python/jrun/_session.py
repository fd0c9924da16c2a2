"""A program's way to one deployed model."""

import os
import threading
import time
import warnings
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple, Union

from . import _arrays, _frames
from ._answer import Answer, take_array
from ._connection import Connection, Lost, Reply, Unsent, left, start_runner
from ._errors import Error, Timeout

# A runner may leave just as a client comes, for a new release or for lack of work.
ATTEMPTS = 4
# A camera may be away for any time, so the wait for a stream's frame is this many seconds.
FOREVER = 1e9

Classes = Union[int, str, Iterable[object], None]


def _find_store() -> str:
    """`JRUN_HOME`, or else the store that this module lies in, or else the user's own."""
    around = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    is_store = all(os.path.exists(os.path.join(around, name)) for name in ("format", "blobs"))
    return os.environ.get("JRUN_HOME") or (around if is_store else os.path.expanduser("~/.local/share/jrun"))


def _find_model(store: str, model: Optional[str]) -> str:
    try:
        names = sorted(os.listdir(os.path.join(store, "models")))
    except OSError:
        names = []
    if model is None and len(names) == 1:
        return names[0]
    if model in names:
        return model
    if not names:
        hint = "deploy one with `jdeploy push`, or set `JRUN_HOME` to the store's folder"
        raise Error("input", f"no model is deployed in `{store}`", hint)
    message = "several models are deployed" if model is None else f"no model `{model}` is deployed"
    raise Error("input", message, "name one of: " + ", ".join(names))


def _listed(classes: Any) -> str:
    """One class or several, as `--classes` takes them."""
    if isinstance(classes, str) or not hasattr(classes, "__iter__"):
        return str(classes)
    return ",".join(map(str, classes))


def _options(
    overlay: bool,
    top: Optional[int],
    threshold: Optional[float],
    iou: Optional[float],
    max_detections: Optional[int],
    classes: Classes,
    track: bool,
) -> _arrays.Fields:
    """The fields of a request that say which answer is wanted."""
    names = None if classes is None else _listed(classes)
    given = {
        "top": top,
        "threshold": threshold,
        "iou": iou,
        "max-detections": max_detections,
        "classes": names,
    }
    texts = {name: str(value) for name, value in given.items() if value is not None}
    return {"overlay": 1 if overlay else 0, "track": 1 if track else 0, **texts}


def _warned(answer: Answer) -> Answer:
    """Issues the answer's warning, if it has one, and returns the answer."""
    if answer.warning:
        warnings.warn(answer.warning, stacklevel=4)
    return answer


class _State:
    """What belongs to one process. A child after `fork` must share neither the socket nor the lock."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.Lock()
        self.connection: Optional[Connection] = None
        self.timed_out = False

    def disconnect(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


class Session:
    """The deployed model of this name, or the only one.

    The model is loaded once for all programs on the board, in a runner that starts when it is needed.
    `channels` is the order of the colours in its arrays: "bgr" for OpenCV's frames, or "rgb".
    `timeout` limits each call, in seconds. Starting the runner adds up to `start_timeout`; with 0, none is
    started. Threads may share a session, and take turns. After `fork` it connects anew by itself.
    """

    def __init__(
        self,
        model: Optional[str] = None,
        *,
        channels: Optional[str] = None,
        timeout: float = 30,
        start_timeout: Optional[float] = None,
        store: Optional[str] = None,
    ) -> None:
        self._state, self._closed = _State(), False
        self.channels = _frames.check_order(channels)
        self.store = os.path.abspath(store or _find_store())
        self.model = _find_model(self.store, model)
        self.timeout = timeout
        usual = float(os.environ.get("JRUN_START_TIMEOUT") or 300)
        self.start_timeout = usual if start_timeout is None else start_timeout
        self.describe()

    def describe(self) -> Dict[str, Any]:
        """The `release` that answers now, with its `task`, `labels`, `colors`, `inputs` and `outputs`.

        A pipeline also has `stages`, which gives those keys and `from` for each stage's name.
        """
        return self._call({"call": "describe"}, []).json()

    def predict(
        self,
        frame: Any,
        channels: Optional[str] = None,
        *,
        right: Any = None,
        size: Optional[Tuple[int, int]] = None,
        stride: Optional[int] = None,
        overlay: bool = False,
        top: Optional[int] = None,
        threshold: Optional[float] = None,
        iou: Optional[float] = None,
        max_detections: Optional[int] = None,
        classes: Classes = None,
        track: bool = False,
    ) -> Answer:
        """The answer for `frame`: an array of height x width x channels, or a picture's path or bytes.

        A colour array needs its order in `channels`, here or on the session: "bgr" for OpenCV's frames, or
        "rgb". Flat pixels need their `size`, as (width, height), and their `stride` in bytes if rows are
        padded. With `overlay`, the answer has the frame with its drawing.
        For a stereo model, `frame` is the left picture and `right` the other, or else has both side by side.
        The rest are the flags of `jrun classify` and `jrun detect`.
        """
        layout, pixels = _frames.picture(frame, channels, self.channels, size, stride)
        options = _options(overlay, top, threshold, iou, max_detections, classes, track)
        fields = {**layout, "call": "predict", **options}
        if right is None:
            return self._answer(fields, [pixels])
        right_layout, right_pixels = _frames.picture(right, channels, self.channels, size, stride)
        _frames.check_pair((layout, pixels), (right_layout, right_pixels))
        return self._answer(dict(fields, pair=1), [pixels, right_pixels])

    def stream(
        self,
        source: Any = 0,
        channels: Optional[str] = None,
        *,
        overlay: bool = False,
        top: Optional[int] = None,
        threshold: Optional[float] = None,
        iou: Optional[float] = None,
        max_detections: Optional[int] = None,
        classes: Classes = None,
        track: bool = False,
    ) -> Iterator[Tuple[Any, Answer]]:
        """Each frame of `source` with its answer. A frame is height x width x 3, in `channels` or else RGB.

        `source` is a video's path, "/dev/videoN", "csi://N", "rtsp://..." or "gst:PIPELINE"; or the number of
        one of the running service's sources. A file gives every frame. A camera gives its latest, and is
        waited for while it is away. The other arguments are those of `predict`.
        """
        text = os.fsdecode(source) if hasattr(source, "__fspath__") else str(source)
        # The runner has another working folder.
        if not isinstance(source, int) and ("://" not in text and not text.startswith("gst:")):
            text = os.path.abspath(text)
        order = _frames.check_order(channels) or self.channels or "rgb"
        options = _options(overlay, top, threshold, iou, max_detections, classes, track)
        return self._stream({"call": "next", "source": text, "format": order, **options})

    def _stream(self, fields: _arrays.Fields) -> Iterator[Tuple[Any, Answer]]:
        # With a connection of its own, a stream that waits holds up no other call, and ends with its loop.
        with Session(
            self.model, timeout=self.timeout, start_timeout=self.start_timeout, store=self.store
        ) as own:
            own.timeout = FOREVER
            while not self._closed:
                reply = own._call(fields, [])
                frame = take_array(reply, "frame")
                if frame is None:
                    return
                answer = _warned(Answer(reply))
                # A new release's runner goes on from here.
                fields = {**fields, "from": answer.json["frame"] + 1}
                yield frame, answer
        raise Error("usage", "the session is closed", "open another")

    def reset(self) -> None:
        """Forgets the session's tracks, votes and recurrent state, as after a cut to another scene."""
        self._call({"call": "reset"}, [])

    def infer(self, tensors: Sequence[Any]) -> List[Any]:
        """The network's outputs for a list with an array for each of its inputs, with no preprocessing."""
        if not isinstance(tensors, (list, tuple)) or not tensors:
            raise Error(
                "input", "`infer` takes a list with an array for each input", "write `infer([tensor])`"
            )
        parts = [part for tensor in tensors for part in _arrays.tensor(tensor)]
        return self._answer({"call": "infer"}, parts).outputs or []

    def close(self) -> None:
        """Lets go of the model, as soon as another thread's call has ended. The answers stay valid."""
        self._closed = True
        state = self._own_state()
        if state.lock.acquire(blocking=False):
            state.disconnect()
            state.lock.release()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, fields: _arrays.Fields, parts: Sequence[_arrays.Part]) -> Answer:
        return _warned(Answer(self._call(fields, parts)))

    def _own_state(self) -> _State:
        state = self._state
        if state.pid != os.getpid():
            state.disconnect()
            state = self._state = _State()
        return state

    def _call(self, fields: _arrays.Fields, parts: Sequence[_arrays.Part]) -> Reply:
        state, deadline = self._own_state(), time.monotonic() + self.timeout
        taken: List[bool] = []
        try:
            # This is one step for Python, so no Ctrl-C can come between taking the lock and knowing it.
            taken.extend(map(state.lock.acquire, [True], [left(deadline)]))
            if not taken[0]:
                raise Timeout(
                    "unavailable", "other threads kept the session busy", "give each thread a session"
                )
            return self._in_turn(state, fields, parts, deadline)
        finally:
            if taken == [True]:
                state.lock.release()
            if self._closed:
                self.close()

    def _in_turn(
        self, state: _State, fields: _arrays.Fields, parts: Sequence[_arrays.Part], deadline: float
    ) -> Reply:
        if self._closed:
            raise Error("usage", "the session is closed", "open another")
        try:
            return self._attempts(state, fields, parts, deadline)
        except BaseException as cause:
            if fields["call"] == "reset" and isinstance(cause, Error) and cause.kind == "input":
                # A runner of version 0.2 lacks the call, and forgets a connection's tracks when it ends.
                state.disconnect()
                return Reply()
            # A reply may still be on its way, and must not be taken for the next call's.
            state.timed_out = isinstance(cause, Timeout)
            if state.timed_out or not isinstance(cause, Error):
                state.disconnect()
            raise

    def _attempts(
        self, state: _State, fields: _arrays.Fields, parts: Sequence[_arrays.Part], deadline: float
    ) -> Reply:
        must_start, state.timed_out = state.timed_out, False
        for _ in range(ATTEMPTS):
            if must_start and self.start_timeout > 0:
                start_runner(self.store, self.model, time.monotonic() + self.start_timeout)
                deadline = time.monotonic() + self.timeout
            must_start = state.connection is None
            try:
                if state.connection is None:
                    state.connection = Connection(self.store, self.model, deadline)
                    state.connection.greet(deadline)
                    must_start = False
                return state.connection.call(fields, parts, deadline)
            except (Unsent, Lost) as cause:
                state.disconnect()
                if isinstance(cause, Lost) and not must_start and fields["call"] != "next":
                    log = os.path.join(self.store, "run", self.model, "log")
                    hint = f"the next call starts it again; see `{log}`"
                    raise Error("failed", "the runner ended during the call", hint) from None
            except OSError as cause:
                state.disconnect()
                hint = "free some memory or close some files, or raise `ulimit -n`"
                raise Error("out_of_memory", f"cannot share memory with the runner: {cause}", hint) from None
        hint = "start one outside any container, as with `jdeploy service start`"
        raise Error("unavailable", f"no runner answers for `{self.model}`", hint)
