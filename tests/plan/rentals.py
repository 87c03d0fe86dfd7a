"""A film-rental shop: films with actors and categories through link tables, and stock by store."""

import json
import re
from pathlib import Path

import tomli_w

SCHEMA = Path(__file__).with_name("rentals.sql").read_text(encoding="utf-8")
FILMS = """
SELECT f.title, l.name AS language,
       (SELECT JSON_ARRAYAGG(a.name) FROM shop.film_actor fa JOIN shop.actor a ON a.id = fa.actor_id
        WHERE fa.film_id = f.id) AS actors,
       (SELECT JSON_ARRAYAGG(c.name) FROM shop.film_category fc JOIN shop.category c ON c.id = fc.category_id
        WHERE fc.film_id = f.id) AS categories,
       (SELECT JSON_ARRAYAGG(JSON_OBJECT('store', s.store_id, 'copies', s.copies)) FROM shop.stock s
        WHERE s.film_id = f.id) AS stock
FROM shop.film f LEFT JOIN shop.language l ON l.id = f.language_id
WHERE f.id = :id
"""


class Rentals:
    """`shop.` in any text stands for its database."""

    def __init__(self, project, mysql, database, cache, open_view):
        self.project, self.mysql, self.database = project, mysql, database
        self.cache, self.open_view, self.daemon = cache, open_view, None
        self.sql(SCHEMA)

    def sql(self, text):
        return self.mysql.execute(f"USE {self.database}; {self.named(text)}")

    def named(self, text):
        return re.sub(r"\bshop(?=[._])", self.database, text)

    def declare(self, **views):
        """Each is a view's keys, or just its query. One with no target gets the Redis keys `NAME:{id}`."""
        views = {name: {"query": keys} if isinstance(keys, str) else keys for name, keys in views.items()}
        for name, keys in views.items():
            if not keys.keys() & {"redis", "index", "file"}:
                keys["redis"] = f"{name}:{{id}}"
        self.project.listeners(self.named(tomli_w.dumps({"view": views})))

    def start(self, **views):
        if views:
            self.declare(**views)
        self.daemon = self.project.start()
        self.wait()
        return self.daemon

    def wait(self):
        reply = self.daemon.get("/wait?timeout=60s", timeout=90)
        assert reply.is_success, reply.text

    def change(self, text):
        self.sql(text)
        self.wait()

    def entry(self, name):
        return json.loads(self.cache.get(name) or "null")

    def count(self, metric, view):
        found = re.search(
            rf'^cdc_{metric}_total{{\w+="{view}"}} (\S+)', self.daemon.get("/metrics").text, re.M
        )
        return int(float(found[1])) if found else 0

    def cdc(self, *arguments, code=0):
        result = self.project.cdc(*arguments)
        assert result.returncode == code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return (result.stdout + result.stderr).replace(self.database, "shop")
