import json

import pytest

from cdc import starter
from cdc.load import load_pipeline, load_settings
from tests.edge.edges import CHANNEL
from tests.edge.products import add_recipe
from tests.support.broker import texts
from tests.support.waiting import wait_for_value, wait_until

USER = "changgou_user.tb_user"


def heard(subscription, count):
    """The next `count` messages."""

    def next_text():
        return wait_until(lambda: subscription.get_message(ignore_subscribe_messages=True, timeout=1))["data"]

    return [next_text() for _ in range(count)]


def subscribe(shop, cleanup, channel):
    subscription = cleanup.enter_context(shop.redis.pubsub())
    subscription.subscribe(channel)
    assert subscription.get_message(timeout=30)["type"] == "subscribe"
    return subscription


def add_user(shop, name):
    shop.insert(
        USER, username=name, password="old hash", status="1", created="2020-01-01", updated="2020-01-01"
    )


def test_all_recipes_fit_in_one_project(project):
    recipes = [argument for name in starter.recipe_names() for argument in ("--recipe", name)]
    assert project.cdc("init", "shop", *recipes).returncode == 0
    pipeline = load_pipeline(load_settings(project.path / "shop/cdc.toml"))
    files = {each.origin.file.stem for each in (*pipeline.listeners, *pipeline.consumers)}
    assert files > set(starter.recipe_names())


def test_drop_cached_deletes_objects_pages_and_pages_by_url(shop):
    def cache(product):
        names = {f"spu:{product}", f"page:item:{product}", f"page:/item/{product}.html"}
        urls = [f"/search?q=手机&near={product}&page={number}" for number in range(1500)]
        shop.redis.sadd(f"urls:spu:{product}", *urls)
        shop.redis.mset(dict.fromkeys([*names, *(f"page:{url}" for url in urls)], "cached"))

    def cached():
        return {name for pattern in ("s?u:*", "page:*", "urls:*") for name in shop.redis.keys(pattern)}

    changed, other = shop.add_product(id="*"), shop.add_product()
    sku = shop.add_sku(changed)
    add_recipe(shop, "drop-cached")
    shop.start()
    cache(other)
    untouched = cached()

    cache(changed)
    shop.mysql.execute("UPDATE changgou_goods.tb_spu SET name = 'new' WHERE id = '*'")
    wait_for_value(cached, untouched)

    cache(changed)
    shop.redis.hset(f"sku:{sku}", "price", 1)
    shop.mysql.execute("DELETE FROM changgou_goods.tb_sku")
    wait_for_value(cached, untouched | {"spu:*"})


def test_applications_are_told_by_pubsub_and_by_fanout(shop, cleanup):
    add_recipe(shop, "notify-pubsub")
    add_recipe(shop, "notify-fanout")
    shop.start()
    subscriptions = [subscribe(shop, cleanup, "evict") for _ in range(2)]
    product = shop.add_product()
    names = [f"spu:{product}", f"sku:{shop.add_sku(product)}"]
    for subscription in subscriptions:
        assert sorted(heard(subscription, 2)) == sorted(names)
    for queue in ("evict_app_1", "evict_app_2"):
        assert texts(shop.broker.take(queue, 2)) == names


def test_end_sessions_logs_out_just_the_users_it_should(shop, cleanup):
    changes = {
        "ann": "SET points = 5, last_login_time = NOW()",
        "bob": "SET password = 'new hash'",
        "张 三": "SET status = '0'",
        "*": "SET username = 'star'",
    }
    for name in (*changes, "deleted"):
        add_user(shop, name)
        for device in ("phone", "laptop"):
            shop.redis.hset(f"session:{name}-{device}", "user", name)
            shop.redis.sadd(f"user_sessions:{name}", f"{name}-{device}")
    add_recipe(shop, "end-sessions")
    daemon = shop.start()
    announcements = subscribe(shop, cleanup, CHANNEL)
    for name, change in changes.items():
        shop.mysql.execute(f"UPDATE {USER} {change} WHERE username = %s", [name])
    shop.mysql.execute(f"DELETE FROM {USER} WHERE username = 'deleted'")

    left = {"session:ann-phone", "session:ann-laptop", "user_sessions:ann"}
    wait_for_value(lambda: set(shop.redis.keys("session:*") + shop.redis.keys("user_sessions:*")), left)
    shop.redis.publish(CHANNEL, "no session's key came before this")
    assert heard(announcements, 1) == ["no session's key came before this"]
    assert "hash" not in daemon.log


@pytest.mark.parametrize(
    ("member_format", "member"), [("java", b"\xac\xed\x00\x05t\x00\x03abc"), ("json", json.dumps("abc"))]
)
def test_session_ids_may_be_serialised_and_what_does_not_fit_is_dead_lettered(shop, member_format, member):
    members = f'members = ["session:{{id}}", "expires:{{id}}"]\nmember_format = "{member_format}"'
    add_recipe(shop, "end-sessions", {'members = "session:{id}"': members})
    for name in ("ann", "bob"):
        add_user(shop, name)
    shop.redis.mset({"session:abc": 1, "expires:abc": 1, "user_sessions:bob": "not a set"})
    shop.redis.sadd("user_sessions:ann", member, "plain")
    shop.start()
    shop.mysql.execute(f"UPDATE {USER} SET password = 'new hash'")
    wait_for_value(lambda: shop.redis.exists("session:abc", "expires:abc"), 0)

    def both_are_parked():
        parked = shop.cdc("dead", "list").stdout
        assert "member_format" in parked and "needs a set" in parked, parked
        return True

    wait_until(both_are_parked)
    assert shop.redis.smembers("user_sessions:ann") == {"plain"}
