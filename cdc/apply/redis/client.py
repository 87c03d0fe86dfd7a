"""One Redis server, a master behind Sentinel, or a cluster. Failures leave here as our own."""

import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from cdc.apply.redis.spec import RedisSettings
from cdc.apply.views.paging import paged
from cdc.errors import CdcError, ConfigError, OutageError

Call = tuple[Sequence[str], Sequence[Any]]  # a script's keys and arguments for one item

GRANTS = "+@string +del +persist +eval +info +scan +publish +ping +select ~cdc:* &cdc:invalidate"
_GRANTS_FOR_SHAPES = "+@hash +@list +@set +@sortedset +type +pexpire"

_TIMEOUT_SECONDS = 5
_SCAN_COUNT = 1000


class RedisClient:
    """Connects on first use, and again after an outage. Any thread may use it."""

    def __init__(self, settings: RedisSettings) -> None:
        self.settings = settings
        self.address = settings.address
        self._client: Any = None
        self._sentinels: list[redis.Redis] = []
        self._connecting = threading.Lock()

    @contextmanager
    def commands(self) -> Iterator[Any]:
        """redis-py's client, whichever kind it is. Replies are bytes."""
        try:
            with self._connecting:
                client = self._client = self._client or self._connect()
            yield client
        except (redis.RedisError, exceptions.RedisClusterException, OSError) as error:
            # The master, or the cluster's slots, may have moved. It closes once no thread is using it.
            self._client = None
            raise self._translate(error) from None

    def close(self) -> None:
        for client in filter(None, (self._client, *self._sentinels)):
            client.close()
        self._client, self._sentinels = None, []

    def ping(self) -> None:
        with self.commands() as client:
            client.ping()

    def get(self, names: Sequence[str]) -> list[bytes | None]:
        """None also for a key that is not a string."""
        with self.commands() as client:
            get_many = client.mget_nonatomic if self.settings.cluster else client.mget
            return list(get_many(names)) if names else []

    def scan(self, pattern: str) -> Iterator[bytes]:
        with self.commands() as client:
            yield from client.scan_iter(match=pattern, count=_SCAN_COUNT)

    def run(self, script: str, calls: Sequence[Call], *shared: Any) -> list[Any]:
        """Run a script that loops over items, on one round trip. Its ARGV starts with `shared`.

        Returns the lists that it returned, joined. An item's keys must lie `beside` each other.
        """
        groups: dict[int, list[Call]] = {}
        for call in calls:
            groups.setdefault(key_slot(call[0][0].encode()) if self.settings.cluster else 0, []).append(call)
        commands = []
        # Redis serves nobody else during a script, so a large group takes several.
        for group in (page for whole in groups.values() for page in paged(whole)):
            keys = [key for call in group for key in call[0]]
            arguments = [argument for call in group for argument in call[1]]
            # EVAL and not EVALSHA: a restart or failover leaves nothing to load again.
            commands.append(("EVAL", script, len(keys), *keys, *shared, *arguments))
        with self.commands() as client:
            if len(commands) == 1:
                return list(client.execute_command(*commands[0]) or ())
            with client.pipeline(transaction=False) as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                return [item for reply in pipeline.execute() for item in reply or ()]

    def beside(self, name: str, prefix: str) -> str:
        """A name for a companion of the key `name`, in the same cluster slot whatever braces it holds."""
        tag = _tags()[key_slot(name.encode())] if self.settings.cluster else ""
        return f"{prefix}{tag}:{name}"

    def masters(self) -> dict[str, Any]:
        """A client of each, by a suffix that puts a key there."""
        with self.commands() as client:
            if not self.settings.cluster:
                return {"": client}
            first_slots: dict[str, int] = {}
            for slot, nodes in client.nodes_manager.slots_cache.items():
                first_slots[nodes[0].name] = min(slot, first_slots.get(nodes[0].name, slot))
            return {
                _tags()[slot]: client.get_redis_connection(client.get_node(node_name=name))
                for name, slot in first_slots.items()
            }

    def run_ids(self) -> dict[str, str]:
        """For each of the `masters`, an id that changes when it restarts."""
        with self.commands():
            return {suffix: self._run_id(node) for suffix, node in self.masters().items()}

    def removals(self, suffix: str) -> tuple[int, int]:
        """How many keys that master has evicted, and how often it was flushed."""
        with self.commands():
            about = self.masters()[suffix].info("all")
        flushes = (about.get(f"cmdstat_{command}", {}).get("calls", 0) for command in ("flushall", "flushdb"))
        return about.get("evicted_keys", 0), sum(flushes)

    def _run_id(self, node: Any) -> str:
        about = node.info("server")
        mode = about.get("redis_mode") or about.get("server_mode")  # the second is Valkey's
        if mode == "sentinel":
            raise ConfigError(
                f"Redis at {self.address} is a Sentinel.",
                'In [redis], list it under `sentinels`, and name the master: url = "redis://NAME".',
            )
        if mode == "cluster" and not self.settings.cluster:
            raise self._wrong_cluster_setting()
        return str(about.get("run_id", ""))

    def _wrong_cluster_setting(self) -> ConfigError:
        return ConfigError(
            f"Redis at {self.address} is {'not ' * self.settings.cluster}a cluster.",
            f"Set `cluster = {str(not self.settings.cluster).lower()}` in [redis].",
        )

    def _connect(self) -> Any:
        settings, address = self.settings, self.address
        network: dict[str, Any] = {
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,  # servers before Redis 6 have no other
        }
        if address.scheme == "rediss":
            settings.tls_context()  # for its clear error about unreadable files
            files = {
                "ca_certs": settings.ca_file,
                "certfile": settings.cert_file,
                "keyfile": settings.key_file,
            }
            network |= {"ssl": True} | {f"ssl_{key}": str(file) for key, file in files.items() if file}
        options: dict[str, Any] = network | {"username": address.user, "password": address.password}
        if settings.cluster:
            return redis.RedisCluster(address.host, address.port, **options)
        if not (address.path or "0").isdecimal():
            raise ConfigError("[redis] url ends in something other than a database number, such as /0.")
        options["db"] = int(address.path or 0)
        if not settings.sentinels:
            return redis.Redis(address.host, address.port, **options)
        password = settings.sentinel_password and settings.sentinel_password.get_secret_value()
        sentinel: Any = redis.Sentinel(
            [(each.host, each.port) for each in settings.sentinels],
            sentinel_kwargs=network | {"password": password},
        )
        self._sentinels = sentinel.sentinels
        return sentinel.master_for(self._master_name(), **options)

    def _master_name(self) -> str:
        """A URL's host loses its case, and a master's name keeps it."""
        for sentinel in self._sentinels:
            try:
                names: Any = sentinel.sentinel_masters()
            except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
                if isinstance(error, exceptions.AuthenticationError):
                    raise
                continue
            return next((name for name in names if name.lower() == self.address.host), self.address.host)
        return self.address.host

    def _translate(self, error: BaseException) -> CdcError:
        causes = [error, *filter(None, (error.__cause__, error.__context__))]
        # A pipeline's error quotes the command and its data.
        *_, said = str(error).rpartition("caused error: ")
        server = f"Redis at {self.address}"
        if any(isinstance(cause, exceptions.AuthenticationError) for cause in causes):
            return ConfigError(f"{server} refused the user or password.", "Check them in [redis].")
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return self.settings.certificate_error(server)
        if (
            isinstance(error, exceptions.NoPermissionError)
            or "ACL failure" in said
            or "running the script can't" in said
        ):
            return ConfigError(
                f"{server} denies this user something: {said}",
                f"Grant it with: ACL SETUSER {self.address.user or 'default'} {GRANTS}, "
                f"and ~PATTERN for each view's keys. Shapes other than strings need {_GRANTS_FOR_SHAPES}.",
            )
        is_cluster = isinstance(error, exceptions.MovedError | exceptions.ClusterCrossSlotError)
        if (is_cluster and not self.settings.cluster) or "Cluster mode is not enabled" in said:
            return self._wrong_cluster_setting()
        if "DB index is out of range" in said:
            return ConfigError(f"{server} has no database {self.address.path}.", "Correct [redis] url.")
        return OutageError(
            "redis",
            f"{server} does not answer, or takes no writes: {said}",
            "Check that it is running and has memory to spare, and the host and port in [redis] url.",
        )


@cache
def _tags() -> dict[int, str]:
    """For each cluster slot, a hash tag that leads there."""
    tags: dict[int, str] = {}
    numbers = count()
    while len(tags) < REDIS_CLUSTER_HASH_SLOTS:
        number = next(numbers)
        tags.setdefault(key_slot(b"%d" % number), f"{{{number}}}")
    return tags
