"""Keys are worked on a page at a time. Large pages save requests, and small ones memory."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

PAGE_SIZE = 1000
_FIRST_KEYS, _FEWEST_KEYS, _MOST_KEYS = 100, 10, 5000
# As MySQL sends them. On their way to a target they take about ten times that, which a daemon would keep.
_DAEMON_PAGE_BYTES, COMMAND_PAGE_BYTES = 128 << 10, 1 << 20
_QUICK_SECONDS = 0.5


class PageSize:
    """How many keys of one view to read at once. It follows what the last reads gave."""

    def __init__(self) -> None:
        self.keys = _FIRST_KEYS
        self.most_bytes = _DAEMON_PAGE_BYTES

    def note_read(self, keys: int, size: int, seconds: float) -> None:
        # A slow query must stay clear of its time limit. But it may be as slow for one key as for many.
        most = _MOST_KEYS if seconds < _QUICK_SECONDS else PAGE_SIZE
        fitting = max(_FEWEST_KEYS, min(self.most_bytes * keys // (size + 1), most))
        # A few small entries say little about the rest.
        if keys and (fitting < self.keys or keys >= self.keys // 2):
            self.keys = fitting


def paged(items: Iterable[T], size: PageSize | None = None) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, size.keys if size else PAGE_SIZE)):
        yield page
