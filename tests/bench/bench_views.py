"""Filling and verifying the search view, and putting many products on sale at once."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from statistics import mean

from tests.bench.harness import Result, at_least, benchmark, under
from tests.bench.workloads import FIRST_ID, SPU, load_products, numbers, product_id
from tests.support.waiting import wait_for_value, wait_until

SKU = "changgou_goods.tb_sku"
SKUS_PER_PRODUCT = 5
FIRST_SKU = FIRST_ID + 10**9
MEMORY_TARGET_MB = 150
# From 2,500 to 10,000 the size makes no difference to the server.
DOCUMENTS_PER_BULK = 2500
BULKS_IN_FLIGHT = 3
TURNS = 5
ONE_AT_A_TIME_SAMPLE = 200
PATIENCE_SECONDS = 1800


def shop_with_skus(bench, skus):
    shop = bench.shop()
    load_products(shop.mysql, skus // SKUS_PER_PRODUCT)
    shop.mysql.execute(f"""
        SET sql_log_bin = 0;
        INSERT INTO {SKU} (id, spu_id, sn, name, price, num, image, create_time, update_time,
                           category_id, category_name, brand_name, spec)
        SELECT {FIRST_SKU} + n, {product_id(f"n DIV {SKUS_PER_PRODUCT}")}, n,
            CONCAT('华为 Mate ', n DIV {SKUS_PER_PRODUCT}, ' 全网通手机 双卡双待'), 1000 + n % 90000, n % 100,
            CONCAT('https://img.example/sku/', n, '.jpg'), '2026-05-01' + INTERVAL n SECOND, NOW(),
            n % 80, CONCAT('分类', n % 80), CONCAT('品牌', n % 300),
            CONCAT('{{''颜色'': ''色', n % 97, ''', ''内存'': ''', n % 101, 'G''}}')
        FROM {numbers(skus)};
        ANALYZE TABLE {SKU}, {SPU}
    """)
    return shop


def indexed(shop, index="skuinfo"):
    shop.elasticsearch.post(f"/{index}/_refresh")
    return shop.elasticsearch.get(f"/{index}/_count").json().get("count")


def run_to_its_end(shop, *arguments):
    """The seconds and the peak megabytes of a command, start-up included."""
    started, peak = time.perf_counter(), 0
    command = shop.spawn(*arguments)
    while command.is_running():
        with suppress(OSError, TypeError):  # it has just ended
            peak = command.peak_megabytes()
        time.sleep(0.05)
    assert command.wait() == 0, command.output + command.log
    return time.perf_counter() - started, peak


def bulk_lines(documents):
    lines = (line for key, source in documents for line in ({"index": {"_id": key}}, source))
    return "".join(
        json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines
    ).encode()


def send_bulk(shop, index, body):
    headers = {"Content-Type": "application/x-ndjson"}
    reply = shop.elasticsearch.post(f"/{index}/_bulk?filter_path=errors", content=body, headers=headers)
    assert reply.json() == {"errors": False}


def ready_made_bodies(shop, skus):
    for first in range(0, skus, DOCUMENTS_PER_BULK):
        ids = [str(FIRST_SKU + number) for number in range(first, min(first + DOCUMENTS_PER_BULK, skus))]
        found = shop.elasticsearch.post("/skuinfo/_mget", json={"ids": ids}).json()["docs"]
        yield bulk_lines((each["_id"], each["_source"]) for each in found)


def seconds_to_fill(shop, mappings, skus, fill):
    """Either side begins with the same empty index."""
    shop.elasticsearch.delete("/skuinfo").raise_for_status()
    shop.elasticsearch.put("/skuinfo", json={"mappings": mappings}).raise_for_status()
    started = time.perf_counter()
    fill()
    seconds = time.perf_counter() - started
    assert indexed(shop) == skus
    shop.elasticsearch.post("/skuinfo/_flush").raise_for_status()
    return seconds


def make_irregular(shop):
    """No two specs are alike, some text needs escaping, some values are NULL, and dates have a format."""
    shop.mysql.execute(f"""
        SET sql_log_bin = 0;
        UPDATE {SKU} SET name = CONCAT(name, IF(sn % 7, '', ' 6.1"'), LEFT(MD5(sn), sn % 23)),
            image = IF(sn % 5, image, NULL), category_id = IF(sn % 11, category_id, NULL),
            update_time = IF(sn % 3, create_time + INTERVAL sn MINUTE, NULL),
            spec = IF(sn % 13,
                JSON_OBJECT('颜色', CONCAT('色', sn % 97), '内存', sn % 101, '批次', sn DIV 97), NULL)
    """)
    view = shop.path / "listeners/search.toml"
    date = '{ type = "date", format = "yyyy-MM-dd HH:mm:ss" }'
    view.write_text(f"{view.read_text()}createTime = {date}\nupdateTime = {date}\n")


@benchmark(group="views")
def sync_and_verify(bench):
    """`cdc sync` beside the same OpenSearch taking ready-made bulk bodies, then `cdc verify`."""
    return fill_and_check(bench, "", lambda shop: None, at_least(0.7), at_least(1))


@benchmark(group="views")
def sync_and_verify_irregular(bench):
    """The same, on a catalogue in which little repeats and much must be rewritten."""
    return fill_and_check(bench, ", irregular", make_irregular, None, None)


def fill_and_check(bench, label, prepare, sync_target, verify_target):
    skus = bench.size(500_000, multiple_of=SKUS_PER_PRODUCT)
    shop = shop_with_skus(bench, skus)
    shop.mysql.execute(f"UPDATE {SPU} SET is_marketable = '1'")
    prepare(shop)
    peaks = {"sync": [], "verify": []}

    def run(command):
        seconds, peak = run_to_its_end(shop, command, "search")
        peaks[command].append(peak)
        return seconds

    def send_bodies():
        with ThreadPoolExecutor(BULKS_IN_FLIGHT) as pool:
            list(pool.map(lambda body: send_bulk(shop, "skuinfo", body), bodies))

    run("sync")  # warms the server for both sides
    bodies = list(ready_made_bodies(shop, skus))
    mappings = shop.elasticsearch.get("/skuinfo/_mapping").json()["skuinfo"]["mappings"]

    # The server goes on getting faster for minutes, so the sides take turns.
    fills = (lambda: run("sync"), send_bodies)
    seconds = [[seconds_to_fill(shop, mappings, skus, fill) for fill in fills] for _ in range(TURNS)]
    sync_seconds, ready_seconds = zip(*seconds, strict=True)
    sync_rate, ready_rate = skus / min(sync_seconds), skus / min(ready_seconds)
    verify_rate = skus / min(run("verify") for _ in range(TURNS))
    yield Result(f"sync{label}", "docs/s", sync_rate, "ready-made bulk bodies", ready_rate, sync_target)
    mean_rate, ready_mean_rate = skus / mean(sync_seconds), skus / mean(ready_seconds)
    yield Result(
        f"sync{label}, all turns", "docs/s", mean_rate, "ready-made bulk bodies", ready_mean_rate, sync_target
    )
    yield Result(f"verify{label}", "docs/s", verify_rate, "sync", sync_rate, verify_target)
    for command, megabytes in peaks.items():
        yield Result(f"{command}{label}: memory", "MB", max(megabytes), target=under(MEMORY_TARGET_MB))


def products_per_second_one_at_a_time(shop, count):
    """The shop's own way: for each message one query, one bulk request and one acknowledgement."""
    columns = "id, name, price, num, image, status, spu_id, category_id, category_name, brand_name, spec"
    query = f"SELECT {columns} FROM {SKU} WHERE spu_id = %s AND status = '1'"
    with shop.broker.channel() as channel, shop.mysql.connect() as connection, connection.cursor() as cursor:
        channel.basic_qos(prefetch_count=count)
        started = time.perf_counter()
        for delivery, _, body in islice(channel.consume("one_at_a_time"), count):
            assert cursor.execute(query, [body.decode()]) == SKUS_PER_PRODUCT
            send_bulk(
                shop,
                "single",
                bulk_lines((row[0], dict(zip(columns.split(", "), row, strict=True))) for row in cursor),
            )
            channel.basic_ack(delivery.delivery_tag)
        return count / (time.perf_counter() - started)


@benchmark(group="views")
def put_on_sale(bench):
    """10,000 products put on sale by one statement, from its start to the last document."""
    products = bench.size(10_000)
    skus = products * SKUS_PER_PRODUCT
    shop = shop_with_skus(bench, skus)
    daemon = shop.start()

    def written():
        return shop.elasticsearch.get("/skuinfo/_stats/indexing").json()["_all"]["primaries"]["indexing"][
            "index_total"
        ]

    def shelve_all(flag):
        shop.mysql.execute(f"UPDATE {SPU} SET is_marketable = '{flag}'")

    for flag, count in (("1", skus), ("0", 0)):  # warms the servers for both sides
        shelve_all(flag)
        wait_for_value(lambda: indexed(shop), count, PATIENCE_SECONDS)
    shop.broker.declare("one_at_a_time", exchange="goods_up_exchange")
    before, started = written(), time.perf_counter()
    shelve_all("1")
    wait_until(lambda: written() >= before + skus, PATIENCE_SECONDS)
    wait_for_value(lambda: indexed(shop), skus, PATIENCE_SECONDS)  # a document may have been written twice
    ours = products / (time.perf_counter() - started)
    shop.cdc("wait")
    writes = (written() - before) / skus
    peak = daemon.peak_megabytes()
    daemon.stop()
    theirs = products_per_second_one_at_a_time(shop, min(products, ONE_AT_A_TIME_SAMPLE))
    yield Result("put on sale", "products/s", ours, "one message at a time", theirs, at_least(20))
    yield Result("put on sale: writes for each document", "", writes)
    yield Result("put on sale: daemon's memory", "MB", peak, target=under(MEMORY_TARGET_MB))
