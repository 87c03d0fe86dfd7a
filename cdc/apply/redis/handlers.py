"""The consumers that act in Redis: they delete keys, or tell of changes on a channel."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from cdc.apply import metrics
from cdc.apply.consume import Batch, Handler
from cdc.apply.redis.client import RedisClient
from cdc.apply.redis.fencing import drop
from cdc.apply.redis.spec import DeleteConsumerSpec, PublishConsumerSpec, RedisSettings
from cdc.config.declarations import Pipeline
from cdc.worker import Worker

_PUBLISH = "for i = 2, #ARGV do redis.call('PUBLISH', ARGV[1], ARGV[i]) end"
_PAGE_SIZE = 1000
_JAVA_STRING = b"\xac\xed\x00\x05t"  # then two bytes of length, and the text


def _from_java(member: bytes) -> bytes:
    if not member.startswith(_JAVA_STRING):
        raise ValueError("it is not a serialised Java string")
    return member[len(_JAVA_STRING) + 2 :]


_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "text": bytes,
    "json": lambda member: msgspec.json.decode(member, type=str).encode(),
    "java": _from_java,
}


class _RedisHandler(Handler):
    def __init__(self, spec: Any, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self._spec = spec
        self._client = RedisClient(pipeline.settings.section(RedisSettings))

    def close(self) -> None:
        self._client.close()

    def probe(self) -> None:
        self._client.ping()


def deleter(spec: DeleteConsumerSpec, pipeline: Pipeline, worker: Worker) -> Handler:
    return (_MemberDeleter if spec.members else _Deleter)(spec, pipeline, worker)


class Announcer(_RedisHandler):
    _spec: PublishConsumerSpec

    def handle(self, batch: Batch) -> None:
        bodies = list(batch.keys())
        with self._client.commands() as client:
            client.eval(_PUBLISH, 0, self._spec.publish, *bodies)  # a cluster's pipeline refuses PUBLISH
        metrics.KEYS.labels(self.name).inc(len(bodies))


class _Deleter(_RedisHandler):
    def handle(self, batch: Batch) -> None:
        names = list(batch.keys())
        drop(self._client, names)
        metrics.KEYS.labels(self.name).inc(len(names))


class _MemberDeleter(_RedisHandler):
    """Deletes the keys that a set lists, such as a user's sessions. None is announced: they are secrets."""

    _spec: DeleteConsumerSpec

    def handle(self, batch: Batch) -> None:
        sets = batch.keys()
        with self._client.commands() as client:
            with client.pipeline(transaction=False) as pipeline:
                for name in sets:
                    pipeline.type(name)
                kinds = [kind.decode() for kind in pipeline.execute()]
            for (name, deliveries), kind in zip(sets.items(), kinds, strict=True):
                if kind == "set":
                    problem = self._empty(client, name)
                else:
                    problem = None if kind == "none" else f"it is a {kind}, and `members` needs a set"
                if problem:
                    batch.reject(deliveries, f"Redis key {name}: {problem}")
        metrics.KEYS.labels(self.name).inc(len(sets))

    def _empty(self, client: Any, name: str) -> str | None:
        """Returns why some member was left, if one was."""
        problem, cursor = None, None
        while cursor != 0:
            self.worker.sleep(0)
            cursor, members = client.sscan(name, cursor or 0, count=_PAGE_SIZE)
            keys: dict[bytes, Sequence[bytes]] = {}
            for member in members:
                try:
                    keys[member] = self._keys_of(member)
                except ValueError as error:
                    problem = f'a member does not fit member_format = "{self._spec.member_format}": {error}'
            if keys:
                listed = [key for each in keys.values() for key in each]
                # First, so that a crash leaves no key unlisted. Again, for a key that was cached anew
                # while its member still stood.
                client.delete(*listed)
                client.srem(name, *keys)
                client.delete(*listed)
        return problem

    def _keys_of(self, member: bytes) -> list[bytes]:
        text = _DECODERS[self._spec.member_format](member)
        return [each.prefix.encode() + text + each.suffix.encode() for each in self._spec.members]
