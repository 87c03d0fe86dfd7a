"""Whatever the query, and whatever is done to its tables: after a wait, each entry is what the query gives.

VIEW_SCHEMAS=40 VIEW_ROUNDS=60 VIEW_SEED=7 pytest tests/plan/test_property.py
"""

import json
import os
import signal
from collections import Counter
from contextlib import closing, suppress
from decimal import Decimal
from random import Random

import pymysql
import pytest
import tomli_w

from tests.plan.random_views import Schema, View

SCHEMAS, ROUNDS, SEED = (
    int(os.environ.get(f"VIEW_{name}", usual))
    for name, usual in (("SCHEMAS", 1), ("ROUNDS", 14), ("SEED", 1))
)
VIEWS = 24
ABSENT_KEY = 99


class Run:
    def __init__(self, project, server, database, cache, search, index, seed):
        self.project, self.cache, self.search, self.index = project, cache, search, index
        self.random, self.history, self.counts = Random(seed), [], Counter()
        self.client = server.connect(database=database, autocommit=True)
        self.schema = Schema(self.random, database, server.flavor)
        for statement in self.schema.statements:
            self.rows(statement)
        self.fill_up()
        self.views, self.seen = {}, {}
        while len(self.views) < VIEWS:
            view = self.schema.view()
            with suppress(pymysql.Error):  # not every server takes every form
                if any(server.execute(view.for_key(key)) for key in view.keys[:8]):
                    self.views[f"v{len(self.views)}"] = view
        declared = {name: self._declaration(name, view) for name, view in self.views.items()}
        project.listeners(tomli_w.dumps({"view": declared}))
        self.counts.clear()

    def close(self):
        self.client.close()

    def _declaration(self, name, view):
        named = ":".join([name, *(f"{{{each}}}" for each in view.names)])
        if view.shape == "document":
            mapping = {"p": "long", "q": "keyword", "x": "double", "y": "double"}
            return {
                "query": view.query,
                "index": self.index,
                "id": f"{named};".replace(name, f"{name}-"),
                "mapping": mapping,
            }
        if view.shape == "collection":
            return {"query": view.query, "redis": f"{name}:all", "shape": "sorted_set"}
        return {"query": view.query, "redis": f"{name}:{named}", "shape": view.shape}

    def rows(self, sql):
        with self.client.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def attempt(self, sql, kind="writes"):
        with suppress(pymysql.Error):
            self.rows(sql)
            self.history.append(sql)
            self.counts[kind] += 1

    def fill_up(self):
        """Cascades soon empty the tables, and then no query has rows."""
        for table in self.schema.tables:
            for _ in range(40):
                if self.rows(f"SELECT COUNT(*) AS n FROM {table.name}")[0]["n"] > 4 + 4 * table.is_link:
                    break
                self.attempt(self.schema.insert(table))

    def change(self, statements):
        if is_one_transaction := self.random.random() < 0.3:
            self.client.begin()
        wanted = self.counts["writes"] + statements
        while self.counts["writes"] < wanted:
            self.attempt(self.schema.write())
            if self.random.random() < 0.03:
                self.attempt(self.schema.ddl(), "DDL")
        if is_one_transaction:
            self.client.commit()

    def play(self):
        daemon = self.project.start(wait=False)
        for _ in range(ROUNDS):
            self.project.daemons[-1].wait_until_ready()
            reply = daemon.get("/wait?timeout=60s", timeout=90)
            assert reply.is_success, reply.text
            self.compare()
            self.history.clear()
            # A daemon that is behind walks its routes through rows that have changed again.
            if (kind := self.random.random()) < 0.06:
                daemon.kill()
                self.change(25)
                daemon = self.project.start(wait=False)
            elif kind < 0.35:
                daemon.signal(signal.SIGSTOP)
                self.change(15)
                daemon.signal(signal.SIGCONT)
            elif kind < 0.5:
                self.fill_up()
            else:
                self.change(3)
        daemon.stop()

    def compare(self):
        found = self.search.post(f"/{self.index}/_search?ignore_unavailable=true", json={"size": 10_000})
        hits = json.loads(found.text, parse_float=Decimal)["hits"]["hits"]
        documents = {hit["_id"]: hit["_source"] for hit in hits}
        for name, view in self.views.items():
            about = f"{name}: {view.query}\nafter:\n" + "\n".join(self.history)
            if view.shape == "collection":
                rows = (list(row.values()) for key in view.keys for row in self.rows(view.for_key(key)))
                expected = {member: float(score) for member, score in rows if None not in (member, score)}
                assert dict(self.cache.zrange(f"{name}:all", 0, -1, withscores=True)) == expected, about
                continue
            # A key that no table has needs no entry, though COUNT(*) would give it a row.
            unknown = self.expected(view, [ABSENT_KEY] * len(view.names)) if view.names else None
            for key in view.keys:
                place = ":".join(map(str, ["", *key]))
                stored = (
                    documents.get(f"{name}-{place};")
                    if view.shape == "document"
                    else self.stored(view, f"{name}:{name}{place}")
                )
                if (expected := self.expected(view, key)) != unknown or stored is not None:
                    assert stored == expected, f"key {key} of {about}"
                    self.counts["entries"] += 1
                self.counts["changed entries"] += self.seen.get((name, key), expected) != expected
                self.seen[name, key] = expected

    def expected(self, view: View, key):
        rows = self.rows(view.for_key(key))
        texts = [str(value) for row in rows for value in row.values() if value is not None]
        if view.shape == "hash":
            return {name: str(value) for name, value in rows[0].items() if value is not None}
        if view.shape == "document":
            return rows[0] if rows else None
        return {"rows": rows, "set": set(texts), "list": texts}[view.shape] or None

    def stored(self, view, name):
        if view.shape == "rows":
            return json.loads(self.cache.get(name) or "[]", parse_float=Decimal) or None
        read = {"hash": self.cache.hgetall, "set": self.cache.smembers}
        return (self.cache.lrange(name, 0, -1) if view.shape == "list" else read[view.shape](name)) or None


@pytest.mark.parametrize("number", range(SCHEMAS))
@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-8.4", "mariadb-10.11"])
def test_every_entry_equals_its_query(schema_on, project, cache, search, index, flavor, number):
    with closing(Run(project, *schema_on(flavor), cache, search, index, f"{SEED} {number} {flavor}")) as run:
        run.play()
        assert run.counts["changed entries"] > ROUNDS
        print(f"\n{flavor}: {dict(run.counts)}")
    assert json.loads(project.cdc("dead", "list", "--json").stdout or "[]") == []
