"""Redis as a sink, for listeners with `stream`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec
from redis.exceptions import NoPermissionError, OutOfMemoryError, ReadOnlyError, ResponseError

from cdc.apply.redis.client import RedisClient
from cdc.apply.redis.spec import RedisSettings
from cdc.config.declarations import ListenerSpec
from cdc.errors import CdcError
from cdc.findings import Finding, advice, ok, problem
from cdc.record import Destination, Headers, Record
from cdc.transport.base import ImmediatePublisher, Publisher, RefusedError, TransportError, UndeliveredError
from cdc.transport.sinks import Sink

_LARGEST_RECORD = 16 << 20
_SCRIPT_RECORDS = 1000  # Redis serves nobody else during a script
# A script ends at its first error. In a pipeline, later entries could pass one that was refused.
_APPEND = """
for at = 2, #ARGV, 3 do
    local headers = ARGV[at + 2] == '' and {} or {'headers', ARGV[at + 2]}
    redis.call('XADD', KEYS[1], '*', 'id', ARGV[at], 'body', ARGV[at + 1], unpack(headers))
end
if ARGV[1] ~= '' then redis.call('XTRIM', KEYS[1], 'MAXLEN', ARGV[1]) end
"""


class StreamSink(Sink):
    limit_hint = "Leave the large columns out of the listener's `columns`"

    def __init__(self, settings: RedisSettings) -> None:
        self._client = RedisClient(settings)
        self.name = f"Redis at {self._client.address}"
        self.ping()

    def prepare(self, destination: Destination) -> int:
        return _LARGEST_RECORD

    def publisher(
        self, headers: Headers = (), on_confirmed: Callable[[int], None] = lambda number: None
    ) -> Publisher:
        return _StreamPublisher(self.name, self._client, headers, on_confirmed)

    def ping(self) -> None:
        self._client.ping()

    def close(self) -> None:
        self._client.close()

    def findings(self, listeners: list[ListenerSpec]) -> Iterator[Finding]:
        names = {each.name: None for listener in listeners for each in listener.known_sink_destinations()}
        with self._client.commands() as redis:
            about = redis.info()
            kinds = {name: redis.type(name).decode() for name in names}
        yield ok(f"Connected to {self._client.address}, version {about.get('redis_version')}.")
        for name, kind in kinds.items():
            if kind not in ("stream", "none"):
                yield problem(
                    f"The key `{name}` is a {kind}; cdc needs a stream.", "Choose another `stream`."
                )
        if about.get("aof_enabled") == 0:
            yield advice(
                "appendonly is off, so a crash of Redis takes confirmed entries out of its streams.",
                "Set `appendonly yes` in redis.conf, and `appendfsync always` to outlast a power cut.",
            )
        if (policy := about.get("maxmemory_policy", "")).startswith("allkeys"):
            yield advice(
                f"maxmemory-policy is {policy}, so a full Redis can evict a whole stream.",
                "Set `maxmemory-policy` to noeviction or volatile-lru in redis.conf.",
            )
        if endless := [listener.name for listener in listeners if not listener.max_length]:
            yield advice(
                f"The streams of {', '.join(endless)} grow until something trims them.",
                "Set `max_length` on the listener, or have the readers run XTRIM.",
            )


class _StreamPublisher(ImmediatePublisher):
    def __init__(
        self, name: str, client: RedisClient, headers: Headers, on_confirmed: Callable[[int], None]
    ) -> None:
        super().__init__(headers, on_confirmed)
        self.name, self._client = name, client

    def _store(self, records: Sequence[Record]) -> None:
        # By name, so that the records of listeners that share a stream stay in order.
        by_stream: defaultdict[str, list[Record]] = defaultdict(list)
        for record in records:
            by_stream[record.destination.name].append(record)
        try:
            for some in by_stream.values():
                for start in range(0, len(some), _SCRIPT_RECORDS):
                    self._append(some[start : start + _SCRIPT_RECORDS])
        except CdcError as error:
            raise TransportError.of(error) from None

    def _append(self, records: list[Record]) -> None:
        stream = records[0].destination
        if (size := max(len(record.body) for record in records)) > _LARGEST_RECORD:
            raise RefusedError(f"A record has {size} bytes; the limit for a stream is {_LARGEST_RECORD}.")
        with self._client.commands() as redis:
            try:
                redis.execute_command(
                    "EVAL", _APPEND, 1, stream.name, stream.max_length or "", *self._fields(records)
                )
            except ResponseError as error:
                if "WRONGTYPE" in str(error):
                    problem = f"{self.name} has a key `{stream.name}` that is not a stream."
                    raise UndeliveredError(problem, "Rename that key, or choose another `stream`.") from None
                if isinstance(error, NoPermissionError) or "ACL failure" in str(error):
                    problem = f"{self.name} does not let this user add to the stream `{stream.name}`."
                    raise UndeliveredError(problem, "Grant it +eval +xadd +xtrim, and the key.") from None
                if isinstance(error, OutOfMemoryError | ReadOnlyError):
                    problem = f"{self.name} is full, or is a replica, and takes no entries."
                    raise UndeliveredError(
                        problem, "Free its memory, or point [redis] url at the master."
                    ) from None
                raise

    def _fields(self, records: list[Record]) -> Iterator[bytes]:
        for record in records:
            headers = record.headers + self._headers
            yield from (
                record.id.encode(),
                record.body,
                msgspec.json.encode(dict(headers)) if headers else b"",
            )
