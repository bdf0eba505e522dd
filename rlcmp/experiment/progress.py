"""Show how far a sweep has come: a bar on a terminal or in a notebook, plain lines elsewhere."""

import sys
import threading
import time

from tqdm import tqdm

from rlcmp.errors import tell

_LINE_SECONDS = 10.0


class Progress:
    def __init__(self, total: int, done: int = 0, *, visible: bool = True) -> None:
        self._total, self._done, self._before = total, float(done), done
        self._started = self._printed = time.monotonic()
        self._label, self._lock = "", threading.Lock()
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._lines = visible and not interactive
        self._bar = tqdm(
            total=total,
            initial=done,
            unit=" steps",
            unit_scale=True,
            smoothing=0.05,
            dynamic_ncols=True,
            disable=not (visible and interactive),
            delay=1e-3,  # So that a command with nothing to train shows none.
        )
        self._visible = visible

    def aim_at(self, total: int) -> None:
        self._total = self._bar.total = max(total, round(self._done))

    def say(self, line: str) -> None:
        if self._visible:
            with tqdm.external_write_mode(sys.stderr):
                tell(line)

    def describe(self, label: str) -> None:
        self._label = label
        self._bar.set_description(label)

    def advance(self, steps: float) -> None:
        with self._lock:
            self._done = min(self._done + steps, self._total)
            self._bar.update(round(self._done) - self._bar.n)
            if time.monotonic() - self._printed >= _LINE_SECONDS:
                self._print_line()

    def close(self) -> None:
        self._bar.close()
        self._print_line()

    def _print_line(self) -> None:
        if not self._lines or self._done == self._before:
            return
        self._printed = time.monotonic()
        rate = (self._done - self._before) / (self._printed - self._started)
        left = tqdm.format_interval((self._total - self._done) / rate)
        tell(
            f"{self._label}: {self._done / self._total:.0%} of {tqdm.format_sizeof(self._total)} "
            f"steps, {tqdm.format_sizeof(rate)} steps/s, {left} left"
        )
