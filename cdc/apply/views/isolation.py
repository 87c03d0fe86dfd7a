"""Tells a key whose query fails from a query that fails for every key."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from cdc.apply.bisection import bisect
from cdc.apply.views.listing import ViewKeys
from cdc.apply.views.paging import KEY_SECONDS, KeyPage
from cdc.apply.views.query import PageOverrunError, QueryFailedError, ViewQuery
from cdc.apply.views.target import Rejected
from cdc.worker import beat

T = TypeVar("T")

_NEIGHBOURS_TRIED = 20


class Isolation:
    """No list of errors can tell: the same one comes from a huge row and from a full disk.

    So a key is to blame only if it fails alone, twice, while the query works for another before and after.
    `values` are those of the column that keys come from. `trial` asks about some, and changes nothing.
    """

    def __init__(
        self, query: ViewQuery, values: Callable[[], ViewKeys], trial: Callable[[KeyPage], object]
    ) -> None:
        self._query, self._values, self._trial = query, values, trial
        self._witness: list[str] = []  # the last that worked

    def in_parts(
        self, page: KeyPage, work: Callable[[KeyPage], Iterable[T]], rejected: Rejected
    ) -> Iterator[T]:
        """What `work` gives for all of the keys but those to blame, which go to `rejected`."""
        try:
            beat()
            yield from work(page) if page.size else ()
            return
        except QueryFailedError as error:
            self._query.field_names()  # if this fails too, no key is to blame
            first_failure = error
        keys = self._values().within(page.range) if page.range and not page.is_listed else page.keys

        def on_part(part: list[str]) -> Iterable[T]:
            if part is keys:
                raise first_failure  # that attempt has been made
            beat()
            return work(KeyPage(part))

        def alone(key: str, failure: QueryFailedError) -> Iterator[T]:
            with self._query.patiently():
                self._require_witness(key, keys, failure)
                try:
                    yield from work(KeyPage([key]))
                except QueryFailedError as again:
                    self._require_witness(key, keys, again)
                    rejected[key] = f"it {again.problem}"

        yield from bisect(keys, on_part, alone, QueryFailedError, self._largest_part)

    def _largest_part(self, failure: QueryFailedError) -> int | None:
        return self._query.page_size.keys if isinstance(failure, PageOverrunError) else None

    def _require_witness(self, key: str, neighbours: Sequence[str], failure: QueryFailedError) -> None:
        """Raise unless the query works for another key that has a row, or there is no such key."""
        deadline, tried = time.monotonic() + KEY_SECONDS, {key}
        for other in self._candidates(neighbours):
            if other not in tried and time.monotonic() < deadline:
                tried.add(other)
                beat()
                with suppress(QueryFailedError):
                    self._trial(KeyPage([other]))
                    self._witness = [other]
                    return
        if len(tried) > 1:
            problem = f"{failure.problem.rstrip('.')}. That is so for the key {key!r}, and each other tried."
            raise QueryFailedError(self._query.spec, problem, failure.hint)

    def _candidates(self, neighbours: Sequence[str]) -> Iterator[str]:
        yield from self._values().existing(self._witness)
        yield from self._values().spread()
        with suppress(QueryFailedError):  # one of them may be no value that the column can hold
            yield from self._values().existing(
                random.sample(neighbours, min(len(neighbours), _NEIGHBOURS_TRIED))
            )
