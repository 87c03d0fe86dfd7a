"""Queries that the random ones are not like, under random writes to the film-rental schema."""

import re
from contextlib import closing, suppress
from itertools import product
from random import Random

import pymysql
import pytest

FILM = "FROM shop.film f WHERE f.id = :id"
QUERIES = [
    "WITH RECURSIVE up AS (SELECT id, name, parent_id, 0 AS depth FROM shop.category WHERE id = :id"
    " UNION ALL SELECT c.id, c.name, c.parent_id, depth + 1 FROM shop.category c"
    " JOIN up ON c.id = up.parent_id WHERE depth < 5) SELECT name, depth FROM up",
    "SELECT r FROM (SELECT id, RANK() OVER (ORDER BY minutes) AS r FROM shop.film) x WHERE id = :id",
    "SELECT r FROM (SELECT id, RANK() OVER (PARTITION BY language_id ORDER BY minutes) AS r"
    " FROM shop.film) x WHERE id = :id",
    "SELECT title FROM (SELECT id, title FROM shop.film ORDER BY minutes, id LIMIT 2) x WHERE id = :id",
    "SELECT o.title FROM shop.film f JOIN shop.film o ON o.minutes > f.minutes WHERE f.id = :id",
    "SELECT o.title FROM shop.film f JOIN shop.film o USING (language_id) WHERE f.id = :id AND o.id <> f.id",
    "SELECT o.id FROM shop.film f JOIN shop.film o ON o.language_id <=> f.language_id WHERE f.id = :id",
    "SELECT a.name FROM shop.film f JOIN shop.actor a ON a.name = f.title WHERE f.id = :id",
    "SELECT a.name FROM shop.film f JOIN shop.actor a ON a.id = f.id OR "
    "a.id = f.language_id WHERE f.id = :id",
    "SELECT a.name FROM shop.film f JOIN shop.actor a ON a.id IN (f.id, f.language_id) WHERE f.id = :id",
    "SELECT a.name FROM shop.film f JOIN shop.actor a ON a.id = f.id + 1 WHERE f.id = :id",
    "SELECT a.name FROM shop.film f JOIN shop.actor a ON a.id = f.title WHERE f.id = :id",
    "SELECT f.title, l.name FROM shop.language l RIGHT JOIN shop.film f ON "
    "l.id = f.language_id WHERE :id = f.id",
    "SELECT f.title FROM shop.film f LEFT JOIN shop.stock s ON s.film_id = f.id"
    " WHERE s.film_id IS NULL AND f.id = :id",
    "SELECT f.title, s.copies FROM shop.film f LEFT JOIN shop.stock s ON f.id = :id WHERE f.id = :id",
    "SELECT f.id, s.copies FROM shop.film f LEFT JOIN shop.stock s ON s.film_id = f.id AND f.id = :id"
    " WHERE EXISTS (SELECT 1 FROM shop.film g WHERE g.id = :id)",
    "SELECT f.title, t.city FROM shop.film f LEFT JOIN (shop.stock s JOIN shop.store t ON t.id = s.store_id)"
    " ON s.film_id = f.id WHERE f.id = :id",
    "SELECT DISTINCT b.actor_id FROM shop.film_actor a, shop.film_actor b"
    " WHERE a.film_id = b.film_id AND a.actor_id = :id",
    "SELECT film_id AS f, COUNT(*) AS n FROM shop.film_actor GROUP BY film_id HAVING film_id = :id",
    "SELECT n FROM (SELECT film_id, COUNT(*) AS n FROM shop.stock GROUP BY film_id WITH ROLLUP) x"
    " WHERE film_id = :id",
    f"SELECT f.title {FILM} AND f.minutes > (SELECT AVG(minutes) FROM shop.film)",
    f"SELECT f.title {FILM} AND f.language_id NOT IN (SELECT parent_id FROM shop.category)",
    f"SELECT f.id IN (SELECT parent_id FROM shop.category) AS found {FILM}",
    f"SELECT f.title {FILM} AND (f.id, f.language_id) IN (SELECT film_id, actor_id FROM shop.film_actor)",
    f"SELECT f.title {FILM} AND f.id = ANY (SELECT MAX(film_id) FROM shop.stock GROUP BY store_id)",
    f"SELECT f.title {FILM} AND NOT EXISTS (SELECT 1 FROM shop.store t WHERE NOT EXISTS"
    " (SELECT 1 FROM shop.stock s WHERE s.store_id = t.id AND s.film_id = f.id))",
    "SELECT actor_id FROM shop.film_actor WHERE film_id = :id EXCEPT SELECT id FROM shop.store",
    "SELECT actor_id FROM shop.film_actor WHERE film_id = :id INTERSECT SELECT id FROM shop.store",
    "(SELECT title FROM shop.film WHERE id = :id) UNION (SELECT a.name FROM shop.actor a, shop.film f"
    " WHERE f.id = :id ORDER BY a.id LIMIT 1)",
    "SELECT c.name FROM shop.category c WHERE c.id = :id OR c.parent_id = :id",
    "SELECT f.title, t.city FROM shop.film f CROSS JOIN shop.store t WHERE f.id = :id",
    "SELECT * FROM shop.film_actor NATURAL JOIN shop.film_category WHERE film_id = :id",
    "SELECT x.copies FROM shop.film f, LATERAL (SELECT copies FROM shop.stock WHERE film_id = f.id"
    " ORDER BY copies DESC LIMIT 1) x WHERE f.id = :id",
]
WRITES = [
    "INSERT INTO language VALUES ({n}, {text})",
    "INSERT INTO film (id, title, minutes, language_id) VALUES ({n}, {text}, {n}, {maybe})",
    "INSERT INTO actor VALUES ({n}, {text}, NULL)",
    "INSERT INTO category VALUES ({n}, {text}, {maybe})",
    "INSERT INTO store VALUES ({n}, {text})",
    *["INSERT INTO film_actor VALUES ({n}, {n})", "INSERT INTO film_category VALUES ({n}, {n})"] * 2,
    *["INSERT INTO stock VALUES ({n}, {n}, {n}, NULL)"] * 3,
    "UPDATE film SET title = {text} WHERE id = {n}",
    "UPDATE film SET minutes = {n}, language_id = {maybe} WHERE id = {n}",
    "UPDATE actor SET name = {text} WHERE id = {n}",
    "UPDATE category SET parent_id = {maybe} WHERE id = {n}",
    "UPDATE stock SET copies = {n} WHERE film_id = {n}",
    "UPDATE {table} SET id = {n} WHERE id = {n}",
    "DELETE FROM {table} WHERE id = {n}",
    "DELETE FROM {link} WHERE film_id = {n} LIMIT 1",
]
KEYS = range(1, 6)
CHOICES = {
    "n": KEYS,
    "maybe": [*KEYS, "NULL"],
    "text": ["'a'", "'A'", "'b'", "'2'", "'03'"],
    "table": ["language", "film", "actor", "category", "store"],
    "link": ["film_actor", "film_category", "stock"],
}


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mariadb-10.11"])
def test_every_entry_equals_its_query(rentals_on, flavor):
    rentals, random, views = rentals_on(flavor), Random(flavor), {}
    with closing(rentals.mysql.connect(database=rentals.database, autocommit=True)) as client:

        def rows(sql):
            with client.cursor(pymysql.cursors.DictCursor) as cursor:
                cursor.execute(rentals.named(sql))
                return sorted(cursor.fetchall(), key=repr)

        for number, query in enumerate(QUERIES):
            with suppress(pymysql.Error):  # no server takes them all
                rows(query.replace(":id", "1"))
                views[f"q{number}"] = query
        rentals.start(**{name: {"query": query, "shape": "rows"} for name, query in views.items()})
        assert len(views) >= len(QUERIES) - 1
        for _ in range(80):
            template = random.choice(WRITES)
            write = re.sub(r"{(\w+)}", lambda slot: str(random.choice(CHOICES[slot[1]])), template)
            try:
                rentals.change(write)
            except pymysql.IntegrityError:
                continue
            for (name, query), key in product(views.items(), KEYS):
                stored = sorted(rentals.entry(f"{name}:{key}") or [], key=repr)
                assert stored == rows(query.replace(":id", str(key))), (query, key, write)
