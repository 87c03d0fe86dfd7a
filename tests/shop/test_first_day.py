"""A shop that has run on Canal and Spring listeners moves to cdc."""

import re
from contextlib import closing

import pytest

from cdc.sandbox import Redis, Valkey
from tests.apply.dead import count_dead_letters
from tests.shop.spring import VERSIONS, SpringListeners
from tests.shop.truth import (
    AD,
    SKU,
    SPU,
    wait_for_documents,
    wait_for_urls,
    wait_until_equal_to_mysql,
    watch_an_ad_come_and_go,
)
from tests.support.broker import texts
from tests.support.project import REPOSITORY
from tests.support.search import SEARCH_SERVERS
from tests.support.shop import Shop
from tests.support.waiting import wait_for_value, wait_until

TEXT_AND_KEYWORD = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
SHOP_MAPPING = {
    **{name: {"type": "keyword"} for name in ("id", "status", "categoryName", "brandName")},
    "name": {"type": "text", "analyzer": "cjk"},
    "price": {"type": "double"},
    "spuId": {"type": "long"},
    "spec": TEXT_AND_KEYWORD,
}


def search(shop, **request):
    shop.elasticsearch.post("/skuinfo/_refresh")
    return shop.elasticsearch.post("/skuinfo/_search", json=request).raise_for_status().json()


def assert_the_shops_search_works(shop, cheap, dear):
    def ids(**request):
        return [hit["_source"]["id"] for hit in search(shop, **request)["hits"]["hits"]]

    assert ids(query={"match": {"name": "手机"}}, sort=[{"price": "desc"}]) == [int(dear), int(cheap)]
    assert ids(query={"range": {"price": {"lte": 100}}}) == [int(cheap)]
    assert ids(query={"term": {"brandName": "小米"}}) == [int(cheap)]
    assert ids(query={"term": {"specMap.颜色.keyword": "黑色"}}) == [int(dear)]
    facets = {name: {"terms": {"field": name}} for name in ("brandName", "categoryName", "spec.keyword")}
    found = search(shop, aggs=facets)["aggregations"]
    assert {name: {bucket["key"] for bucket in found[name]["buckets"]} for name in facets} == {
        "brandName": {"华为", "小米"},
        "categoryName": {"手机"},
        "spec.keyword": {"{'颜色': '黑色'}", '{"颜色": "红色"}'},
    }


def add_two_phones(shop):
    product = shop.add_product(is_marketable="1")
    cheap = shop.add_sku(product, price=99, brand_name="小米", spec='{"颜色": "红色"}')
    return product, cheap, shop.add_sku(product, create_time="2019-05-01 08:00:00")


def test_the_first_start_fills_empty_views_and_the_shops_search_works(shop):
    _, cheap, dear = add_two_phones(shop)
    shop.add_sku(shop.add_product())
    shop.add_ad()
    shop.add_content(7, url="/second", sort_order=2)
    shop.add_content(7, url="/first", sort_order=1)
    shop.start()
    wait_until_equal_to_mysql(shop)
    assert shop.redis.get("ad_web_index_lb") == '[{"url":"/sale","image":"a.jpg"}]'
    assert shop.redis.ttl("ad_web_index_lb") == -1
    assert_the_shops_search_works(shop, cheap, dear)


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mariadb-10.11"])
def test_the_views_on_other_databases(new_project, mysql_flavor, broker, redis_server, opensearch, flavor):
    servers = {"broker": broker, "redis_server": redis_server, "opensearch": opensearch}
    shop = new_project(Shop, mysql=mysql_flavor(flavor), **servers)
    product, _, dear = add_two_phones(shop)
    shop.add_ad("首页")
    shop.start()
    shop.broker.publish("ad_update_queue", "😀")
    shop.add_content(7)
    shop.add_ad("TOP")
    shop.add_sku(product)
    shop.mysql.execute(f"DELETE FROM {SKU} WHERE id = '{dear}'")
    wait_until_equal_to_mysql(shop)
    verified = shop.cdc("verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr


@pytest.mark.parametrize(
    ("flavor", "cache", "search_server"),
    [("mysql-5.7", Redis, "elasticsearch-5.6"), ("mysql-8.4", Valkey, "opensearch-2")],
)
def test_the_first_day(new_project, servers, mysql_flavor, broker, cleanup, flavor, cache, search_server):
    targets = {"redis_server": servers.get(cache), "opensearch": servers.get(*SEARCH_SERVERS[search_server])}
    shop = new_project(Shop, mysql=mysql_flavor(flavor), broker=broker, **targets)
    sql = shop.mysql.execute
    # What the old system left: Spring's queues, its index with a ghost, and a stale key.
    page_service = cleanup.enter_context(closing(SpringListeners(broker, "page_create_queue")))
    shop.elasticsearch.put("/skuinfo", json={"mappings": {"properties": SHOP_MAPPING}}).raise_for_status()
    phones, cheap, dear = add_two_phones(shop)
    shop.elasticsearch.put("/skuinfo/_doc/404", json={"id": 404, "spuId": int(phones)}).raise_for_status()
    shop.redis.set("ad_retired", '[{"url":"/old","image":"old.jpg"}]')

    daemon = shop.start()
    assert "only --adopt removes it" in shop.cdc("verify", "--repair").stdout
    repair = shop.cdc("verify", "--repair", "--adopt")
    assert repair.returncode == 0, repair.stderr
    assert "search: extra 404 (repaired)" in repair.stdout
    assert "ads: extra retired (repaired)" in repair.stdout
    wait_until_equal_to_mysql(shop, timeout=0)
    assert_the_shops_search_works(shop, cheap, dear)
    assert sorted(shop.elasticsearch.mapping("skuinfo")["_meta"]) == ["cdc_claim", "cdc_memo"]

    ad = shop.add_ad("top")
    wait_for_urls(shop, "ad_top", "/sale")
    sql(f"UPDATE {AD} SET position = 'side' WHERE id = {ad}")
    wait_for_urls(shop, "ad_side", "/sale")
    wait_for_urls(shop, "ad_top")
    sql(f"DELETE FROM {AD} WHERE id = {ad}")
    wait_for_value(lambda: shop.redis.get("ad_side"), "[]")

    watch_an_ad_come_and_go(shop, "flash")

    shop.add_ad("other", url="/other")
    shop.add_ad("x' OR '1'='1", url="/own")
    wait_for_urls(shop, "ad_x' OR '1'='1", "/own")

    product = shop.add_product()
    first, second, _ = shop.add_sku(product), shop.add_sku(product), shop.add_sku(product, status="2")
    marker = shop.add_sku(phones)  # behind the others in their queue
    wait_for_documents(shop, cheap, dear, marker)
    sql(f"DELETE FROM {SKU} WHERE spu_id = '{phones}'")
    sql(f"UPDATE {SPU} SET status = '1', is_marketable = '1' WHERE id = '{product}'")
    wait_for_documents(shop, first, second)
    assert page_service.take(1) == {"page_create_queue": [product]}

    sql(f"DELETE FROM {SKU} WHERE spu_id = '{product}'")
    first, second = shop.add_sku(product), shop.add_sku(product)
    wait_for_documents(shop, first, second)

    sql(f"UPDATE {SKU} SET price = 1 WHERE id = '{first}'")
    sql(f"UPDATE {SKU} SET status = '2' WHERE id = '{second}'")
    wait_for_value(lambda: {key: each["price"] for key, each in shop.documents().items()}, {first: 1})

    flips = (f"UPDATE {SPU} SET is_marketable = '{n % 2}' WHERE id = '{product}'" for n in range(51))
    sql("; ".join(flips))
    assert page_service.take(25) == {"page_create_queue": [product] * 25}
    kept = shop.add_sku(phones)
    wait_for_documents(shop, kept)

    for queue in ("search_add_queue", "search_del_queue"):
        broker.publish(queue, "all", "1", "9" * 20)

    shop.redis.flushall()
    wait_for_urls(shop, "ad_other", "/other")

    sql("""INSERT INTO changgou_user.tb_user (username, password, created, updated)
           VALUES ('ann', 'hash-of-a-secret', NOW(), NOW())""")
    shop.add_ad("last")
    wait_until_equal_to_mysql(shop)
    assert shop.cdc("verify").returncode == 0
    assert daemon.stop() == 0
    assert "hash-of-a-secret" not in daemon.log
    # With the daemon gone, anything that it had not acknowledged would be back.
    assert {queue: broker.depth(queue) for queue in broker.queues() if broker.depth(queue)} == {}
    assert count_dead_letters(shop, broker) == 0


def test_changes_made_while_the_daemon_is_dead_are_applied_after_its_restart(shop):
    daemon = shop.start()
    ad = shop.add_ad("top")
    product, cheap, dear = add_two_phones(shop)
    wait_for_documents(shop, cheap, dear)
    wait_for_urls(shop, "ad_top", "/sale")

    daemon.kill()
    shop.mysql.execute(f"UPDATE {AD} SET position = 'side' WHERE id = {ad}")
    shop.add_content(3)
    shop.shelve(product, on=False)
    other = shop.add_product()
    sku = shop.add_sku(other)
    shop.shelve(other)
    shop.start()
    wait_for_documents(shop, sku)
    wait_until_equal_to_mysql(shop)


def test_a_shop_that_keeps_its_own_ad_update_and_java_consumers(shop, http_target):
    shipped = (REPOSITORY / "listeners/ads.toml").read_text()
    alternative = re.sub("(?m)^# ", "", shipped[shipped.index("# [consumer.ads]") :])
    shop.listeners(alternative.replace("http://127.0.0.1:8080", http_target.url), "ads")
    for name in ("search", "content"):
        (shop.path / f"listeners/{name}.toml").unlink()
    shop.configure(redis=None, elasticsearch=None)

    def ad_update(request):
        position = request.query["position"]
        shop.redis.set(
            position, len(shop.mysql.execute(f"SELECT 1 FROM {AD} WHERE position = %s", [position]))
        )
        return 200

    http_target.default = ad_update
    daemon = shop.start()
    ad = shop.add_ad("首页 & top")
    wait_for_value(lambda: shop.redis.get("首页 & top"), "1")
    daemon.kill()
    shop.mysql.execute(f"UPDATE {AD} SET position = 'side' WHERE id = {ad}")
    shop.start()
    wait_for_value(lambda: shop.redis.mget("首页 & top", "side"), ["0", "1"])
    assert {(request.method, request.path) for request in http_target.requests} == {("GET", "/ad_update")}

    product = shop.add_product(is_marketable="1")
    shop.add_sku(product)
    assert texts(shop.broker.take("search_add_queue")) == [product]
    wait_until(
        lambda: not [queue for queue in shop.broker.queues() if "search." in queue or "content" in queue]
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_springs_listeners_take_strings_from_the_three_queues(shop, cleanup, version):
    for name in ("ads", "search", "content"):
        (shop.path / f"listeners/{name}.toml").unlink()
    shop.configure(redis=None, elasticsearch=None)
    shop.start()  # first, so that Spring meets cdc's declarations
    queues = ("ad_update_queue", "search_add_queue", "search_del_queue")
    spring = cleanup.enter_context(closing(SpringListeners(shop.broker, *queues, version=version)))
    ad = shop.add_ad("首页 'top'")
    shop.mysql.execute(f"UPDATE {AD} SET position = 'side' WHERE id = {ad}")
    product = shop.add_product()
    shop.shelve(product)
    shop.shelve(product, on=False)
    assert spring.take(5) == {
        "ad_update_queue": ["首页 'top'", "首页 'top'", "side"],
        "search_add_queue": [product],
        "search_del_queue": [product],
    }
