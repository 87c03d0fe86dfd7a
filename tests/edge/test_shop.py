"""nginx, the daemon, MySQL, RabbitMQ and Redis together."""

import json
import time
from contextlib import contextmanager

from cdc.transport.backfills import REPAIR_HEADER
from tests.edge.edges import PROMPTLY, ad_read, source
from tests.support.waiting import wait_for_value, wait_until

AD = "changgou_business.tb_ad"
ODD_POSITIONS = [
    "x' OR '1'='1",
    '"',
    "100%",
    "%41",
    "a/../b",
    "a b",
    "a+b",
    "a&b=c",
    "首页",
    "all",
    "a\r\nb",
    "",
]


def set_url(shop, ad, url):
    shop.mysql.execute(f"UPDATE {AD} SET url = %s WHERE id = %s", [url, ad])


def start_filled(shop):
    """Once no first fill can write a key any more."""
    daemon = shop.start()
    shop.broker.publish(f"cdc.{shop.name}.ads.repair", "", headers={REPAIR_HEADER: "the last request"})
    daemon.wait_for_log("the last request")
    wait_until(lambda: (log := daemon.log).count('"filling"') == log.count('"filled"'))
    return daemon


@contextmanager
def logged_queries(mysql):
    """Gives a function that counts the statements so far that hold some text."""
    mysql.execute("SET sql_log_bin = 0; TRUNCATE mysql.general_log; SET GLOBAL log_output = 'TABLE'")
    mysql.execute("SET GLOBAL general_log = 1")
    count = "SELECT COUNT(*) FROM mysql.general_log WHERE INSTR(argument, %s) AND user_host LIKE 'cdc%%'"
    try:
        yield lambda text: mysql.execute(count, [text])[0][0]
    finally:
        mysql.execute("SET GLOBAL general_log = 0")


def test_edits_show_on_two_edges_with_no_wait_for_an_expiry(shop, redis_server, new_edge):
    edges = [new_edge(redis_server, shop) for _ in range(2)]
    shop.start()

    def all_hold(position, urls):
        for edge in edges:
            edge.wait_until_it_holds(position, urls)

    all_hold("top", [])
    assert shop.cached("ad_top") is None
    ad = shop.add_ad("top", url="/1")
    all_hold("top", ["/1"])
    set_url(shop, ad, "/2")
    all_hold("top", ["/2"])
    shop.mysql.execute(f"UPDATE {AD} SET position = 'side'")
    all_hold("top", [])
    all_hold("side", ["/2"])

    assert edges[0].get("/read_content?id=7").json() == []
    shop.add_content(7)
    banners = [{"url": "/news", "pic": "n.jpg"}]
    wait_for_value(lambda: edges[0].get("/read_content?id=7").json(), banners, PROMPTLY)
    shop.redis.set("content_7", "[]")
    assert edges[0].get("/update_content?id=07").json() == {"flag": True}
    assert shop.cached("content_7") == banners
    assert edges[0].get("/update_content?id=seven").status_code == 422


def test_any_text_is_a_key_with_only_its_own_rows(shop, redis_server, new_edge):
    for number, position in enumerate(["top", *ODD_POSITIONS]):
        shop.add_ad(position, url=f"/{number}")
    shop.add_content(7)
    edge = new_edge(redis_server, shop)
    start_filled(shop)
    shop.redis.delete(*shop.redis.keys("ad_*"))
    for number, position in enumerate(ODD_POSITIONS, 1):
        assert edge.urls(position) == [f"/{number}"]
        assert shop.cached(f"ad_{position}")[0]["url"] == f"/{number}"
    # MySQL would take these for `top` and 7, and no change would ever refresh them.
    for target in (ad_read("TOP"), ad_read("top "), "/read_content?id=07", "/read_content?id=7%20OR%201"):
        assert edge.get(target).text == "[]"
    for target in (ad_read("😀"), "/ad_read?position=%FF", "/ad_read?position=%00"):
        assert edge.get(target).text == "[]"
    assert shop.redis.exists("ad_TOP", "ad_top ", "content_07") == 0
    shop.mysql.execute(f"UPDATE {AD} SET url = '/all'")
    for position in ODD_POSITIONS:
        wait_for_value(lambda position=position: edge.urls(position), ["/all"], PROMPTLY)


def test_a_thousand_concurrent_reads_of_a_cold_key_cause_one_query(shop, redis_server, new_edge):
    shop.add_ad("cold")
    first, second = (new_edge(redis_server, shop) for _ in range(2))
    start_filled(shop)
    shop.redis.delete("ad_cold")
    reads, replies = [ad_read("cold")] * 500, []
    with logged_queries(shop.mysql) as queries, shop.mysql.connect() as blocker:
        # No read can end before all have been sent.
        blocker.query(f"LOCK TABLES {AD} WRITE")

        def read_the_second():
            replies.extend(second.all_at_once(reads, lambda: blocker.query("UNLOCK TABLES")))

        replies.extend(first.all_at_once(reads, read_the_second))
        assert queries("'cold'") == 1
    assert replies == [(200, '[{"url":"/sale","image":"a.jpg"}]')] * 1000


def test_a_flood_of_unknown_keys_barely_reaches_mysql_and_leaves_nothing_in_redis(
    shop, redis_server, new_edge
):
    shop.configure(http={"unknown_keys_per_second": 2})
    shop.add_ad("top")
    edge = new_edge(redis_server, shop)
    daemon = start_filled(shop)
    edge.wait_until_it_holds("top", ["/sale"])
    keys = set(shop.redis.keys())

    def still_serves():
        assert daemon.get("/readyz").is_success
        assert edge.urls("top") == ["/sale"]

    with logged_queries(shop.mysql) as queries:
        started = time.monotonic()
        for wave in range(4):
            flood = [ad_read(f"nowhere-{wave}-{number}") for number in range(500)]
            assert set(edge.all_at_once(flood, still_serves)) == {(200, "[]")}
        assert 0 < queries("'nowhere-") <= 2 * (2 + time.monotonic() - started)
    wait_for_value(lambda: set(shop.redis.keys()), keys)


def test_the_edge_outlasts_the_loss_of_redis_then_of_the_daemon(shop, redis_server, new_edge):
    ad = shop.add_ad("top", url="/1")
    shop.add_ad("side", url="/side")
    edge = new_edge(redis_server, shop)
    daemon = shop.start()
    edge.wait_until_it_holds("top", ["/1"])

    redis_server.kill()
    set_url(shop, ad, "/2")
    wait_for_value(lambda: edge.urls("top"), ["/2"], PROMPTLY)
    assert (edge.urls("side"), edge.urls("unknown")) == (["/side"], [])

    daemon.kill()
    set_url(shop, ad, "/3")
    wait_for_value(lambda: source(edge.read("top")), "last copy", PROMPTLY)
    assert edge.urls("top") == ["/2"]
    assert edge.read("never read").status_code == 503

    redis_server.start()  # empty
    shop.start()
    edge.wait_until_it_holds("top", ["/3"])


def test_a_redis_that_hangs_holds_up_neither_edge_nor_daemon(shop, redis_server, new_edge):
    ad = shop.add_ad("top", url="/1")
    edge = new_edge(redis_server, shop)
    shop.start()
    edge.wait_until_it_holds("top", ["/1"])
    redis_server.freeze()
    set_url(shop, ad, "/2")
    wait_for_value(lambda: edge.urls("top"), ["/2"], PROMPTLY)
    redis_server.thaw()
    set_url(shop, ad, "/3")
    edge.wait_until_it_holds("top", ["/3"])


def test_a_view_of_ones_own_is_served_and_a_flush_hides_no_deletion(shop, redis_server, new_edge):
    shop.listeners("""
        [view.product]
        table = "changgou_goods.tb_spu"
        key = "id"
        redis = "spu:{{{id}}}:json"
        shape = "row"
        query = "SELECT name FROM changgou_goods.tb_spu WHERE id = :id"
    """)
    location = """include shop.conf; location = /product {
        content_by_lua_block { require("cdc.edge").read("product", "spu:{{{id}}}:json") }
    }"""
    edge = new_edge(redis_server, shop, edits={"include shop.conf;": location})
    product = shop.add_product()
    shop.start()
    wait_for_value(lambda: source(edge.get(f"/product?id={product}")), "memory")
    wait_until(lambda: shop.cached(f"spu:{{{product}}}:json"))
    assert json.loads(edge.get(f"/product?id={product}").text) == {"name": "华为手机"}
    assert edge.get("/product?id=1").status_code == 404

    shop.redis.flushall()
    shop.mysql.execute("DELETE FROM changgou_goods.tb_spu")
    wait_for_value(lambda: edge.get(f"/product?id={product}").status_code, 404, PROMPTLY)


def test_the_original_chain_from_queue_to_ad_update_to_redis_to_ad_read(shop, redis_server, new_edge, proxy):
    updating, other = (new_edge(redis_server, shop) for _ in range(2))
    link = proxy(updating)
    ads = shop.path / "listeners/ads.toml"
    ads.write_text(ads.read_text().replace('queues = ["ad_update_queue"]\n', "live = false\n", 1))
    shop.listeners(f"""
        [consumer.ad_update]
        queues = ["ad_update_queue"]
        url = "{link.url}/ad_update?position={{position}}"
    """)
    daemon = start_filled(shop)
    ad = shop.add_ad("首页 & more", url="/1")
    wait_until(lambda: shop.cached("ad_首页 & more"))
    other.wait_until_it_holds("首页 & more", ["/1"])

    # Nothing but nginx's /ad_update moves the key.
    link.cut(refuse=True)
    set_url(shop, ad, "/2")
    daemon.wait_for_log(f"{link.url} does not answer")
    assert shop.cached("ad_首页 & more")[0]["url"] == "/1"
    link.thaw()
    for edge in (updating, other):
        edge.wait_until_it_holds("首页 & more", ["/2"])
    shop.mysql.execute(f"DELETE FROM {AD}")
    other.wait_until_it_holds("首页 & more", [])
    assert shop.cached("ad_首页 & more") == []
