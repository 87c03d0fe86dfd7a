"""Many tables of one form, in several databases, behind one view."""

import json

import pytest

from tests.apply.catalogue import count, document

ORDER = "(id INT PRIMARY KEY, member_id INT, total INT, INDEX (member_id))"


@pytest.fixture
def shards(rentals, cleanup):
    for database in ("shop_0", "shop_1"):
        rentals.sql(f"""
            CREATE DATABASE {database};
            CREATE TABLE {database}.order_0 {ORDER}; CREATE TABLE {database}.order_1 {ORDER};
            CREATE TABLE {database}.member (id INT PRIMARY KEY, name VARCHAR(9));
            INSERT INTO {database}.member VALUES (1, 'in {database[-1]}')
        """)
        cleanup.callback(rentals.sql, f"DROP DATABASE {database}")
    rentals.sql("""
        INSERT INTO shop_0.order_0 VALUES (1, 1, 10); INSERT INTO shop_0.order_1 VALUES (2, 1, 20);
        INSERT INTO shop_1.order_0 VALUES (3, 1, 30)
    """)
    return rentals


def over_shards(query, **keys):
    return {"table": "shop_*.order_*", "query": query, **keys}


def test_shards_are_one_table(shards, search, index):
    one, by_member = "SELECT total FROM {table} WHERE id = :id", "FROM {table} WHERE member_id = :id"
    joined = (
        "SELECT m.name, '{table}' AS shard FROM {table} o JOIN {database}.member m "
        "ON m.id = o.member_id WHERE o.id = :id"
    )
    shards.start(
        orders=over_shards(one, index=index),
        each=over_shards(one, redis="each:{table}:{id}", shape="value"),
        latest=over_shards(f"SELECT id {by_member} ORDER BY id DESC LIMIT 2"),
        spent=over_shards(f"SELECT SUM(total) {by_member}", shape="value"),
        named=over_shards(joined, shape="row"),
        city=over_shards(
            "SELECT s.city FROM {table} o JOIN shop.store s ON s.id = o.member_id WHERE o.id = :id",
            shape="value",
        ),
        all=over_shards("SELECT COUNT(*) FROM {table}", redis="all", shape="value"),
    )
    assert [document(search, index, key) for key in (1, 2, 3)] == [{"total": total} for total in (10, 20, 30)]
    assert [shards.entry(name) for name in ("latest:1", "spent:1", "all")] == [[{"id": 3}, {"id": 2}], 60, 3]

    shards.change(f"""
        CREATE TABLE shop_1.order_7 {ORDER}; INSERT INTO shop_1.order_7 VALUES (4, 1, 40);
        UPDATE shop_1.member SET name = 'renamed'; UPDATE store SET city = 'Gent'; DELETE FROM shop_0.order_1
    """)
    assert [document(search, index, key) for key in (2, 4)] == [None, {"total": 40}]
    assert shards.entry("named:4") == {"name": "renamed", "shard": shards.named("shop_1.order_7")}
    assert (shards.entry("named:1")["name"], shards.cache.get("city:3")) == ("in 0", "Gent")
    assert [shards.entry(name) for name in (shards.named("each:shop_1.order_7:4"), "spent:1")] == [40, 80]

    # A row that moves is in two shards for a moment, and its old one then loses it.
    shards.change("INSERT INTO shop_1.order_1 VALUES (1, 1, 11)")
    letters = json.loads(shards.cdc("dead", "list", "--json", "--source", "orders").partition("\n")[0])
    assert "2 rows" in json.dumps(letters)
    assert document(search, index, 1) == {"total": 10}
    assert "orders: unfit 1" in shards.cdc("verify", "orders", code=1)
    shards.change("DELETE FROM shop_0.order_0; DROP TABLE shop_1.order_7")
    assert (document(search, index, 1), count(search, index)) == ({"total": 11}, 2)
    assert sorted(shards.cache.keys("each:*")) == [
        shards.named(f"each:shop_1.{it}") for it in ("order_0:3", "order_1:1")
    ]
    assert shards.cdc("verify").count("all equal") == 7


def test_a_table_that_only_looks_like_a_shard_is_named(shards):
    shards.sql("CREATE TABLE shop_1.order_notes (note TEXT)")
    shards.declare(v=over_shards("SELECT total FROM {table} WHERE id = :id"))
    assert "such as shop_1.order_notes" in shards.cdc("check", code=1)
