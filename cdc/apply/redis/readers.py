"""A Redis view as the threads of the HTTP port use it."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import TypeVar

from cdc.apply.redis.read_through import Answer, read_through
from cdc.apply.redis.spec import RedisViewSpec
from cdc.apply.redis.target import RedisTarget
from cdc.apply.views.query import MissingTableError, QueryFailedError
from cdc.apply.views.view import View
from cdc.config.declarations import Pipeline
from cdc.errors import OutageError

T = TypeVar("T")


class Readers:
    """Keeps connections between requests: as many sets as were ever in use at once."""

    def __init__(self, spec: RedisViewSpec, pipeline: Pipeline) -> None:
        self._spec = spec
        self._pipeline = pipeline
        self._idle: LifoQueue[View] = LifoQueue()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def read(self, key: str, use_redis: bool) -> Answer:
        def read(view: View) -> Answer:
            assert isinstance(view.target, RedisTarget)
            try:
                # Another reader, of any edge, may have just loaded it.
                stored = view.target.client.get([self._spec.redis.fill(key)])[0] if use_redis else None
            except OutageError:
                return read_through(view, key, store=False)
            return read_through(view, key, store=use_redis) if stored is None else Answer(stored, True)

        return self._with_view(read)

    def refresh(self, key: str) -> str | None:
        """Returns the reason if the key can never have an entry."""

        def refresh(view: View) -> str | None:
            try:
                canonical = view.source.key_type.canonical(key)
            except ValueError as error:
                return str(error)
            return view.refresh([canonical]).get(canonical)

        return self._with_view(refresh)

    def _with_view(self, work: Callable[[View], T]) -> T:
        try:
            view, was_idle = self._idle.get_nowait(), True
        except Empty:
            view, was_idle = View(self._spec, self._pipeline), False
        try:
            return work(view)
        except OutageError as outage:
            if (
                not was_idle
                or outage.server != "mysql"
                or isinstance(outage, MissingTableError | QueryFailedError)
            ):
                raise
            return work(view)  # MySQL closes connections that have been idle for long
        finally:
            self._idle.put(view)
            if self._is_closed:
                self.close()
