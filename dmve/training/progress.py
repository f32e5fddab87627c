"""What a run prints as it goes: a bar on a terminal, and plain lines elsewhere."""

import collections
import contextlib
import logging
import sys
import time

from tqdm import tqdm

from dmve.text import readable

log = logging.getLogger(__name__)

SECONDS_PER_LINE = 30


class Console(logging.Handler):
    """Prints the package's messages above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A closed terminal or pipe is no reason to stop.
            tqdm.write(
                record.getMessage(), sys.stderr if record.levelno > logging.INFO else sys.stdout
            )

    @classmethod
    def attach(cls) -> None:
        package = logging.getLogger("dmve")
        if not package.handlers:
            package.addHandler(cls())
            package.setLevel(logging.INFO)
            package.propagate = False


class Progress:
    """Steps and updates alternate in blocks, so the time left comes from the rate of each."""

    def __init__(self, steps: int, updates: int):
        self._goal = {"steps": steps, "updates": updates}
        self._last: dict[str, int] = {}
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._counts: dict[str, int] = collections.defaultdict(int)
        self._blocks, self._kind = 0, "steps"
        self._ticked = self._shown = time.monotonic()
        self.returns: dict[str, float] = {}
        self._bar = tqdm(total=steps, disable=None, bar_format="{percentage:3.0f}%|{bar}| {desc}")

    def tick(self, steps: int, updates: int) -> None:
        now, done = time.monotonic(), {"steps": steps, "updates": updates}
        last, self._last = self._last or done, done
        kind = "updates" if updates > last["updates"] else "steps"
        self._blocks += (self._kind, kind) == ("steps", "updates")
        self._kind = kind
        if self._blocks > 1:  # The prefill, compilation and the first test say nothing of the rest.
            self._seconds[kind] += now - self._ticked
            self._counts[kind] += done[kind] - last[kind]
        self._ticked = now
        if now - self._shown > (SECONDS_PER_LINE if self._bar.disable else 0.2):
            self._shown = now
            self._show()

    def close(self) -> None:
        if self._last and not self._bar.disable:
            self._show()
        self._bar.close()

    def _show(self) -> None:
        steps, updates = self._last["steps"], self._last["updates"]
        parts = [f"step {steps:,}", f"update {updates:,}"]
        parts += [f"{name} {readable(value)}" for name, value in self.returns.items()]
        if self._blocks > 2:
            left = sum(
                self._seconds[kind] / count * max(self._goal[kind] - self._last[kind], 0)
                for kind, count in self._counts.items()
                if count > 0
            )
            parts.append(f"{tqdm.format_interval(left)} left")
        if self._bar.disable:
            log.info(", ".join(parts))
        else:
            self._bar.n = min(steps, self._goal["steps"])
            self._bar.set_description_str(", ".join(parts))
