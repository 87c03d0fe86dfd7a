"""The shop as shipped, on empty servers, with short ways to write as the shop does."""

import json
import shutil
from datetime import datetime
from itertools import count

import redis

from tests.support.project import REPOSITORY, Project
from tests.support.search import SearchClient

DATABASES = ("changgou_business", "changgou_content", "changgou_goods", "changgou_user")
INDEX = "skuinfo"


def reset_shop_schema(mysql):
    mysql.execute("; ".join(f"DROP DATABASE IF EXISTS {name}" for name in DATABASES))
    mysql.load_shop_schema()


class Shop(Project):
    """A project with the repository's listeners. Keyword arguments of `add_…` are columns."""

    def __init__(self, path, mysql, broker, redis_server, opensearch):
        super().__init__(path, mysql=mysql, rabbitmq=broker, redis=redis_server, elasticsearch=opensearch)
        shutil.copytree(REPOSITORY / "listeners", path / "listeners", dirs_exist_ok=True)
        self.mysql = mysql
        self.broker = broker
        self.opensearch = opensearch
        self.redis = redis.Redis.from_url(redis_server.url, decode_responses=True)
        self.elasticsearch = SearchClient(opensearch, mapping_type="docs")
        # Snowflake ids, too long for a float to tell apart.
        self._ids = map(str, count(1_148_477_873_158_365_001))
        reset_shop_schema(mysql)
        self.redis.flushall()
        self.elasticsearch.delete(f"/{INDEX}*").raise_for_status()

    def close(self):
        super().close()
        self.redis.close()
        self.elasticsearch.close()

    def insert(self, table, **columns):
        """Returns the row's AUTO_INCREMENT id, if it has one."""
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES %s; SELECT LAST_INSERT_ID()"
        return self.mysql.execute(statement, [tuple(columns.values())])[0][0]

    def add_ad(self, position="web_index_lb", **columns):
        """An ad that is running now. Returns its id."""
        running = {"status": "1", "start_time": datetime(2000, 1, 1), "end_time": datetime(2999, 1, 1)}
        row = {"position": position, "url": "/sale", "image": "a.jpg", **running, **columns}
        return self.insert("changgou_business.tb_ad", **row)

    def add_content(self, category_id=1, **columns):
        row = {"category_id": category_id, "url": "/news", "pic": "n.jpg", "status": "1", "sort_order": 1}
        return self.insert("changgou_content.tb_content", **row | columns)

    def add_product(self, **columns):
        """An SPU, off the shelf unless `is_marketable="1"`. Returns its id."""
        row = {"id": next(self._ids), "name": "华为手机", **columns}
        self.insert("changgou_goods.tb_spu", **row)
        return row["id"]

    def add_sku(self, spu_id, **columns):
        """An active SKU. Returns its id."""
        row = {"id": next(self._ids), "spu_id": spu_id, "sn": "", "name": "华为手机 黑色", "price": 399900}
        row |= {"num": 10, "category_id": 76, "category_name": "手机", "brand_name": "华为"}
        row |= {"spec": "{'颜色': '黑色'}", **columns}
        self.insert("changgou_goods.tb_sku", **row)
        return row["id"]

    def shelve(self, spu_id, on=True):
        statement = "UPDATE changgou_goods.tb_spu SET is_marketable = %s WHERE id = %s"
        self.mysql.execute(statement, ["1" if on else "0", spu_id])

    def cached(self, key):
        """The JSON in a Redis key, or None."""
        value = self.redis.get(key)
        return None if value is None else json.loads(value)

    def documents(self, query=None, index=INDEX):
        """The documents that match an Elasticsearch query, or all, as {id: source}."""
        self.elasticsearch.post(f"/{index}/_refresh")
        search = {"size": 10_000, "query": query or {"match_all": {}}}
        reply = self.elasticsearch.post(f"/{index}/_search?ignore_unavailable=true", json=search)
        assert reply.is_success, reply.text
        return {hit["_id"]: hit["_source"] for hit in reply.json()["hits"]["hits"]}
