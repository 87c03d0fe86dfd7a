"""The day of the shop. The shop only writes to MySQL; each effect elsewhere is cdc's."""

import json
import re
import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from cdc import starter
from cdc.demo.stage import Narrator, Stage
from cdc.errors import CdcError
from cdc.sandbox.nginx import HOW_TO_INSTALL, Nginx, find_nginx

AD = "changgou_business.tb_ad"
SPU = "changgou_goods.tb_spu"
SKU = "changgou_goods.tb_sku"
_EDGE_POSITION = "web_banner"
_BOOK_VIEW = """\
[view.books]
redis = "book:{id}"
shape = "row"
query = "SELECT title, copies FROM library.book WHERE id = :id"
"""


def publish_ad(stage: Stage, ad_id: int, position: str, url: str, image: str) -> None:
    stage.sql(f"""
        INSERT INTO {AD} (id, position, url, image, status, start_time, end_time)
        VALUES ({ad_id}, '{position}', '{url}', '{image}', '1', '2020-01-01', '2099-12-31')
    """)


def _add_skus(stage: Stage, names: dict[str, str]) -> None:
    rows = ", ".join(f"('{sku}', '100', '{name}', 399900, 10, '')" for sku, name in names.items())
    stage.sql(f"INSERT INTO {SKU} (id, spu_id, name, price, num, sn)\nVALUES {rows}")


def open_the_shop(stage: Stage) -> None:
    stage.tell.scene("Start cdc with the shop's listeners and views")
    stage.cdc("init")
    settings = stage.settings(
        "demo",
        mysql=stage.mysql,
        rabbitmq=stage.rabbitmq,
        redis=stage.redis_server,
        elasticsearch=stage.opensearch,
    )
    (stage.folder / "cdc.toml").write_text(settings, encoding="utf-8")
    stage.tell.say("(cdc.toml now gets the addresses above)", "dim")
    stage.start_daemon()


def manage_an_ad(stage: Stage) -> None:
    stage.tell.scene("An ad is published, edited, moved and deleted. Redis follows.")
    publish_ad(stage, 1, "web_index_lb", "/sale", "spring.jpg")
    stage.expect_ads("web_index_lb", [{"url": "/sale", "image": "spring.jpg"}])
    stage.sql(f"UPDATE {AD} SET image = 'summer.jpg' WHERE id = 1")
    summer = [{"url": "/sale", "image": "summer.jpg"}]
    stage.expect_ads("web_index_lb", summer)
    stage.sql(f"UPDATE {AD} SET position = 'web_footer' WHERE id = 1")
    stage.expect_ads("web_footer", summer)
    stage.expect_ads("web_index_lb", [])
    stage.sql(f"DELETE FROM {AD} WHERE id = 1")
    stage.expect_ads("web_footer", [])


def sell_a_product(stage: Stage) -> None:
    stage.tell.scene("A product goes on sale. Shoppers find it by 手机 (mobile phone).")
    stage.sql(f"INSERT INTO {SPU} (id, name) VALUES ('100', '华为手机')")
    first = {"101": "华为手机 黑色", "102": "华为手机 银色"}
    _add_skus(stage, first)
    stage.sql(f"UPDATE {SPU} SET is_marketable = '1' WHERE id = '100'")
    stage.expect_search("手机", first)

    stage.tell.scene("An edit replaces its variants (SKUs). No old document is left.")
    stage.sql(f"DELETE FROM {SKU} WHERE spu_id = '100'")
    _add_skus(stage, {"103": "华为手机 金色"})
    stage.expect_search("手机", {"103": "华为手机 金色"})

    stage.tell.scene("It is taken off sale, and is gone from search.")
    stage.sql(f"UPDATE {SPU} SET is_marketable = '0' WHERE id = '100'")
    stage.expect_search("手机", {})


def survive_a_crash(stage: Stage) -> None:
    stage.tell.scene("The daemon is killed and the shop carries on. Nothing is lost.")
    # An empty index would be backfilled at the restart, which would prove nothing about the binlog.
    stage.sql(f"UPDATE {SPU} SET is_marketable = '1' WHERE id = '100'")
    stage.expect_search("手机", {"103": "华为手机 金色"})
    stage.kill_daemon()
    publish_ad(stage, 2, "web_index_lb", "/night", "moon.jpg")
    stage.sql(f"DELETE FROM {SKU} WHERE id = '103'")
    _add_skus(stage, {"104": "华为手机 紫色"})
    stage.tell.say("With cdc down, cache and index are behind:")
    stage.expect_ads("web_index_lb", [])
    stage.expect_search("手机", {"103": "华为手机 金色"})
    stage.start_daemon()
    stage.expect_ads("web_index_lb", [{"url": "/night", "image": "moon.jpg"}])
    stage.expect_search("手机", {"104": "华为手机 紫色"})


def replay_the_past(stage: Stage) -> None:
    stage.tell.scene("Someone overwrites a cache key. verify finds it, and a replay repairs it.")
    position = stage.mysql.position()
    publish_ad(stage, 3, "web_sidebar", "/gifts", "box.jpg")
    gifts = [{"url": "/gifts", "image": "box.jpg"}]
    stage.expect_ads("web_sidebar", gifts)
    stage.expect_backfilled("ads")  # or the pass that follows each start could repair the key first
    stage.tell.action("redis>", "SET ad_web_sidebar []")
    stage.redis.set("ad_web_sidebar", "[]")
    stage.cdc("verify", "ads", exit_code=1)
    stage.cdc("replay", "--from-position", position)
    stage.expect_ads("web_sidebar", gifts)


def close_the_day(stage: Stage) -> None:
    stage.tell.scene("The proof: every key and document is compared with MySQL.")
    stage.cdc("verify")
    stage.tell.done("cache and index equal the database")


def serve_from_the_edge(stage: Stage) -> None:
    stage.tell.scene("Two nginx edges serve ads from memory. An edit shows on both at once.")
    if not find_nginx():
        stage.tell.say(f"Skipped: nginx with Lua is not installed. On Debian or Ubuntu:\n  {HOW_TO_INSTALL}")
        return
    redis = f"{stage.redis_server.host}:{stage.redis_server.port}"
    for number in (1, 2):
        edge = Nginx(starter.ROOT / "deploy/nginx", redis, stage.listen)
        stage.edges.append(stage.start_server(f"nginx {number}", edge))
    publish_ad(stage, 10, _EDGE_POSITION, "/tea", "green.jpg")
    _expect_on_both(stage, "green.jpg")
    _change_image(stage, "oolong.jpg")
    _use_the_original_chain(stage)


def _use_the_original_chain(stage: Stage) -> None:
    stage.tell.scene("The shop's original chain: ad_update_queue, a consumer, /ad_update, Redis, /ad_read.")
    ads = stage.folder / "listeners/ads.toml"
    view = ads.read_text(encoding="utf-8").replace('queues = ["ad_update_queue"]\n', "live = false\n", 1)
    consumer = (
        '[consumer.ad_update]\nqueues = ["ad_update_queue"]\n'
        f'url = "{stage.edges[0].url}/ad_update?position={{position}}"\n'
    )
    stage.tell.action("$", f"kill {stage.daemon.pid}")
    stage.daemon.send_signal(signal.SIGTERM)
    stage.daemon.wait()
    stage.tell.say(f"In listeners/ads.toml the view gets `live = false`, and hands its queue to:\n{consumer}")
    ads.write_text(f"{view}\n{consumer}", encoding="utf-8")
    stage.start_daemon()
    # A view with times is backfilled at each start, which would do the chain's work for it.
    stage.expect_backfilled("ads")
    _change_image(stage, "jasmine.jpg")


def _change_image(stage: Stage, image: str) -> None:
    stage.sql(f"UPDATE {AD} SET image = '{image}' WHERE id = 10")
    _expect_on_both(stage, image)


def _expect_on_both(stage: Stage, image: str) -> None:
    ads = [{"url": "/tea", "image": image}]
    stage.expect_ads(_EDGE_POSITION, ads)
    for edge in stage.edges:
        url = f"{edge.url}/ad_read?position={_EDGE_POSITION}"

        def read(url: str = url) -> Any:
            return stage.http.get(url).json()

        stage.tell.expect(url, read, ads)


def read_your_own_write(stage: Stage) -> None:
    stage.tell.scene("Next door, a library has only MySQL and Redis. It needs no broker.")
    stage.sql("CREATE DATABASE library")
    stage.sql("CREATE TABLE library.book (id INT PRIMARY KEY, title VARCHAR(200), copies INT)")
    stage.sql("INSERT INTO library.book VALUES (1, 'Moby-Dick', 3)")
    library = stage.another_project("library")
    library.write("cdc.toml", library.settings("library", mysql=stage.mysql, redis=stage.redis_server))
    library.write("listeners/books.toml", _BOOK_VIEW)
    library.start_daemon()
    library.cdc("wait")  # or the first backfill could bring the write below

    stage.tell.scene("A book is lent. After `cdc wait`, the very first read shows it.")
    stage.sql("UPDATE library.book SET copies = 2 WHERE id = 1")
    library.cdc("wait", "books")
    stage.tell.expect(
        "Redis book:1, read once",
        lambda: json.loads(stage.redis.get("book:1") or "null"),
        {"title": "Moby-Dick", "copies": 2},
        once=True,
    )
    row = re.search(r"^books +(\w+)", library.cdc("status"), re.MULTILINE)
    stage.tell.expect("the view books", lambda: row and row[1], "fresh", once=True)


SCENES = (
    open_the_shop,
    manage_an_ad,
    sell_a_product,
    survive_a_crash,
    replay_the_past,
    serve_from_the_edge,
    close_the_day,
    read_your_own_write,
)


def play(keep: bool) -> None:
    tell = Narrator()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tell.heading("A day of an online shop, on real servers")
    tell.say("The shop writes only to MySQL. cdc reads the binlog and keeps Redis and search in step.")
    with ExitStack() as cleanup:
        stage = Stage(tell, cleanup)
        try:
            for scene in SCENES:
                scene(stage)
        except CdcError:
            if stage.log_file.exists():
                tell.heading("The daemon's log")
                tell.say(stage.log_file.read_text(encoding="utf-8")[-4000:], "dim")
            raise
        tell.heading(f"All {tell.checks} checks passed.")
        if keep:
            _leave_running(stage)
    tell.say("The servers are stopped and their data is deleted.")
    tell.say("Next: `cdc demo --keep` to try things yourself, or `cdc init` for your own servers.")


def _leave_running(stage: Stage) -> None:
    program = shlex.quote(str(Path(sys.executable).with_name("cdc")))
    edges = "  ".join(f"{each.url}/ad_read?position=web_index_lb" for each in stage.edges)
    with suppress(KeyboardInterrupt):
        stage.tell.say(f"""
            Status page  http://{stage.listen}/
            MySQL        mysql -h {stage.mysql.host} -P {stage.mysql.port} -u root
            RabbitMQ     {stage.rabbitmq.management_url} (guest, guest)
            Redis        redis-cli -p {stage.redis_server.port}
            Search       {stage.opensearch.url}/skuinfo/_search
            Edges        {edges or "none: nginx with Lua is not installed"}
            Changes      cd {stage.folder} && {program} tail

            All of it stays up until you press Ctrl-C.
        """)
        signal.pause()
