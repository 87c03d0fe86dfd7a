"""What is particular to Redis: shapes, expiry, announcements, ownership and reading through."""

import pytest

from cdc.apply.redis.read_through import read_through
from cdc.apply.views.backfill import backfill
from cdc.errors import CdcError
from cdc.sandbox import free_port


def entries_in(cache):
    """With any fence or signature that belongs to none of them."""
    names = {name for name in cache.keys() if not name.startswith("cdc:claim:")}  # noqa: SIM118
    return sorted(name for name in names if name.removeprefix("cdc:own:") not in names - {name})


@pytest.fixture
def announced(cache):
    """Gives the names that were published since it was last called."""
    with cache.pubsub() as channel:
        channel.subscribe("cdc:invalidate")
        channel.get_message(timeout=30)

        def take():
            cache.publish("cdc:invalidate", "end")
            return list(iter(lambda: channel.get_message(timeout=30)["data"], "end"))

        yield take


def test_a_change_is_announced_and_a_repeat_is_not(catalogue, cache, open_view, announced):
    shop = catalogue()
    shop.declare_view('redis = "price:{id}"\nshape = "value"', "price")
    view = open_view()
    view.refresh(["1", "2", "404"])
    assert announced() == ["price:1", "price:2", "price:404"]  # a reader may hold what Redis has lost
    assert cache.get("price:1") == "9.50"
    shop.execute("UPDATE product SET price = 1 WHERE id = 1")
    view.refresh(["1", "2"])
    assert announced() == ["price:1"]
    shop.execute("DELETE FROM product WHERE id = 2")
    view.refresh(["2"])
    assert announced() == ["price:2"]
    assert entries_in(cache) == ["price:1"]


def test_a_ttl_is_set_and_goes_when_it_is_taken_out_of_the_view(catalogue, cache, open_view):
    shop = catalogue()
    shop.declare_view('redis = "p:{id}"\nttl = "1h"')
    view = open_view()
    view.refresh(["1"])
    assert 3000 < cache.ttl("p:1") <= 3600
    view.target.loss()
    view.target.note_backfill()

    shop.declare_view('redis = "p:{id}"')
    view = open_view()
    assert view.target.loss().removes_extras
    view.refresh(["1"])
    assert cache.ttl("p:1") == -1


def test_an_on_demand_view_is_filled_by_readers_and_emptied_by_changes(
    catalogue, cache, open_view, announced
):
    shop = catalogue()
    shop.declare_view('redis = "p:{id}"\nshape = "row"\non_demand = true\nttl = 60', "name")
    view = open_view()
    list(backfill(view, remove_extras=False))
    assert entries_in(cache) == []
    assert read_through(view, "1").value == b'{"name":"product 1"}'
    assert cache.get("p:1") == '{"name":"product 1"}'
    announced()
    view.refresh(["1", "2"])
    assert entries_in(cache) == []
    assert announced() == ["p:1", "p:2"]


def test_emptying_an_on_demand_view_deletes_nothing_of_others(catalogue, cache, open_view):
    catalogue().declare_view('redis = "p:{id}"\nshape = "row"\non_demand = true', "name")
    view = open_view()
    read_through(view, "1")
    cache.mset({"p:2": '{"old":1}', "p:404": '{"theirs":1}'})
    (step,) = backfill(view, remove_extras=True)
    assert step.counts == {"written": 1, "removed": 1, "foreign": 1}
    assert cache.mget("p:1", "p:2", "p:404") == [None, '{"name":"product 2"}', '{"theirs":1}']


def test_a_read_that_races_with_a_change_stores_nothing_stale(catalogue, cache, open_view):
    shop = catalogue()
    shop.declare_view('redis = "p:{id}"\non_demand = true')
    reader = open_view()
    read = reader.entries

    def read_and_be_overtaken(*arguments):
        entries = read(*arguments)
        shop.execute("UPDATE product SET name = 'new'")
        open_view().refresh(["1"])
        return entries

    reader.entries = read_and_be_overtaken
    assert b"product 1" in read_through(reader, "1").value
    assert entries_in(cache) == []


@pytest.mark.parametrize(("columns", "nothing"), [("name", b"[]"), ("COUNT(*) AS n", b'[{"n":0}]')])
def test_reads_of_made_up_keys_leave_nothing_in_redis(catalogue, cache, open_view, columns, nothing):
    catalogue().declare_view('redis = "p:{id}"', columns)
    view = open_view()
    assert {read_through(view, str(number)).value for number in range(100, 150)} == {nothing}
    assert {read_through(view, key).value for key in ("01", "1 ", "one", "", "1 OR 1")} == {b"[]"}
    assert entries_in(cache) == []


def test_a_key_whose_rows_fail_is_not_read_as_one_with_none(catalogue, cache, open_view):
    shop = catalogue()
    shop.execute("ALTER TABLE product MODIFY name VARCHAR(40) CHARSET latin1")
    shop.declare("""
        [view.v]
        table = "shop.product"
        key = "name"
        redis = "p:{name}"
        query = "SELECT JSON_LENGTH(IF(id = 2, name, '[]')) AS n FROM shop.product WHERE name = :name"
    """)
    view = open_view()
    with pytest.raises(CdcError, match="MySQL error 3141"):
        read_through(view, "product 2")
    assert read_through(view, "😀") == (b"[]", False)


def test_a_read_is_answered_while_redis_is_away(catalogue, project, open_view):
    project.use(redis=f"redis://127.0.0.1:{free_port()}")
    catalogue().declare_view('redis = "p:{id}"', "name")
    assert read_through(open_view(), "2").value == b'[{"name":"product 2"}]'


def test_an_adoption_takes_only_what_could_be_the_views(catalogue, cache, open_view):
    shop = catalogue()
    shop.declare("""
        [view.brand]
        table = "shop.brand"
        key = "name"
        redis = "b[1]:{name}"
        shape = "row"
        query = "SELECT id FROM shop.brand WHERE name = :name"

        [view.maker]
        table = "shop.brand"
        key = "name"
        redis = "b[1]:{name}:maker"
        query = "SELECT maker_id FROM shop.brand WHERE name = :name"
    """)
    others = {"b1:x": "{}", "b[1]:hits": "17", "b[1]:note": "keep", "b[1]:gone:maker": "[{}]", "a": "[]"}
    cache.mset(others | {"b[1]:gone": '{"id":9}', b"b[1]:\xff": "{}"})
    cache.hset("b[1]:hash", "a", "b")
    cache.rpush("b[1]:Acme", "a list where the view's string belongs")
    list(backfill(open_view("brand", adopts=True), remove_extras=True))
    assert cache.mget("b[1]:gone", "b[1]:Acme", b"b[1]:\xff") == [None, '{"id":1}', "{}"]
    assert cache.mget(others) == list(others.values())
    assert cache.hgetall("b[1]:hash") == {"a": "b"}


def test_an_adoption_removes_a_number_that_is_spelt_as_no_row_spells_it(catalogue, cache, open_view):
    catalogue(1).declare_view('redis = "p:{id}"')
    cache.mset({"p:01": "[{}]", "p:index": "[{}]"})
    list(backfill(open_view(adopts=True), remove_extras=True))
    assert entries_in(cache) == ["p:1", "p:index"]


def test_several_rows_where_one_is_declared_are_refused(catalogue, cache, open_view):
    catalogue().declare("""
        [view.v]
        table = "shop.product"
        key = "brand_id"
        redis = "b:{brand_id}"
        shape = "row"
        query = "SELECT name FROM shop.product WHERE brand_id = :brand_id"
    """)
    assert open_view().refresh(["1", "2"]) == {"1": "the query gave 2 rows, and this `shape` holds one"}
    assert entries_in(cache) == ["b:2"]
