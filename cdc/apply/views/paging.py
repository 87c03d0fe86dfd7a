"""Keys are worked on a page at a time. Large pages save requests, and small ones memory."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from cdc.mysql.results import Limit

T = TypeVar("T")

PAGE_SIZE = 1000
KEY_SECONDS = 60  # the longest that one key's query may take
_FIRST_KEYS, _FEWEST_KEYS, _MOST_KEYS = 100, 10, 5000
# As MySQL sends them. On their way to a target they take about ten times that, which a daemon would keep.
_DAEMON_PAGE_BYTES, COMMAND_PAGE_BYTES = 128 << 10, 1 << 20
_LEAST_KEY_BYTES = 128  # however small its rows, an entry takes objects and a place in a request
_PAGE_SECONDS = 1
# Earlier pages say nothing for sure of the next, which is abandoned past these.
_LIMIT_BYTES, _LIMIT_PAGES = 3 << 20, 5
_CUT_AFTER_OVERRUN = 8


class KeyRange(NamedTuple):
    """All of a table's keys from the first to the last, which MySQL can read at once."""

    first: str
    last: str
    size: int


class KeyPage(NamedTuple):
    keys: list[str]
    range: KeyRange | None = None  # if they are one. The keys themselves may then not have been fetched.
    resume: str | None = None  # where the walk that gave it goes on

    @property
    def is_listed(self) -> bool:
        """If not, reading it gives the keys that have rows, and nothing of the others."""
        return bool(self.keys) or not self.range

    @property
    def size(self) -> int:
        return self.range.size if self.range else len(self.keys)


class PageSize:
    """How many keys of one view to read at once. It follows the bytes and the time of the last reads."""

    def __init__(self) -> None:
        self.keys = _FIRST_KEYS
        self.most_bytes = _DAEMON_PAGE_BYTES
        self._least_seconds = 0.0  # a query can be as slow for one key as for many

    def limit(self, keys: int) -> Limit:
        deadline = time.monotonic() + min(_LIMIT_PAGES * self._seconds, KEY_SECONDS)
        return Limit(deadline, _LIMIT_BYTES) if keys > 1 else Limit(deadline)

    def note_read(self, keys: int, size: int, seconds: float) -> None:
        if not keys:
            return
        self._least_seconds = seconds if keys == 1 else min(self._least_seconds, seconds)
        key_bytes = max(size // keys + 1, _LEAST_KEY_BYTES)
        by_size = max(self.most_bytes // key_bytes, min(_FEWEST_KEYS, _LIMIT_BYTES // 2 // key_bytes))
        by_time = int(keys * self._seconds / max(seconds, 1e-6))
        if keys >= self.keys // 2:
            self.keys = max(1, min(by_size, by_time, _MOST_KEYS))
        else:  # a few keys can show that pages are too large, but not that they are too small
            self.keys = max(1, min(by_size, by_time if by_time < keys else self.keys, self.keys))

    def note_overrun(self, keys: int) -> None:
        self.keys = max(1, min(self.keys, keys // _CUT_AFTER_OVERRUN))

    @property
    def _seconds(self) -> float:
        return min(max(_PAGE_SECONDS, 2 * self._least_seconds), KEY_SECONDS / 2)


def paged(items: Iterable[T], size: PageSize | None = None) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, size.keys if size else PAGE_SIZE)):
        yield page
