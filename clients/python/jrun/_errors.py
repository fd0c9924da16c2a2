"""The exceptions of this module."""

from typing import Any, Optional, Tuple


class Error(Exception):
    """What failed, what to try, and a `kind` such as "input" or "unavailable" to act on."""

    def __init__(self, kind: str, message: str, hint: Optional[str] = None) -> None:
        super().__init__(message if hint is None else f"{message}\nhint: {hint}")
        self.kind, self.message, self.hint = kind, message, hint

    def __reduce__(self) -> Tuple[Any, ...]:
        return type(self), (self.kind, self.message, self.hint)


class Timeout(Error):
    """The runner did not answer in time."""


def parse(kind: str, text: str) -> Error:
    """An `Error` of this `kind` from the runner's `text`: a message, and perhaps a line with a hint."""
    message, _, hint = text.strip().partition("\nhint: ")
    return Error(kind, message, hint or None)
