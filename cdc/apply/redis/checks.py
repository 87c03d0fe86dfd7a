"""What `cdc check` asks of Redis."""

from collections.abc import Iterator
from contextlib import closing

from cdc.apply.redis.client import RedisClient
from cdc.apply.redis.spec import RedisSettings, RedisViewSpec
from cdc.config.declarations import Pipeline
from cdc.findings import Finding, advice, ok, problem


def check_redis(pipeline: Pipeline) -> Iterator[Finding]:
    with closing(RedisClient(pipeline.settings.section(RedisSettings))) as client, client.commands() as redis:
        info = redis.info()
    yield ok(f"Connected to {client.address}, version {info.get('redis_version')}.")
    if info.get("role") == "slave" and not client.settings.cluster:
        yield problem(
            f"Redis at {client.address} is a replica; cdc needs the master.",
            "Point [redis] url at the master, or set `sentinels`.",
        )
    views = (spec for spec in pipeline.consumers if isinstance(spec, RedisViewSpec))
    whole = [spec.name for spec in views if not (spec.on_demand or spec.ttl)]
    if whole and (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        yield advice(
            f"maxmemory-policy is {policy}, so a full Redis evicts keys of {', '.join(whole)}, "
            "and each stays missing until its rows change.",
            "Set `maxmemory-policy` to noeviction or volatile-lru in redis.conf.",
        )
