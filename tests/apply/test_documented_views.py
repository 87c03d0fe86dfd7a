"""The examples of the manual, run together in one daemon."""

import json
import re

from tests.apply.catalogue import count, document, wait_for_json
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_for_value, wait_until


def test_each_example_does_what_its_page_says(catalogue, project, broker, cache, search, index, http_target):
    shop = catalogue(2500)  # a brand has more than one page of products
    shop.execute("UPDATE product SET added = '2020-01-02 08:00:00'")
    pages = "".join(
        (REPOSITORY / "docs" / name).read_text()
        for name in ("views.md", "consumers.md", "dependencies.md", "search.md")
    )
    examples = "\n".join(re.findall(r"(?s)```toml\n(.*?)```", pages))
    examples = examples.replace('index = "', f'index = "{index}_')
    shop.declare(examples.replace("http://127.0.0.1:8080", http_target.url))
    project.start()
    products = f"{index}_products"
    for name in (products, f"{index}_catalogue"):
        wait_for_value(lambda name=name: count(search, name), 2500)
    expected = {"name": "product 1", "price": 9.5, "added": "2020-01-02T08:00:00.000Z"}
    assert document(search, products, 1) == expected | {"brand": "Acme", "country": "CN", "tags": None}

    def matching(query):
        search.post(f"/{products}/_refresh")
        return search.get(f"/{products}/_count", params={"q": query}).json()["count"]

    shop.execute("UPDATE brand SET name = 'Apex' WHERE id = 1")
    wait_for_value(lambda: matching("brand.keyword:Apex"), 1250)
    shop.execute("UPDATE maker SET country = 'FR' WHERE id = 2")
    wait_for_value(lambda: matching("country:FR"), 1250)
    shop.execute("INSERT INTO tag VALUES (1, 'new')")
    wait_for_value(lambda: document(search, products, 1)["tags"], ["new"])
    shop.execute("DELETE FROM brand WHERE id = 2")
    wait_for_value(lambda: count(search, products), 1250)

    pages = {"object:product:7": "x", "page:/brand/1": "x", "page:/brand/3": "x"}
    cache.mset(pages | {"object:product:9": "x"})
    shop.execute("UPDATE product SET views = 1 WHERE id = 9")
    shop.execute("UPDATE product SET brand_id = 3, price = 1, added = NOW() + INTERVAL 2 SECOND WHERE id = 7")
    wait_for_json(cache, "brand:3:products", [{"id": 7, "name": "product 7", "price": 1}])
    wait_for_value(lambda: cache.get("price:7"), "1.00")
    wait_for_value(lambda: cache.exists(*pages), 0)
    assert cache.exists("object:product:9")
    wait_for_json(cache, "brand:3:new", [{"id": 7}])
    wait_until(lambda: "/refresh?id=7" in [request.target for request in http_target.requests])
    assert (cache.zscore("most_viewed", "product 9"), json.loads(cache.get("label:9"))[0]["brand"]) == (
        1,
        "Apex",
    )
    assert project.cdc("verify").returncode == 0
