"""The targets of the views' chaos run: read by clients of our own, copied, and destroyed."""

import json
import secrets
from collections import deque
from contextlib import contextmanager

import httpx
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.waiting import wait_until

COPIES_KEPT = 3
DONE = {"wait_for_completion": "true"}
# One script, so that the copy is of one moment.
COPY_ALL = """
local copy = {}
for _, name in ipairs(redis.call('KEYS', '*')) do
  copy[#copy + 1] = {name, math.max(redis.call('PTTL', name), 0), redis.call('DUMP', name)}
end
return copy"""


class Target:
    def __init__(self):
        self._edges = 0  # each destruction has two, so it is odd during one

    def era(self):
        """The same before and after something only if no destruction overlapped it."""
        edges = self._edges
        return object() if edges % 2 else edges

    @contextmanager
    def destruction(self):
        self._edges += 1
        try:
            yield
        finally:
            self._edges += 1


class Cache(Target):
    def __init__(self, server):
        super().__init__()
        self.server, self.client = server, redis.Redis.from_url(server.url, retry=Retry(NoBackoff(), 1))
        self._copies, self._dumps = deque(maxlen=COPIES_KEPT), deque(maxlen=COPIES_KEPT)
        self._dump_file = server.directory / "dump.rdb"

    def close(self):
        self.client.close()

    def read(self, view, ids=None):
        if ids is None:
            ids = [int(name.partition(b":")[2]) for name in self.client.keys(f"{view}:*")]
        entries = self.client.mget([f"{view}:{id}" for id in ids])
        return {id: json.loads(entry) for id, entry in zip(ids, entries, strict=True) if entry}

    def back_up(self):
        self._copies.append(self.client.eval(COPY_ALL, 0))
        self.client.save()
        self._dumps.append(self._dump_file.read_bytes())

    def flush(self):
        with self.destruction():
            self.client.flushall()

    def put_back(self, choice):
        """The server's run stays the same, so only what it holds can give it away."""
        with self.destruction(), self.client.pipeline(transaction=True) as steps:
            steps.flushdb()
            for name, lifetime, dump in choice.choice(self._copies):
                steps.restore(name, lifetime, dump)
            steps.execute()

    def restart_from_dump(self, choice):
        with self.destruction():
            self.server.kill()
            self._dump_file.write_bytes(choice.choice(self._dumps))
            self.server.hand_over()
            self.server.start()
            wait_until(lambda: not self.client.info("persistence")["loading"])


class Index(Target):
    """Its server needs a `path.repo`."""

    def __init__(self, server, name):
        super().__init__()
        self.name, self._repository, self._snapshots = name, f"/_snapshot/{name}", deque()
        self.client = httpx.Client(base_url=server.url, trust_env=False, timeout=60)
        self.client.put(
            self._repository, json={"type": "fs", "settings": {"location": name}}
        ).raise_for_status()

    def close(self):
        self.client.delete(f"/{self.name}")
        self.client.close()

    def read(self, view, ids=None):
        query = {"match_all": {}} if ids is None else {"ids": {"values": list(map(str, ids))}}
        reply = self.client.post(f"/{self.name}/_search", json={"query": query, "size": 10_000})
        if reply.status_code == httpx.codes.NOT_FOUND:
            return {}
        return {int(hit["_id"]): hit["_source"] for hit in reply.raise_for_status().json()["hits"]["hits"]}

    def back_up(self):
        """Does nothing while the index is missing."""
        snapshot = f"{self._repository}/{secrets.token_hex(4)}"
        reply = self.client.put(snapshot, params=DONE, json={"indices": self.name})
        if reply.is_success and reply.json()["snapshot"]["state"] == "SUCCESS":
            self._snapshots.append(snapshot)
        if len(self._snapshots) > COPIES_KEPT:
            self.client.delete(self._snapshots.popleft()).raise_for_status()

    def delete(self):
        with self.destruction():
            self._delete()

    def restore(self, choice):
        snapshot, make_way = choice.choice(self._snapshots), choice.choice([self._delete, self._close])

        def attempt(make_way):
            make_way()
            reply = self.client.post(f"{snapshot}/_restore", params=DONE)
            assert reply.is_success, reply.text
            return True

        # The daemon may make the index again before the restore begins, and a closed one it cannot.
        ways = iter([make_way])
        with self.destruction():
            wait_until(lambda: attempt(next(ways, self._close)))

    def _delete(self):
        self.client.delete(f"/{self.name}", params={"ignore_unavailable": "true"}).raise_for_status()

    def _close(self):
        self.client.post(f"/{self.name}/_close", params={"ignore_unavailable": "true"})
