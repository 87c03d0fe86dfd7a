"""What the shop's Redis keys and documents should be, worked out without any of cdc's code."""

import ast
from datetime import UTC

from tests.support.waiting import wait_for_value, wait_until

AD, CONTENT = "changgou_business.tb_ad", "changgou_content.tb_content"
SPU, SKU = "changgou_goods.tb_spu", "changgou_goods.tb_sku"


def expected_keys(mysql):
    keys = {}
    running = "status = '1' AND start_time <= NOW() AND NOW() <= end_time"
    for position, url, image in mysql.execute(
        f"SELECT position, url, image FROM {AD} WHERE {running} ORDER BY id"
    ):
        keys.setdefault(f"ad_{position}", []).append({"url": url, "image": image})
    shown = f"SELECT category_id, url, pic FROM {CONTENT} WHERE status = '1' ORDER BY sort_order, id"
    for category, url, pic in mysql.execute(shown):
        keys.setdefault(f"content_{category}", []).append({"url": url, "pic": pic})
    return keys


def expected_documents(mysql):
    """For a server that runs in UTC."""
    on_sale = {str(row[0]) for row in mysql.execute(f"SELECT id FROM {SPU} WHERE is_marketable = '1'")}
    columns = "id, spu_id, name, price, num, image, status, category_id, category_name, brand_name, spec"
    names = (
        "id spuId name price num image status categoryId categoryName brandName spec createTime updateTime"
    )
    documents = {}
    for row in mysql.execute(f"SELECT {columns}, create_time, update_time FROM {SKU}"):
        document = dict(zip(names.split(), row, strict=True))
        if document["status"] == "1" and str(document["spuId"]) in on_sale:
            document |= {name: int(document[name]) for name in ("id", "spuId")}
            for name in ("createTime", "updateTime"):
                document[name] = document[name] and document[name].replace(tzinfo=UTC).timestamp() * 1000
            documents[str(row[0])] = document | {"specMap": ast.literal_eval(document["spec"])}
    return documents


def cached_keys(shop):
    """Those that are not `[]`."""
    values = {key: shop.cached(key) for key in shop.redis.keys("ad_*") + shop.redis.keys("content_*")}
    return {key: value for key, value in values.items() if value != []}


def wait_until_equal_to_mysql(shop, timeout=60):
    wait_for_value(lambda: cached_keys(shop), expected_keys(shop.mysql), timeout)
    wait_for_value(shop.documents, expected_documents(shop.mysql), timeout)


def wait_for_documents(shop, *ids):
    wait_for_value(lambda: set(shop.documents()), set(ids))


def watch_an_ad_come_and_go(shop, position):
    """It runs for a second or two, which a slow test could miss. So another starts with it, and stays."""
    sql = shop.mysql.execute
    rows = (
        f"('{position}', '1', '{url}', NOW() + INTERVAL 2 SECOND, NOW() + INTERVAL {end} SECOND)"
        for url, end in (("/brief", 3), ("/lasting", 3600))
    )
    sql(f"INSERT INTO {AD} (position, status, url, start_time, end_time) VALUES {', '.join(rows)}")
    brief = f"FROM {AD} WHERE position = '{position}' AND url = '/brief'"
    wait_until(lambda: shop.cached(f"ad_{position}"))
    assert sql(f"SELECT NOW() >= start_time {brief}") == [(1,)]
    wait_for_urls(shop, f"ad_{position}", "/lasting")
    assert sql(f"SELECT NOW() > end_time {brief}") == [(1,)]


def wait_for_urls(shop, key, *urls):
    wait_for_value(lambda: (ads := shop.cached(key)) and [ad["url"] for ad in ads], list(urls))
