"""The planner reads SQL as people write it, and as each server prints it in an SQL view."""

import pymysql
import pytest

from cdc.plan.routes import Way

ACTORS = "shop.film_actor fa JOIN shop.actor a ON a.id = fa.actor_id WHERE fa.film_id = f.id"
# What is selected beside a film's id, with a column that this reads.
VALUES = {
    f"(SELECT GROUP_CONCAT(DISTINCT a.name ORDER BY a.born DESC SEPARATOR ', ') FROM {ACTORS})": "actor.born",
    f"(SELECT JSON_ARRAYAGG(JSON_OBJECT('n', a.name) ORDER BY a.born LIMIT 3) FROM {ACTORS})": "actor.born",
    f"(SELECT JSON_OBJECTAGG(a.id, a.name) FROM {ACTORS})": "actor.name",
    f"(SELECT a.name FROM {ACTORS} ORDER BY a.born LIMIT 1)": "actor.born",
    f"NOT EXISTS (SELECT 1 FROM {ACTORS} AND a.born IS NULL)": "actor.born",
    f"f.minutes > ALL (SELECT YEAR(a.born) FROM {ACTORS})": "actor.born",
    f"f.title NOT IN (SELECT a.name FROM {ACTORS})": "actor.name",
    "(SELECT COUNT(*) FROM shop.stock FORCE INDEX (PRIMARY) STRAIGHT_JOIN shop.store ON store.id = store_id"
    " WHERE film_id = f.id && city <> '')": "store.city",
    "(SELECT SUM(copies) FROM shop.stock JOIN shop.film_actor USING (film_id)"
    " WHERE film_id = f.id)": "stock.copies",
    "(SELECT COUNT(*) FROM shop.film_category NATURAL JOIN shop.film_actor"
    " WHERE film_id = f.id)": "film_actor.film_id",
    "(SELECT MAX(x.n) FROM LATERAL (SELECT copies AS n FROM shop.stock"
    " WHERE film_id = f.id) x)": "stock.copies",
    "(SELECT COUNT(*) FROM JSON_TABLE(f.notes, '$[*]' COLUMNS (n INT PATH '$')) j)": "film.notes",
    "f.notes->>'$.a'": "film.notes",
    "JSON_VALUE(f.notes, '$.a')": "film.notes",
    "1 MEMBER OF (CAST(f.notes AS JSON))": "film.notes",
    "CONCAT(CONVERT(f.title USING latin1), _utf8mb4'x' COLLATE utf8mb4_bin)": "film.title",
    "CAST(f.minutes AS CHAR) SOUNDS LIKE BINARY 'x'": "film.minutes",
    "TRIM(LEADING 'x' FROM SUBSTRING(f.title FROM 2 FOR 3)) REGEXP '^a'": "film.title",
    "CHAR(f.minutes USING utf8mb4) XOR !f.id": "film.minutes",
    "f.minutes DIV 60 MOD 2 << 1": "film.minutes",
    "EXTRACT(YEAR_MONTH FROM f.released + INTERVAL '1:2' HOUR_MINUTE)": "film.released",
    "TIMESTAMPDIFF(DAY, f.released, DATE '2020-01-01') + WEEK(f.released, 3)": "film.released",
    "DATE_FORMAT(CONVERT_TZ(f.released, '+00:00', '+01:00'), '%Y %H:%i')": "film.released",
    "CASE f.price WHEN 1 THEN 'a' ELSE IFNULL(ELT(1, 'b'), FORMAT(2, 1)) END": "film.price",
    "INSERT(f.title, 1, 2, 'x') IS NOT TRUE": "film.title",
    "POSITION('a' IN f.title) + INTERVAL(1, 2, 3) + FIELD(1, 2)": "film.title",
    "ST_AsText(POINT(f.minutes, 1))": "film.minutes",
    "STR_TO_DATE(f.notes, GET_FORMAT(DATE, 'EUR'))": "film.notes",
}


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-8.4", "mariadb-10.11"])
def test_each_is_followed_by_a_lookup(rentals_on, flavor):
    rentals, views, read = rentals_on(flavor), {}, {}
    for number, (value, column) in enumerate(VALUES.items()):
        select = f"SELECT f.id, {value} AS v FROM shop.film f"
        try:
            rentals.sql(f"CREATE VIEW v{number} AS {select}")
        except pymysql.MySQLError:  # no server takes them all
            continue
        views |= {
            f"q{number}": f"{select} WHERE f.id = :id",
            f"v{number}": f"SELECT v FROM shop.v{number} WHERE id = :id",
        }
        read |= dict.fromkeys((f"q{number}", f"v{number}"), (value, *column.split(".")))
    assert len(views) > len(VALUES)
    rentals.declare(**views)
    problems = []
    for name, (value, table, column) in read.items():
        plan = rentals.open_view(name).query.draft_plan()
        own = [each for each in plan.triggers if each.table.table == table and len(each.operations) > 1]
        if not own or any(each.route.way is Way.PASS or column not in each.columns for each in own):
            problems.append((name, value, [each.text for each in plan.refusals]))
    assert problems == []
