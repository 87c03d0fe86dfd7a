"""Loads keys of a Redis view for the readers that missed them, on the threads of the HTTP port."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import NamedTuple, TypeVar

from cdc.apply.redis.spec import RedisViewSpec
from cdc.apply.redis.target import RedisTarget
from cdc.apply.views.naming import STRAY
from cdc.apply.views.paging import KeyPage
from cdc.apply.views.query import MissingTableError, QueryFailedError
from cdc.apply.views.target import Entry, Rejected, Render
from cdc.apply.views.view import View
from cdc.errors import CdcError, OutageError


class Answer(NamedTuple):
    value: bytes | None
    is_real: bool  # the key has rows


def read_through(view: View, key: str, *, store: bool = True) -> Answer:
    """The key's value by one query of MySQL: None for no entry, which a list of rows writes as `[]`.

    It is also stored, unless a newer value got there first or Redis is away. A key with no rows is never
    stored, so made-up keys cost Redis nothing. Raises if MySQL cannot answer, or the key's rows fail.
    """
    target, query = view.target, view.query
    assert isinstance(target, RedisTarget)
    nothing = target.nothing
    if not query.key_type.is_canonical(key):
        return Answer(nothing, False)
    answers: list[Answer] = []
    unfit = Rejected()

    def read(render: Render) -> dict[str, Entry]:
        entry = view.entries(KeyPage([key]), unfit, render).get(key, nothing)
        # A query such as COUNT(*) has a row for any key at all.
        is_real = entry != nothing and (query.sql.takes_many or bool(query.keys.existing([key])))
        answers.append(Answer(entry, is_real))
        return {key: entry} if is_real else {}

    try:
        if store:
            view.claimant.hold()
            list(view.in_parts(KeyPage([key]), lambda page: [target.store(page.keys, read)], unfit))
    except OutageError as outage:
        if outage.server != "redis":
            raise
    if not (answers or unfit):
        list(view.in_parts(KeyPage([key]), lambda page: [read(target.render)], unfit))
    if not unfit:
        return answers[0]
    with suppress(QueryFailedError):  # the column cannot even hold this key
        if query.keys.existing([key]):
            raise CdcError(f"That key has rows, and cannot have an entry: {unfit[key]}")
    return Answer(nothing, False)


T = TypeVar("T")


class Readers:
    """Keeps views between requests: as many as were ever in use at once."""

    def __init__(self, spec: RedisViewSpec, open_view: Callable[[], View]) -> None:
        self._spec, self._open_view = spec, open_view
        self._idle: LifoQueue[View] = LifoQueue()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def read(self, key: str, use_redis: bool) -> Answer:
        def read(view: View) -> Answer:
            try:
                # Another reader, of any edge, may have just loaded it.
                is_named = len(self._spec.key_slots) == 1 or view.query.key_type.is_canonical(key)
                stored = (
                    view.target.fetch([key]).get(key) if use_redis and is_named and key[:1] != STRAY else None
                )
            except OutageError:
                return read_through(view, key, store=False)
            return read_through(view, key, store=use_redis) if stored is None else Answer(stored, True)

        return self._with_view(read)

    def refresh(self, key: str) -> str | None:
        """Returns the reason if the key can never have an entry."""

        def refresh(view: View) -> str | None:
            try:
                canonical = view.query.key_type.canonical(key)
            except ValueError as error:
                return str(error)
            return view.refresh([canonical]).get(canonical)

        return self._with_view(refresh)

    def _with_view(self, work: Callable[[View], T]) -> T:
        try:
            view = self._idle.get_nowait()
        except Empty:
            view = self._open_view()
        try:
            return work(view)
        except OutageError as outage:
            if outage.server != "mysql" or isinstance(outage, MissingTableError | QueryFailedError):
                raise
            return work(view)  # MySQL closes connections that have been idle for long
        finally:
            self._idle.put(view)
            if self._is_closed:
                self.close()
