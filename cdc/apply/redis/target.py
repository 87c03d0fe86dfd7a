"""A view's entries as Redis strings."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from cdc.apply.redis import fencing
from cdc.apply.redis.client import RedisClient
from cdc.apply.redis.spec import RedisViewSpec
from cdc.apply.views.found import Found
from cdc.apply.views.json_rows import json_cells, json_objects, plain_texts
from cdc.apply.views.paging import paged
from cdc.apply.views.spec import views_of
from cdc.apply.views.target import (
    Entry,
    Loss,
    Outcome,
    Read,
    Rejected,
    Target,
    Unfit,
    key_by_key,
)
from cdc.config.declarations import Pipeline

_MARK_FORMAT = 1


class RedisTarget(Target):
    def __init__(self, spec: RedisViewSpec, pipeline: Pipeline) -> None:
        self.spec = spec
        self.client = RedisClient(pipeline.settings.redis)
        self.nothing = self._entry_of([])
        self.holds_json = spec.shape != "value"
        self.on_demand = spec.on_demand
        self.may_lack_entries = spec.on_demand or spec.ttl is not None
        self._others = [
            other
            for other in views_of(pipeline).values()
            if isinstance(other, RedisViewSpec) and other != spec
        ]
        self._marks: dict[str, bytes] = {}

    def close(self) -> None:
        self.client.close()

    def probe(self, fields: Sequence[str]) -> None:
        spec = self.spec
        if spec.shape == "value" and len(fields) != 1:
            raise spec.error(f'selects {len(fields)} columns; shape = "value" needs one.')
        self.loss()

    def render(self, found: Found, rejected: Rejected) -> dict[str, Entry]:
        rows: Sequence[Entry]
        if self.holds_json:
            rows = json_objects({name: json_cells(column) for name, column in found.columns.items()})
        else:
            rows = plain_texts(next(iter(found.columns.values())))
        return key_by_key(found.by_key(rows), self._entry_of, rejected)

    def _entry_of(self, rows: list[Any]) -> Entry:
        if self.spec.shape == "rows":
            return b"[%b]" % b",".join(rows)
        if len(rows) > 1:
            raise Unfit(f'the query gave {len(rows)} rows, and shape = "{self.spec.shape}" holds one')
        return rows[0] if rows else None

    def update(self, keys: Sequence[str], read: Read) -> Outcome:
        if not self.on_demand:
            return self.store(keys, read)
        fencing.drop(self.client, [self.spec.redis.fill(key) for key in keys])
        return Outcome()

    def store(self, keys: Sequence[str], read: Read) -> Outcome:
        """`update`, even for a view that is filled on demand."""
        name_of = self.spec.redis.fill
        keys_by_name = {name_of(key): key for key in keys}
        names = list(keys_by_name)
        token = fencing.take_token(self.client, names)
        values = {name_of(key): entry for key, entry in read(self.render).items()}
        lost = fencing.write(self.client, token, names, values, self.spec.ttl)
        return Outcome(again={keys_by_name[name] for name in lost})

    def fetch(self, keys: Sequence[str]) -> dict[str, bytes]:
        values = self.client.get([self.spec.redis.fill(key) for key in keys])
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    def stored_keys(self) -> Iterator[list[str]]:
        template = self.spec.redis
        names = self.client.scan(f"{_glob_escaped(template.prefix)}*{_glob_escaped(template.suffix)}")
        for page in paged(names):
            keys = [key for name in page if (key := self._own_key(name)) is not None]
            # A counter or a hash that an application keeps under the same prefix is not the view's.
            kind = list | dict if self.holds_json else str
            yield [key for key, entry in self.fetch(keys).items() if isinstance(self.content(entry), kind)]

    def loss(self) -> Loss | None:
        """Each master holds a mark, which names the server's run and the declaration that filled it."""
        spec = self.spec
        declared = spec.fingerprint()
        self._marks = {
            f"cdc:filled:{spec.origin.pipeline}:{spec.name}{tag}": f"{_MARK_FORMAT} {run} {declared}".encode()
            for tag, run in self.client.servers().items()
        }
        found = self.client.get(list(self._marks))
        if any(mark not in (None, wanted) for mark, wanted in zip(found, self._marks.values(), strict=True)):
            # A snapshot, or a replica, may be behind the writes that were acknowledged.
            return Loss("Redis restarted or failed over, or the view was edited", True)
        return Loss("Redis is new or was emptied", False) if None in found else None

    def note_refill(self) -> None:
        with self.client.commands() as client:
            for name, mark in self._marks.items():
                client.set(name, mark)

    def _own_key(self, stored_name: bytes) -> str | None:
        try:
            name = stored_name.decode()
        except UnicodeDecodeError:
            return None
        key = self.spec.redis.key_in(name)
        if key is None or name.startswith(("cdc:fence", "cdc:filled:")):
            return None
        # `user:{name}` leaves `user:ann:orders` to a view of `user:{name}:orders`.
        rivals = (other.redis.key_in(name) for other in self._others)
        return None if any(rival is not None and len(rival) <= len(key) for rival in rivals) else key


def _glob_escaped(text: str) -> str:
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", text)
