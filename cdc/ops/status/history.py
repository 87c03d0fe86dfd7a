"""The lags of the last minutes, so that the page's charts are full when it opens. It asks no server."""

import time
from collections import deque

from cdc.freshness.board import Board

_SAMPLE_SECONDS = 5
_SAMPLES = 60


def lags_on(board: Board) -> dict[str, float]:
    """How far each view and local consumer is behind a capture in this process. Level ones are left out."""
    now, feeds = time.time(), board.views.copy() if board.is_live else {}
    return {
        name: round(max(now - progress.behind_since, 0), 3)
        for name, progress in feeds.items()
        if progress.behind_since
    }


class History:
    def __init__(self, board: Board) -> None:
        self.samples = deque[tuple[float, dict[str, float]]](maxlen=_SAMPLES)
        self._board, self._due = board, 0.0

    def sample(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SAMPLE_SECONDS
            self.samples.append((time.time(), lags_on(self._board)))
