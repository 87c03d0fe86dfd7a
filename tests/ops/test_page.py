import signal
from contextlib import closing

from tests.ops.browser import Browser
from tests.support.waiting import wait_for_value, wait_until

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_page_follows_the_pipeline_in_a_real_browser(
    pipeline, mysql, database, broker, redis_server, cached_view, proxy, tmp_path, cleanup
):
    pipeline.use(redis=(to_redis := proxy(redis_server)))
    pipeline.listeners(cached_view(), "view")
    pipeline.listeners(f'[listener.odd]\ntable = "{database}.t"\nqueue = "{MARKUP}"\nbody = "{{id}}"', "odd")
    daemon = pipeline.start()
    browser = cleanup.enter_context(closing(Browser(tmp_path / "profile")))
    browser.open(daemon.url)

    wait_for_value(lambda: browser.texts("#state"), ["ready"])
    assert browser.texts("#tables b") == [f"{database}.t"]
    assert set(browser.texts("#listeners b")) == {"t", "odd", "names.rows"}
    wait_for_value(lambda: set(browser.texts("#queues b")), {"q", MARKUP, f"cdc.{pipeline.name}.names"})
    assert browser.texts("#consumers b") == ["names"]
    assert browser.evaluate("document.querySelectorAll('#wires path').length") == 3 + 3 + 1

    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    wait_until(lambda: "q\n3 waiting · no consumers" in browser.texts("#queues .node"))
    wait_until(lambda: {"3 read", "0 bytes of binlog"} <= set(browser.texts("#figures .detail")))

    pipeline.listeners(f'"{MARKUP}" = 1', "broken")
    daemon.signal(signal.SIGHUP)
    to_redis.cut(refuse=True)
    wait_for_value(lambda: browser.texts("#state"), ["waiting"])
    assert any("Redis at" in text for text in browser.texts(".alert"))
    mysql.execute(f"INSERT INTO {database}.t VALUES (4, 'd')")
    wait_for_value(lambda: browser.texts("#consumers .detail"), ["waiting · 0/s · 1 unacknowledged"])
    wait_until(lambda: "Backlog\n9\nqueued or unacknowledged" in browser.texts("#figures .card"))
    wait_until(lambda: any(MARKUP in text for text in browser.texts(".error")))
    assert browser.evaluate("document.images.length") == 0
    assert browser.complaints() == []

    daemon.kill()
    wait_for_value(lambda: browser.texts("#state"), ["no answer"])
