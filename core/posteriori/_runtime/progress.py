"""The progress bar."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

lazy from tqdm import tqdm

from posteriori._results.stop import Stop

LONG_RUN_SECONDS = 2.0
REFRESH_SECONDS = 0.2


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """One line on stderr, from `delay` seconds on: stage, evaluations and the error so far."""

    def __init__(self, stop: Stop, finished: Callable[[], int], label: str, delay: float) -> None:
        self._stop, self._finished, self._label = stop, finished, label
        self._began = time.monotonic()
        self._due = self._began + delay
        self._bar: Any = None

    def report(self) -> None:
        """Redraw the line, if that is due."""
        if (now := time.monotonic()) >= self._due:
            self._due = now + REFRESH_SECONDS
            self._draw()

    def close(self) -> None:
        """Leave the final state on the line, if it was ever drawn."""
        if self._bar is not None:
            self._draw()
            self._bar.close()

    def _draw(self) -> None:
        if self._bar is None:
            # The text bar serves notebooks too, where tqdm's widget would need ipywidgets.
            self._bar = tqdm(bar_format="{desc}", dynamic_ncols=True)
        status, tol = self._stop.status, self._stop.tol
        text = f"{status.route[-1] if status.route else self._label}: "
        text += f"{self._finished():,} evaluations"
        if status.latest is not None and math.isfinite(
            error := status.latest._solution.shortfall(tol)[0]
        ):
            text += f", error {error * tol:.2g} (tol {tol:g})"
        elapsed = self._bar.format_interval(time.monotonic() - self._began)
        self._bar.set_description_str(f"{text} [{elapsed}]")
