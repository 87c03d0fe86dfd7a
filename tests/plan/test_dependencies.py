"""Views that a declaration alone would let go stale, and what each kind of change costs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from cdc.apply.views.lookups import PassNeededError
from cdc.plan.clock import Moment
from tests.apply.catalogue import document
from tests.plan.rentals import FILMS
from tests.support.waiting import wait_for_value, wait_until

CATEGORY = """SELECT c.name, p.name AS parent FROM shop.category c
    LEFT JOIN shop.category p ON p.id = c.parent_id WHERE c.id = :id"""


def by_hand(table, query, **keys):
    return {"table": f"shop.{table}", "key": "id", "query": query, "shape": "row", **keys}


def row(query, **keys):
    return {"query": query, "shape": "row", **keys}


def test_a_declaration_cannot_make_a_view_miss_a_change(rentals):
    rentals.sql("""
        CREATE TABLE order_0 (id INT PRIMARY KEY, total INT); CREATE TABLE order_1 LIKE order_0;
        INSERT INTO order_1 VALUES (1, 10);
        CREATE VIEW spoken AS SELECT f.id, l.name FROM film f JOIN language l ON l.id = f.language_id
    """)
    orders = (
        "SELECT total FROM (SELECT * FROM shop.order_0 UNION ALL SELECT * FROM shop.order_1) o WHERE id = :id"
    )
    rentals.start(
        category=by_hand("category", CATEGORY),
        price=by_hand("film", "SELECT price, minutes FROM shop.film WHERE id = :id", changed=["price"]),
        spoken=by_hand("film", "SELECT name FROM shop.spoken WHERE id = :id"),
        order=by_hand("order_0", orders, join=[{"table": "shop.order_1", "column": "id", "via": "id"}]),
        unread=by_hand(
            "film",
            "SELECT l.name FROM shop.film f /*!50000 , shop.language l */ WHERE "
            "f.id = :id AND l.id = f.language_id",
        ),
    )
    assert rentals.entry("order:1") == {"total": 10}
    rentals.change("""
        UPDATE category SET name = 'Stories' WHERE id = 1; UPDATE film SET minutes = 91 WHERE id = 1;
        UPDATE language SET name = 'Welsh' WHERE id = 1; INSERT INTO order_1 VALUES (2, 20)
    """)
    assert rentals.entry("category:2") == {"name": "Drama", "parent": "Stories"}
    assert rentals.entry("price:1") == {"price": 9.49, "minutes": 91}
    assert rentals.entry("spoken:3") == rentals.entry("unread:3") == {"name": "Welsh"}
    assert rentals.entry("order:2") == {"total": 20}
    rentals.cache.delete("order:1")
    assert "order: missing 1" in rentals.cdc("verify", "order", code=1)


def test_ddl_that_changes_a_value_is_followed_and_other_ddl_costs_nothing(rentals):
    rentals.sql("""
        ALTER TABLE film ADD hours INT AS (minutes DIV 60), ADD spare INT DEFAULT 1;
        CREATE VIEW named AS SELECT id, title AS name FROM film
    """)
    daemon = rentals.start(
        price=row("SELECT price, hours FROM shop.film WHERE id = :id"),
        store=row("SELECT * FROM shop.store WHERE id = :id"),
        named=row("SELECT name FROM shop.named WHERE id = :id"),
    )
    backfills = rentals.count("view_refills", "price")
    rentals.change(
        "ALTER TABLE film MODIFY spare BIGINT, ADD more INT; CREATE INDEX by_price ON film (price)"
    )
    assert rentals.count("view_refills", "price") == backfills
    for ddl, name, expected in [
        ("ALTER TABLE film MODIFY price DECIMAL(8, 0)", "price:1", {"price": 9, "hours": 1}),
        ("ALTER TABLE film MODIFY hours INT AS (spare + 4)", "price:1", {"price": 9, "hours": 5}),
        ("UPDATE film SET spare = 2", "price:1", {"price": 9, "hours": 6}),
        ("ALTER TABLE store ADD staff INT DEFAULT 4", "store:1", {"id": 1, "city": "Lyon", "staff": 4}),
        ("ALTER TABLE store DROP city", "store:1", {"id": 1, "staff": 4}),
        ("ALTER VIEW named AS SELECT id, name FROM actor", "named:3", {"name": "Extra"}),
        ("UPDATE actor SET name = 'Star' WHERE id = 3", "named:3", {"name": "Star"}),
    ]:
        rentals.change(ddl)
        assert rentals.entry(name) == expected, ddl

    # No catalog ever shows this foreign key to the daemon.
    daemon.stop()
    rentals.sql("""
        ALTER TABLE store ADD CONSTRAINT brief FOREIGN KEY (id) REFERENCES language (id) ON DELETE CASCADE;
        DELETE FROM language WHERE id = 2; ALTER TABLE store DROP FOREIGN KEY brief
    """)
    rentals.start()
    assert (rentals.entry("store:1"), rentals.entry("store:2")) == ({"id": 1, "staff": 4}, None)


def test_a_change_costs_what_it_touches(rentals, search, index):
    rentals.start(films={"query": FILMS, "index": index})

    def cost(sql):
        before = [rentals.count(metric, "films") for metric in ("applied_keys", "view_passes")]
        rentals.change(sql)
        now = [rentals.count(metric, "films") for metric in ("applied_keys", "view_passes")]
        return now[0] - before[0], now[1] - before[1]

    assert cost("UPDATE film SET notes = 'long', price = 1; UPDATE actor SET born = '1970-01-01'") == (0, 0)
    assert cost("UPDATE store SET city = 'Gent'; UPDATE stock SET price = 3") == (0, 0)
    assert cost("UPDATE actor SET name = 'Lead' WHERE id = 1") == (2, 0)
    assert sorted(document(search, index, 2)["actors"]) == ["Lead", "Second Lead"]
    assert cost("UPDATE category SET name = 'Tragedy' WHERE id = 2") == (1, 0)
    assert cost("DELETE FROM language WHERE id = 2") == (1, 0)
    assert document(search, index, 2)["language"] is None
    versions = [search.get(f"/{index}/_doc/{key}").json()["_version"] for key in (1, 2)]
    # The link rows are gone, and with them the way to the films.
    assert cost("DELETE FROM actor WHERE id = 2")[1] == 1
    assert document(search, index, 2)["actors"] == ["Lead"]
    assert [search.get(f"/{index}/_doc/{key}").json()["_version"] == versions[key - 1] for key in (1, 2)] == [
        True,
        False,
    ]
    assert cost("DELETE FROM film WHERE id = 3") == (1, 0)
    assert document(search, index, 3) is None


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mariadb-10.11"])
def test_a_cascade_takes_its_documents_and_keys_along(rentals_on, search, index, flavor):
    rentals = rentals_on(flavor)
    rentals.sql("""
        CREATE TABLE forum (id INT PRIMARY KEY);
        CREATE TABLE topic (id INT PRIMARY KEY, forum_id INT,
                            FOREIGN KEY (forum_id) REFERENCES forum (id) ON DELETE CASCADE);
        CREATE TABLE reply (id INT PRIMARY KEY, topic_id INT,
                            FOREIGN KEY (topic_id) REFERENCES topic (id) ON DELETE CASCADE ON UPDATE CASCADE)
    """)
    rentals.start(
        v={
            "table": "shop.reply",
            "key": "id",
            "index": index,
            "query": "SELECT topic_id FROM shop.reply WHERE id = :id",
        },
        stock={
            "redis": "stock:{store_id}:{film_id}",
            "shape": "hash",
            "query": "SELECT copies FROM shop.stock WHERE store_id = :store_id AND film_id = :film_id",
        },
    )
    rentals.change("""
        INSERT INTO forum VALUES (1); INSERT INTO topic VALUES (1, NULL), (2, 1);
        INSERT INTO reply VALUES (1, 1), (2, 2)
    """)
    rentals.change("DELETE FROM topic WHERE id = 1; UPDATE topic SET id = 5; DELETE FROM store WHERE id = 1")
    assert [document(search, index, key) for key in (1, 2)] == [None, {"topic_id": 5}]
    assert rentals.cache.keys("stock:*") == ["stock:2:1"]
    assert rentals.count("view_passes", "v") == rentals.count("view_passes", "stock") == 0
    rentals.change("DELETE FROM forum")
    assert document(search, index, 2) is None


def gated_reviews(rentals):
    """A view whose query reads its row, and then waits for a lock."""
    rentals.sql("""CREATE TABLE review (id INT PRIMARY KEY, film_id INT,
                                        FOREIGN KEY (film_id) REFERENCES film (id) ON DELETE CASCADE)""")
    gate = "GET_LOCK('shop.gate', 60) + RELEASE_LOCK('shop.gate')"
    rentals.declare(review=by_hand("review", f"SELECT {gate} AS passed FROM shop.review WHERE id = :id"))


@contextmanager
def cascade_during_a_read(rentals, start_reading):
    with closing(rentals.mysql.connect()) as holder:
        holder.query(rentals.named("DO GET_LOCK('shop.gate', 60)"))
        rentals.sql("INSERT INTO review VALUES (1, 3)")
        started = start_reading()
        waiting = (
            "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock' AND info LIKE '%shop.%'"
        )
        wait_until(lambda: rentals.sql(waiting))
        rentals.sql("DELETE FROM film WHERE id = 3")
        yield started


def test_a_pass_waits_for_a_write_that_was_read_before_the_cascade(rentals, broker):
    """Else it would find nothing to remove, and the late write would stay for good."""
    gated_reviews(rentals)
    rentals.project.use(rabbitmq=broker)
    daemon = rentals.start()
    with cascade_during_a_read(rentals, lambda: None):
        assert not daemon.get("/wait?timeout=1s").is_success
    rentals.wait()
    assert rentals.entry("review:1") is None


def test_a_sync_removes_what_it_read_before_a_cascade(rentals):
    gated_reviews(rentals)
    with ThreadPoolExecutor() as pool:
        with cascade_during_a_read(rentals, lambda: pool.submit(rentals.cdc, "sync", "review")) as sync:
            assert not sync.done()
        sync.result()
    assert rentals.entry("review:1") is None


def test_the_clock_is_followed(rentals):
    rentals.sql("CREATE TABLE offer (film_id INT PRIMARY KEY, starts DATETIME, ends DATETIME, INDEX (ends))")
    offered = "SELECT f.title FROM shop.film f JOIN shop.offer o ON o.film_id = f.id WHERE f.id = :id AND "
    rentals.start(
        offered=row(offered + "NOW() BETWEEN o.starts AND o.ends"),
        lapsed=row(offered + "o.ends < NOW() - INTERVAL 1 SECOND"),
        ended={
            "redis": "ended",
            "shape": "value",
            "query": "SELECT COUNT(*) FROM shop.offer WHERE UNIX_TIMESTAMP(ends) < UNIX_TIMESTAMP()",
        },
        age=row(
            "SELECT TIMESTAMPDIFF(SECOND, ends, NOW()) > 0 AS late FROM shop.offer WHERE film_id = :id",
            refresh_every=1,
        ),
    )
    rentals.change("INSERT INTO offer VALUES (1, NOW() - INTERVAL 1 DAY, NOW() + INTERVAL 1 DAY)")
    assert rentals.entry("offered:1") == {"title": "Harbour Lights"}
    rentals.change("UPDATE offer SET ends = NOW() + INTERVAL 2 SECOND")
    names = ("offered:1", "lapsed:1", "ended", "age:1")
    wait_for_value(
        lambda: list(map(rentals.entry, names)), [None, {"title": "Harbour Lights"}, 1, {"late": 1}]
    )
    assert [rentals.count("view_passes", view) > 0 for view in ("offered", "lapsed", "ended", "age")] == [
        0,
        0,
        0,
        1,
    ]


def test_a_new_day_changes_what_compares_with_the_date(rentals):

    rentals.declare(
        out="SELECT title FROM shop.film WHERE id = :id AND released <= CURDATE()",
        days="SELECT DATEDIFF(CURDATE(), released) AS days FROM shop.film WHERE id = :id",
    )
    eve, night, day = (
        Moment(f"{it}.000000", f"{it}.000000", "0")
        for it in ("2021-06-01 23:59:58", "2021-06-01 23:59:59", "2021-06-02 00:00:00")
    )
    out, days = (rentals.open_view(name).lookups for name in ("out", "days"))
    assert [*out.due(eve, night), *days.due(eve, night)] == []
    assert list(out.due(night, day)) == [["2"]]
    with pytest.raises(PassNeededError):
        list(days.due(night, day))


def test_text_is_joined_as_mysql_compares_it(rentals):
    rentals.sql("""
        CREATE TABLE country (code VARCHAR(9) PRIMARY KEY, name VARCHAR(20));
        CREATE TABLE shipper (id INT PRIMARY KEY, code VARCHAR(9) CHARSET latin1, INDEX (code));
        INSERT INTO country VALUES ('DE', 'Germany'); INSERT INTO shipper VALUES (1, 'de'), (2, 'DE')
    """)
    joined = "FROM shop.shipper s JOIN shop.country c ON c.code = s.code"
    rentals.start(
        shipper=row(f"SELECT c.name {joined} WHERE s.id = :id"),
        code=row(f"SELECT c.name {joined} WHERE s.code = :id"),
    )
    rentals.change("UPDATE country SET name = 'Deutschland'; INSERT INTO country VALUES ('😀', 'none')")
    assert [rentals.entry(name) for name in ("shipper:1", "code:de", "code:DE")] == [
        {"name": "Deutschland"}
    ] * 3
    assert rentals.count("view_passes", "shipper") == 0


def test_an_sql_view_that_cannot_be_looked_into_needs_a_grant_or_a_declaration(rentals):
    rentals.sql("""
        CREATE VIEW titles AS SELECT id, title FROM film; CREATE USER IF NOT EXISTS blind;
        GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO blind
    """)
    rentals.project.configure(mysql={"url": f"mysql://blind@{rentals.mysql.host}:{rentals.mysql.port}"})
    rentals.declare(title="SELECT title FROM shop.titles WHERE id = :id")
    assert "Grant the account SHOW VIEW" in rentals.cdc("check", code=1)
    rentals.start(title=by_hand("film", "SELECT title FROM shop.titles WHERE id = :id"))
    rentals.change("UPDATE film SET title = 'Dusk' WHERE id = 1")
    assert rentals.entry("title:1") == {"title": "Dusk"}
    assert "Every 60 s" in rentals.cdc("explain", "title")
