"""Keys of several parts, of none and in other spellings; Redis's shapes; ids, routing and shared indexes."""

import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdc.apply.views.backfill import backfill
from cdc.apply.views.naming import Joiner
from cdc.apply.views.verify import Verification
from cdc.errors import ConfigError
from tests.apply.catalogue import count, document

TOKEN = uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
STOCK = "SELECT copies, price FROM shop.stock WHERE store_id = :store_id AND :film_id = film_id"


def synced(rentals, name, **options):
    view = rentals.open_view(name, **options)
    view.probe()
    return {key: why for step in backfill(view, remove_extras=True) for key, why in step.rejected.items()}


def differences(rentals, name, repair=False, **options):
    found = Verification(rentals.open_view(name, **options), repair=repair).differences()
    return {each.key: each.kind + " foreign" * each.foreign for each in found}


@settings(derandomize=True, max_examples=300, database=None)
@given(st.lists(st.text("a:/%235AF", max_size=5), min_size=3, max_size=3), st.integers(-9, 9))
def test_values_are_found_again_in_their_name(texts, number):
    joiner = Joiner(["k:", ":", "/", ":", ""], [None, None, None, r"-?\d+"])
    assert joiner.split(joiner.join(values := [*texts, str(number)])) == values


def test_keys_of_any_form_follow_their_rows(rentals, search, index):
    rentals.sql("""
        CREATE TABLE member (token BINARY(16) PRIMARY KEY, email VARCHAR(40) COLLATE utf8mb4_bin, visits INT);
        CREATE TABLE label (kind VARCHAR(9), name VARCHAR(9), at DATETIME(3), n INT, PRIMARY KEY (kind, name))
    """)
    rentals.project.write("listeners/page.txt", "{{ n }}")
    member, label = (
        "SELECT visits FROM shop.member WHERE ",
        "SELECT n FROM shop.label WHERE kind = :kind AND ",
    )
    rentals.project.listeners(
        rentals.named(
            '[consumer.drop]\ntable = "shop.member"\ndelete = "session:{token:uuid}:{email:lower}"'
        ),
        "drop",
    )
    rentals.cache.set(session := f"session:{TOKEN}:ann@example.com", 1)
    daemon = rentals.start(
        uuid={"redis": "uuid:{token:uuid}", "shape": "value", "query": member + "token = :token"},
        hex={"index": index, "id": "{token:hex}", "query": member + "token = :token"},
        lower={"redis": "lower:{email:lower}", "query": member + "email = :email ORDER BY 1"},
        label={"redis": "label:{name}:{kind}", "shape": "value", "query": label + "name = :name"},
        at={"redis": "at:{kind}:{at}", "shape": "value", "query": label + "at = :at"},
        page={"file": "../pages/{kind}-{name}.txt", "template": "page.txt", "query": label + "name = :name"},
        top={
            "redis": "top",
            "shape": "list",
            "query": "SELECT title FROM shop.film ORDER BY price DESC LIMIT 2",
        },
    )
    rentals.change(f"""
        INSERT INTO member VALUES (x'{TOKEN.hex}', 'Ann@Example.com', 1),
            (x'{"0" * 32}', 'ANN@example.com', 2);
        INSERT INTO label VALUES ('c', 'a:b', '2027-01-02 08:00:00', 1),
            ('b:c', 'a', NULL, 2), ('../x', '-', NULL, 3);
        UPDATE film SET price = 20 WHERE id = 3
    """)
    assert (rentals.entry(f"uuid:{TOKEN}"), document(search, index, TOKEN.hex)) == (1, {"visits": 1})
    assert rentals.entry("lower:ann@example.com") == [{"visits": 1}, {"visits": 2}]
    assert [rentals.entry(f"label:{name}") for name in ("a%3Ab:c", "a:b:c")] == [1, 2]
    assert rentals.entry("at:c:2027-01-02 08:00:00.000") == 1
    assert {each.name: each.read_text() for each in rentals.project.path.glob("pages/*.txt")} == {
        "c-a:b.txt": "1", "b:c-a.txt": "2", "%2E.%2Fx--.txt": "3",
    }  # fmt: skip
    assert rentals.cache.lrange("top", 0, -1) == ["Low Tide", "Harbour Lights"]
    assert daemon.get(f"/views/uuid?key={TOKEN}").text == "1"
    assert daemon.get("/views/top").json() == ["Low Tide", "Harbour Lights"]
    assert rentals.cdc("verify").count("all equal") == 7
    rentals.change("DELETE FROM member; DELETE FROM label")
    assert sorted(rentals.cache.keys("[alu]*")) == ["lower:ann@example.com"]  # which holds no rows
    assert not rentals.cache.exists(session)


@pytest.mark.parametrize(
    ("shape", "columns", "read", "expected", "spoil"),
    [
        ("hash", "COUNT(*) AS n, NULL AS none", "HGETALL", {"n": "2"}, ["HSET", "other", 1]),
        ("set", "film_id", "SMEMBERS", {"1", "2"}, ["SADD", "9"]),
        ("list", "copies", "LRANGE", ["3", "1"], ["RPUSH", "1"]),
        ("sorted_set", "film_id, price", "ZRANGE", [("1", 1.5)], ["ZADD", 1.25, "1"]),
    ],
)
def test_each_shape_is_synced_verified_and_repaired(rentals, shape, columns, read, expected, spoil):
    query = f"SELECT {columns} FROM shop.stock WHERE store_id = :id" + " ORDER BY film_id" * (shape == "list")
    rentals.declare(v={"query": query, "shape": shape, "ttl": "1h"})
    cache = rentals.cache
    stored = {
        "HGETALL": cache.hgetall,
        "SMEMBERS": cache.smembers,
        "LRANGE": lambda name: cache.lrange(name, 0, -1),
        "ZRANGE": lambda name: cache.zrange(name, 0, -1, withscores=True),
    }[read]
    assert synced(rentals, "v") == {}
    assert (stored("v:1"), cache.ttl("v:1") > 0, differences(rentals, "v")) == (expected, True, {})
    for name in ("v:1", "v:7"):
        cache.execute_command(spoil[0], name, *spoil[1:])
    assert differences(rentals, "v", repair=True) == {"1": "stale", "7": "extra foreign"}
    assert (stored("v:1"), bool(stored("v:7"))) == (expected, True)


def test_a_large_entry_is_written_whole(rentals):
    rentals.sql("""SET cte_max_recursion_depth = 30000; CREATE TABLE fan AS
        WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 20001)
        SELECT id FROM n""")
    rentals.declare(v={"query": "SELECT id, -id FROM shop.fan", "shape": "sorted_set", "redis": "fans"})
    assert (synced(rentals, "v"), rentals.cache.zcard("fans"), differences(rentals, "v")) == ({}, 20001, {})


def test_each_key_gives_a_collection_its_member(rentals):
    cache = rentals.cache
    rentals.start(
        board={
            "redis": "board",
            "shape": "sorted_set",
            "query": "SELECT title, minutes FROM shop.film WHERE id = :id",
        },
        spoken={
            "redis": "spoken",
            "shape": "set",
            "query": "SELECT language_id FROM shop.film WHERE id = :id",
        },
    )

    def board():
        return dict(cache.zrange("board", 0, -1, withscores=True))

    keys = rentals.count("applied_keys", "board")
    rentals.change("UPDATE film SET title = 'Dusk', language_id = 2 WHERE id = 1")
    assert board() == {"Dusk": 90, "Le Phare": 101, "Low Tide": 75}
    assert (cache.smembers("spoken"), rentals.count("applied_keys", "board")) == ({"1", "2"}, keys + 1)
    rentals.change("UPDATE film SET title = 'Dusk', language_id = 2 WHERE id = 3")
    assert (board(), cache.smembers("spoken")) == ({"Dusk": 90, "Le Phare": 101}, {"2"})
    assert differences(rentals, "board") == {}
    rentals.change("DELETE FROM film WHERE id = 1")
    assert board() == {"Dusk": 75, "Le Phare": 101}

    cache.zadd("board", {"Dusk": 1, "guest": 5})
    assert differences(rentals, "board", repair=True) == {"3": "stale", "guest": "extra foreign"}
    assert board() == {"Dusk": 75, "Le Phare": 101, "guest": 5}
    rentals.cdc("sync", "board", "--adopt")
    assert board() == {"Dusk": 75, "Le Phare": 101}
    cache.delete("board")
    rentals.change("UPDATE film SET minutes = 76 WHERE id = 3")
    assert board() == {"Dusk": 76, "Le Phare": 101}


def test_rows_that_make_no_entry_name_their_key(rentals):
    rentals.sql("UPDATE film SET notes = ELT(id, '{\"a\": [1]}', '{oops', '')")
    rentals.declare(
        hash={"query": "SELECT copies FROM shop.stock WHERE store_id = :id", "shape": "hash"},
        scores={"query": "SELECT 'x', copies FROM shop.stock WHERE store_id = :id", "shape": "sorted_set"},
        notes={"query": "SELECT notes FROM shop.film WHERE id = :id", "shape": "row", "json": "notes"},
    )
    assert "2 rows" in synced(rentals, "hash")["1"]
    assert "two scores" in synced(rentals, "scores")["1"]
    assert synced(rentals, "notes") == {"2": "it has text in `notes` that is not JSON."}
    assert [rentals.entry(f"notes:{key}") for key in (1, 2, 3)] == [
        {"notes": {"a": [1]}},
        None,
        {"notes": None},
    ]
    assert not rentals.cache.exists("hash:1", "scores:1")


def test_a_document_whose_routing_changes_leaves_no_twin(rentals, search, index):
    view = {
        "index": index,
        "settings": {"number_of_shards": 5, "number_of_replicas": 0},
        "query": "SELECT title, minutes FROM shop.film WHERE id = :id",
    }
    rentals.declare(v=view | {"routing": "m{minutes}"})

    def copies(key):
        search.post(f"/{index}/_refresh")
        hits = search.post(f"/{index}/_search", json={"query": {"ids": {"values": [key]}}}).json()["hits"][
            "hits"
        ]
        return [(hit.get("_routing"), hit["_source"]["minutes"]) for hit in hits]

    assert synced(rentals, "v") == {}
    worker = rentals.open_view("v")
    for minutes in range(1, 9):
        rentals.sql(f"UPDATE film SET minutes = {minutes} WHERE id = 1")
        assert (worker.refresh(["1"]), copies("1")) == ({}, [(f"m{minutes}", minutes)])
    for routing in range(8):
        search.put(f"/{index}/_doc/2?routing={routing}", json={"title": "Le Phare", "minutes": 101})
    assert differences(rentals, "v", repair=True) == {"2": "stale"}
    assert copies("2") == [("m101", 101)]
    rentals.sql("UPDATE film SET minutes = NULL WHERE id = 1; DELETE FROM film WHERE id = 3")
    assert ("routing" in worker.refresh(["1", "3"])["1"], copies("3")) == (True, [])
    rentals.declare(v=view)
    assert (synced(rentals, "v"), copies("2"), count(search, index)) == ({}, [(None, 101)], 2)
    assert differences(rentals, "v") == {}


def test_views_share_an_index(rentals, search, index):
    def ids():
        search.post(f"/{index}/_refresh")
        return sorted(hit["_id"] for hit in search.get(f"/{index}/_search?size=99").json()["hits"]["hits"])

    film = {
        "index": index,
        "query": "SELECT title FROM shop.film WHERE id = :id",
        "mapping": {"title": "text"},
    }
    actor = {"index": index, "id": "actor-{id}", "query": "SELECT name FROM shop.actor WHERE id = :id"}
    stock = {"index": index, "id": "s{film_id}/{store_id}", "query": STOCK, "mapping": {"price": "double"}}
    daemon = rentals.start(film=film, actor=actor, stock=stock)
    rentals.change("DELETE FROM film WHERE id = 2; DELETE FROM actor WHERE id > 1; TRUNCATE film_actor")
    assert ids() == ["1", "3", "actor-1", "s1/1", "s1/2"]
    rentals.cdc("sync", "film", "--rebuild")
    assert (ids(), rentals.cdc("verify").count("all equal")) == (["1", "3", "actor-1", "s1/1", "s1/2"], 3)
    daemon.stop()

    # A removed view's documents stay, and those with a view's earlier ids go.
    rentals.start(film=film, stock=stock | {"id": "stock:{store_id}:{film_id}"})
    assert ids() == ["1", "3", "actor-1", "stock:1:1", "stock:2:1"]
    for other, words in [
        (actor | {"id": "1{id}"}, "could collide"),
        (actor | {"mapping": {"title": "keyword"}}, "`title`"),
    ]:
        rentals.declare(film=film, actor=other)
        with pytest.raises(ConfigError) as refusal:
            rentals.open_view("film").probe()
        assert words in refusal.value.hint
