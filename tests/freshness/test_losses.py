"""Whatever is lost on the way is noticed, and the view ends equal to MySQL with no command given."""

import shutil

import httpx
import pytest

from cdc.sandbox import OpenSearch, RabbitMQ
from tests.support.broker import Broker
from tests.support.search import WITH_SNAPSHOTS
from tests.support.waiting import wait_for_value, wait_until

GAP = 'cdc_gaps_total{cause="queue"}'


def by_own_queue(library):
    library.declare_view()
    return library.queue()


def by_named_queue(library):
    library.declare_view(more='queues = "book_ids"')
    library.project.listeners(f"""
        [listener.ids]
        table = "{library.database}.book"
        exchange = "books"
        queues = ["book_ids", "other_reader"]
        body = "{{id}}"
    """)
    return "book_ids"


def start_without_workers(library):
    capture = library.project.start("--only", "capture")
    library.start("--only", "apply").stop()
    return capture


@pytest.mark.parametrize("declare", [by_own_queue, by_named_queue])
@pytest.mark.parametrize(
    "policy", [None, {"max-length": 2}, {"message-ttl": 0}], ids=["purge", "length", "ttl"]
)
def test_what_a_queue_loses_while_workers_are_down_is_sent_again(new_library, broker, declare, policy):
    library = new_library(broker, books=5000)
    queue = declare(library)
    capture = start_without_workers(library)
    if policy:
        broker.api("PUT", f"policies/{broker.vhost}/lossy", {"pattern": f"^{queue}$", "definition": policy})
        wait_until(lambda: broker.publish(queue, "1", "1", "1") or broker.depth(queue) < 3)
    library.sql("UPDATE book SET title = 'lost'")
    wait_until(lambda: capture.get("/status.json").json()["binlog"]["lag_bytes"] == 0)
    if not policy:
        wait_until(lambda: broker.depth(queue))
        with broker.channel() as channel:
            channel.queue_purge(queue)
    library.start("--only", "apply")
    library.assert_equal()
    assert GAP in capture.get("/metrics").text and f"`{queue}` never reached `books`" in capture.log


def test_what_a_removed_binding_loses_is_sent_again(broker_library):
    library = broker_library
    by_named_queue(library)
    daemon = library.start()
    with library.broker.channel() as channel:
        for book in range(1, 6):
            channel.queue_unbind("book_ids", "books", "")
            library.retitle(book, "lost")
            library.broker.take("other_reader")
    library.wait()
    library.assert_equal()
    assert GAP in daemon.get("/metrics").text


@pytest.mark.parametrize("declare", [by_own_queue, by_named_queue])
def test_what_a_power_cut_takes_from_the_broker_is_sent_again(new_library, cleanup, declare):
    """It comes back with its files as they were before it confirmed."""
    server = cleanup.enter_context(RabbitMQ())
    library = new_library(Broker(server))
    queue = declare(library)
    start_without_workers(library)
    server.stop()
    shutil.copytree(server.directory / "data", server.directory / "synced")
    server.start()
    library.sql("UPDATE book SET title = 'lost'")
    wait_until(lambda: library.broker.depth(queue))
    server.kill()
    shutil.rmtree(server.directory / "data")
    (server.directory / "synced").rename(server.directory / "data")
    server.hand_over()
    server.start()
    library.start("--only", "apply")
    library.assert_equal()


def test_repeats_are_dropped_and_keys_go_in_batches(new_library, broker):
    library = new_library(broker, books=100)
    queue = by_own_queue(library)
    capture = start_without_workers(library)
    library.sql(";".join(f"UPDATE book SET title = 't{round}'" for round in range(300)))
    wait_until(lambda: capture.get("/status.json").json()["binlog"]["lag_bytes"] == 0)
    assert 0 < broker.depth(queue) <= 8
    assert library.wait_for_state("stopped")["behind_seconds"] > 0
    library.start("--only", "apply")
    library.assert_equal()


def test_keys_that_outgrow_memory_are_read_again_from_the_binlog(local_library, proxy, redis_server):
    library = local_library
    library.project.use(redis=(link := proxy(redis_server)))
    library.declare_view()
    daemon = library.start()
    link.cut(refuse=True)
    library.add_books(100, 130_000)
    library.sql("DELETE FROM book WHERE id % 3 = 0")
    wait_until(lambda: daemon.get("/status.json").json()["binlog"]["lag_bytes"] == 0)
    link.thaw()
    library.wait()
    library.assert_equal()
    assert daemon.log.count('"filled"') == 1


@pytest.mark.parametrize("loss", ["state", "declaration"])
def test_rows_deleted_while_a_view_had_no_place_lose_their_entries(library, opensearch, search, index, loss):
    library.project.use(elasticsearch=opensearch)
    search.put(f"/{index}")  # someone else's, which a first start would leave as it is
    files = {
        file: file.read_text()
        for file in (library.declare_view(), library.declare_view("found", f'index = "{index}"'))
    }
    library.start().stop()
    if loss == "state":
        shutil.rmtree(library.project.path / "state")
    library.sql("DELETE FROM book WHERE id = 1; UPDATE book SET title = 'unseen' WHERE id = 2")
    if loss == "declaration":
        for file in files:
            file.unlink()
        library.project.start().stop()
        for file, text in files.items():
            file.write_text(text)
    library.start()
    library.assert_equal()
    assert [search.get(f"/{index}/_count", params={"q": q}).json()["count"] for q in ("*", "unseen")] == [
        19,
        1,
    ]


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("how", ["_close", "delete"])
def test_an_index_that_is_restored_from_a_snapshot_is_backfilled(local_library, servers, how, stops):
    library, server = local_library, servers.get(OpenSearch, *WITH_SNAPSHOTS)
    library.project.use(elasticsearch=server)
    index = library.database
    library.declare_view(place=f'index = "{index}"')
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as search:
        repository, done = f"/_snapshot/{index}", {"wait_for_completion": "true"}
        search.put(repository, json={"type": "fs", "settings": {"location": index}}).raise_for_status()
        daemon = library.start()
        search.put(f"{repository}/old", params=done, json={"indices": index}).raise_for_status()
        library.sql("DELETE FROM book WHERE id = 1; UPDATE book SET title = 'later'")
        library.wait()
        daemon.stop() if stops else daemon.freeze()
        (
            search.delete(f"/{index}") if how == "delete" else search.post(f"/{index}/_close")
        ).raise_for_status()
        search.post(f"{repository}/old/_restore", params=done).raise_for_status()
        library.project.start() if stops else daemon.thaw()

        def counts():
            return [
                search.get(f"/{index}/_count", params={"q": q}).json().get("count") for q in ("*", "later")
            ]

        wait_for_value(counts, [19, 19])


@pytest.mark.parametrize("stops", [False, True])
def test_a_redis_and_a_folder_that_go_back_to_a_copy_are_backfilled(library, stops):
    project, cache = library.project, library.cache
    project.write("page.html", "{{ title }}")
    library.declare_view()
    library.declare_view("pages", 'file = "../pages/{id}.html"\ntemplate = "../page.html"')
    daemon = library.start()
    keys = {name: cache.get(name) for name in cache.scan_iter()}
    shutil.copytree(project.path / "pages", project.path / "backup")
    library.sql("DELETE FROM book WHERE id = 1; UPDATE book SET title = 'later'")
    library.wait()
    daemon.stop() if stops else daemon.freeze()
    cache.mset(keys)
    shutil.copytree(project.path / "backup", project.path / "pages", dirs_exist_ok=True)
    project.start() if stops else daemon.thaw()
    library.wait()
    library.assert_equal()
    assert [page.read_text() for page in project.path.glob("pages/*.html")] == ["later"] * 19


def test_a_backfill_that_a_crash_cut_short_is_made_again(library):
    library.declare_view()
    daemon = library.start()
    with library.mysql.connect() as holder:
        holder.query(f"LOCK TABLES {library.database}.author WRITE")
        library.cache.flushall()
        daemon.wait_for_log('"filling"', 2)
        daemon.kill()
    if library.broker:
        library.broker.drain(f"{library.queue()}.repair")
    library.start()
    library.assert_equal()
