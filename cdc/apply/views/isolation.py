"""Tells a key whose query fails from a query that fails for every key.

No list of errors can: the same one comes from a huge row and from a full disk. So a key is to blame only
if it fails alone, twice, while the query works for another key before and after.
"""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import TypeVar

from cdc.apply.views.paging import KEY_SECONDS
from cdc.apply.views.query import PageOverrunError, QueryFailedError, ViewQuery
from cdc.apply.views.table_keys import Span, TableKeys
from cdc.apply.views.target import Rejected
from cdc.worker import beat

T = TypeVar("T")

_NEIGHBOURS_TRIED = 20


class Isolation:
    """`values` are those of the column that keys come from. `trial` asks about some, and changes nothing."""

    def __init__(self, source: ViewQuery, values: TableKeys, trial: Callable[[list[str]], object]) -> None:
        self._source, self._values, self._trial = source, values, trial
        self._witness: list[str] = []  # the last that worked

    def in_parts(
        self, keys: list[str], work: Callable[[list[str]], Iterable[T]], rejected: Rejected
    ) -> Iterator[T]:
        """What `work` gives for all of the keys but those to blame, which go to `rejected`."""
        parts = [keys] if keys else []
        while parts:
            part = parts.pop()
            beat()
            try:
                yield from work(part)
            except QueryFailedError as failure:
                if part is keys:
                    self._source.field_names()  # if this fails too, no key is to blame
                    if isinstance(keys, Span):
                        part = keys = self._values.within(keys)
                if len(part) == 1:
                    yield from self._alone(part[0], keys, work, failure, rejected)
                elif isinstance(failure, PageOverrunError):
                    # What is still to do was cut before this was known.
                    rest = list(chain(part, *reversed(parts)))
                    parts = _cut(rest, min(self._source.page_size.keys, len(part) // 2))
                else:
                    parts += _cut(part, (len(part) + 1) // 2)

    def _alone(
        self,
        key: str,
        neighbours: Sequence[str],
        work: Callable[[list[str]], Iterable[T]],
        failure: QueryFailedError,
        rejected: Rejected,
    ) -> Iterator[T]:
        with self._source.patiently():
            self._require_witness(key, neighbours, failure)
            try:
                yield from work([key])
            except QueryFailedError as again:
                self._require_witness(key, neighbours, again)
                rejected[key] = f"it {again.problem}"

    def _require_witness(self, key: str, neighbours: Sequence[str], failure: QueryFailedError) -> None:
        """Raise unless the query works for another key that has a row, or there is no such key."""
        deadline, tried = time.monotonic() + KEY_SECONDS, {key}
        for other in self._candidates(neighbours):
            if other not in tried and time.monotonic() < deadline:
                tried.add(other)
                beat()
                with suppress(QueryFailedError):
                    self._trial([other])
                    self._witness = [other]
                    return
        if len(tried) > 1:
            problem = f"{failure.problem.rstrip('.')}. That is so for the key {key!r}, and each other tried."
            raise QueryFailedError(self._source.spec, problem, failure.hint)

    def _candidates(self, neighbours: Sequence[str]) -> Iterator[str]:
        yield from self._values.existing(self._witness)
        yield from self._values.spread()
        with suppress(QueryFailedError):  # one of them may be no value that the column can hold
            yield from self._values.existing(
                random.sample(neighbours, min(len(neighbours), _NEIGHBOURS_TRIED))
            )


def _cut(keys: list[str], size: int) -> list[list[str]]:
    """The last part first."""
    return [keys[start : start + size] for start in reversed(range(0, len(keys), max(size, 1)))]
