"""SIGTERM, Ctrl-C and hang-ups, taken only at moments when the run's state is whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int):
        self.number = number


class Interrupts:
    """While entered, a signal waits until the program is inside `allowed()`."""

    def __init__(self) -> None:
        self._pending, self._allowed = 0, False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """For slow work that can be dropped halfway."""
        try:
            self._allowed = True
            if self._pending:
                raise Interrupted(self._pending)
            yield
        except Exception:
            if self._pending:  # A library has turned the interruption into an error of its own.
                raise Interrupted(self._pending) from None
            raise
        finally:
            self._allowed = False

    def _handle(self, number: int, _: object) -> None:
        self._pending = number
        if self._allowed:
            self._allowed = False
            raise Interrupted(number)
