"""What can go wrong between the queue and the target, on the shop as shipped."""

import time

import pytest

from tests.apply.dead import count_dead_letters, take_dead_letters
from tests.shop.truth import (
    AD,
    CONTENT,
    SKU,
    SPU,
    wait_for_documents,
    wait_for_urls,
    wait_until_equal_to_mysql,
    watch_an_ad_come_and_go,
)
from tests.support.replication import GTID_OPTIONS
from tests.support.shop import Shop
from tests.support.waiting import wait_for_value, wait_until


def stock(shop):
    """Something for each view. Returns a product on sale and its SKU."""
    shop.add_ad("top")
    shop.add_content(1)
    product = shop.add_product(is_marketable="1")
    return product, shop.add_sku(product)


def wait_for_first_fills(daemon, views=("ads", "content", "search")):
    def filled():
        lines = [line for line in daemon.log.splitlines() if '"filled"' in line]
        return all(any(f'"{view}"' in line for line in lines) for view in views)

    wait_until(filled)


def test_no_ghost_outlives_its_row(shop):
    daemon = shop.start()
    wait_for_first_fills(daemon)
    sql = shop.mysql.execute
    product, sku = stock(shop)
    unsold = shop.add_product()
    wait_for_documents(shop, sku)

    sql(f"UPDATE {SKU} SET spu_id = '{unsold}' WHERE id = '{sku}'")
    wait_for_documents(shop)
    sql(f"UPDATE {SKU} SET spu_id = '{product}', id = '7' WHERE id = '{sku}'")
    wait_for_documents(shop, "7")

    # The messages say nothing but "look again": here in the wrong order, and against the truth.
    shop.elasticsearch.put("/skuinfo/_settings", json={"refresh_interval": -1}).raise_for_status()
    shop.elasticsearch.put("/skuinfo/_doc/8", json={"spuId": int(product)}).raise_for_status()
    shop.broker.publish("search_add_queue", unsold)
    shop.broker.publish("search_del_queue", product)
    wait_for_value(lambda: shop.elasticsearch.get("/skuinfo/_doc/8").status_code, 404)
    wait_for_documents(shop, "7")

    sql(f"DELETE FROM {SPU} WHERE id = '{product}'")
    wait_for_documents(shop)


def test_odd_keys_are_plain_data_and_bad_ones_hold_up_no_other(shop):
    shop.start()
    positions = ["all", "it's", '"', "100%", "a/b", "..", "a b", "首页", "\\", "", "web", "WEB", "web "]
    for position in positions:
        shop.add_ad(position, url=f"/{position}")
    shop.add_ad(None)
    shop.broker.publish("ad_update_queue", "Web", b"\xff\xfe", "😀", "x" * 5000)
    shop.add_content(1)
    shop.broker.publish(f"cdc.{shop.name}.content", "01", "one")
    for position in positions:
        wait_for_urls(shop, f"ad_{position}", f"/{position}")
    wait_for_urls(shop, "ad_Web")
    reasons = take_dead_letters(shop, shop.broker, 4)
    assert "UTF-8" in reasons[b"\xff\xfe"]
    assert "collations" in reasons["😀".encode()]
    assert "5000 bytes" in reasons[b"x" * 5000]
    assert "whole number" in reasons[b"one"]
    wait_for_value(lambda: shop.redis.keys("content_*"), ["content_1"])
    shop.mysql.execute(f"UPDATE {AD} SET url = '/new' WHERE position = 'web'")
    for position in ("web", "WEB", "web "):
        wait_for_urls(shop, f"ad_{position}", "/new")
    assert shop.cached("ad_Web") == []

    product = shop.add_product()
    good = shop.add_sku(product, spec="{'版本': '2019-01-01', 'a.b': 1, '': 'x'}")
    other = shop.add_sku(product, spec='{"版本": "new", "a": {"c": 1}}')
    malformed = shop.add_sku(product, spec="{'颜色':")
    shop.shelve(product)
    shop.add_sku(shop.add_product(id="not-a-long", is_marketable="1"), id="rejected")
    wait_for_documents(shop, good, other, malformed)
    documents = shop.documents()
    assert documents[good]["specMap"] == {"版本": "2019-01-01", "a_b": "1"}
    assert documents[other]["specMap"] == {"版本": "new", "a": '{"c":1}'}
    assert not {"spec", "specMap"} & set(documents[malformed])
    assert "spuId" in take_dead_letters(shop, shop.broker, 1)[b"rejected"]
    assert "not a JSON object" in shop.daemons[0].log


def test_outages_are_waited_out_and_dead_letter_nothing(shop, proxy, mysql, redis_server, opensearch):
    links = {"redis": proxy(redis_server), "elasticsearch": proxy(opensearch)}
    links |= {"mysql": proxy(mysql), "rabbitmq": proxy(shop.broker)}
    shop.use(**links)
    daemon = shop.start()
    for name, link in links.items():
        link.cut(refuse=True)
        stock(shop)
        daemon.wait_for_log(f"at 127.0.0.1:{link.port} does not answer")
        link.thaw()
        wait_until_equal_to_mysql(shop)
        assert daemon.is_running(), name
    assert count_dead_letters(shop, shop.broker) == 0

    for name in ("redis", "elasticsearch"):
        links[name].cut(refuse=True)
    stock(shop)
    wait_until(lambda: not daemon.is_ready())
    assert daemon.stop(timeout=20) == 0


def test_what_is_emptied_deleted_or_truncated_is_made_right(shop, redis_server):
    daemon = shop.start()
    wait_for_first_fills(daemon)
    stock(shop)
    wait_until_equal_to_mysql(shop)

    redis_server.kill()
    redis_server.start()
    shop.elasticsearch.delete("/skuinfo").raise_for_status()
    shop.add_sku(shop.add_product(is_marketable="1"))
    wait_until(lambda: shop.elasticsearch.get("/skuinfo/_count").json().get("count") == 2)
    wait_until_equal_to_mysql(shop)
    fields = shop.elasticsearch.get("/skuinfo/_mapping").json()["skuinfo"]["mappings"]["properties"]
    assert (fields["brandName"], fields["name"]["analyzer"]) == ({"type": "keyword"}, "cjk")

    shop.mysql.execute(f"TRUNCATE {AD}; TRUNCATE {CONTENT}; TRUNCATE {SPU}")
    wait_for_urls(shop, "ad_top")
    wait_for_urls(shop, "content_1")
    wait_for_documents(shop)

    # A change whose message went down with its queue.
    shop.mysql.execute(
        f"SET sql_log_bin = 0; INSERT INTO {CONTENT} (category_id, url, status) VALUES (2, '/', '1')"
    )
    shop.broker.delete(f"cdc.{shop.name}.content")
    wait_for_urls(shop, "content_2", "/")


def test_views_wait_through_a_restore_that_changes_the_types(shop):
    daemon = shop.start()
    stock(shop)
    wait_until_equal_to_mysql(shop)
    shop.mysql.execute("DROP DATABASE changgou_goods; DROP DATABASE changgou_business")
    daemon.wait_for_log("cannot be read")
    shop.mysql.load_shop_schema()
    shop.mysql.execute(
        f"ALTER TABLE {SPU} MODIFY id BIGINT; ALTER TABLE {SKU} MODIFY id BIGINT, MODIFY spu_id BIGINT"
    )
    product, _ = stock(shop)
    neighbour = shop.add_product()
    shop.add_sku(neighbour)
    wait_until_equal_to_mysql(shop)
    shop.shelve(neighbour)
    shop.shelve(product, on=False)
    wait_until_equal_to_mysql(shop)
    assert count_dead_letters(shop, shop.broker) == 0


def test_an_optional_view_is_idle_until_its_table_exists(shop):
    shop.mysql.execute("DROP DATABASE changgou_content")
    daemon = shop.start()
    verified = shop.cdc("verify", "content")
    assert (verified.returncode, verified.stdout) == (0, "content: idle until its table exists\n")
    shop.mysql.load_shop_schema()
    shop.add_content(4)
    wait_for_urls(shop, "content_4", "/news")
    assert '"waiting"' not in daemon.log


def test_ads_start_and_end_by_the_databases_clock_and_zone(shop, cleanup):
    sql = shop.mysql.execute
    sql("SET GLOBAL time_zone = '+08:00'")
    cleanup.callback(sql, "SET GLOBAL time_zone = SYSTEM")
    product = shop.add_product(is_marketable="1")
    sku = shop.add_sku(product, create_time="1970-01-02 08:00:00")
    daemon = shop.start(env={"TZ": "America/New_York"})
    wait_for_first_fills(daemon)
    assert shop.documents()[sku]["createTime"] == 86_400_000

    watch_an_ad_come_and_go(shop, "soon")

    sql(f"""INSERT INTO {AD} (position, status, url, start_time, end_time)
            VALUES ('overnight', '1', '/', NOW() - INTERVAL 1 SECOND, NOW() + INTERVAL 1 SECOND)""")
    wait_until(lambda: shop.cached("ad_overnight") is not None)
    daemon.kill()
    is_over = f"SELECT NOW() > end_time + INTERVAL 1 SECOND FROM {AD} WHERE position = 'overnight'"
    wait_for_value(lambda: sql(is_over), [(1,)])
    shop.start()
    wait_for_urls(shop, "ad_overnight")


@pytest.mark.parametrize("options", [(), GTID_OPTIONS], ids=["positions", "gtids"])
def test_a_commit_that_is_in_the_binlog_long_before_it_can_be_read_leaves_nothing_stale(
    new_project, new_mysql, broker, redis_server, opensearch, cleanup, options
):
    # With no replica to answer, each commit waits out the timeout between the binlog and the engine.
    mysql = new_mysql("mysql-8.4", "--plugin-load-add=semisync_source.so", *options)
    shop = new_project(Shop, mysql=mysql, broker=broker, redis_server=redis_server, opensearch=opensearch)
    product, _ = stock(shop)
    wait_for_first_fills(shop.start())
    wait_until_equal_to_mysql(shop)
    mysql.execute("SET GLOBAL rpl_semi_sync_source_timeout = 1500, GLOBAL rpl_semi_sync_source_enabled = ON")
    started = time.monotonic()
    mysql.execute(f"""BEGIN; UPDATE {AD} SET url = '/late';
                      UPDATE {SPU} SET is_marketable = '0' WHERE id = '{product}'; COMMIT""")
    assert time.monotonic() - started > 1, "the commit was not held back, so this test shows nothing"
    wait_for_urls(shop, "ad_top", "/late")
    wait_for_documents(shop)
