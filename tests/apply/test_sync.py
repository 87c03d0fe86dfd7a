import os
import pty
import signal
import subprocess
import threading
import time

import pytest

from cdc.apply.search.rebuild import Rebuild
from cdc.apply.views.backfill import backfill
from cdc.apply.views.paging import KeyPage, KeyRange
from tests.apply.catalogue import count, document
from tests.apply.test_search_views import forwarding_to
from tests.support.waiting import wait_for_value, wait_until


def test_an_interrupted_sync_resumes_unless_its_work_is_gone(catalogue, project, cache, open_view):
    shop = catalogue(9000)
    shop.declare_view('redis = "p:{id}"', "name")

    def interrupt():
        running = project.spawn("sync", "--rate", "1500")
        wait_until(lambda: list(project.path.glob("state/**/sync.product.json")))
        running.signal(signal.SIGINT)
        assert running.wait() == 130
        assert "Traceback" not in running.log

    shop.execute("INSERT INTO product (id) VALUES (9001)")
    open_view().refresh(["9001"])
    shop.execute("DELETE FROM product WHERE id = 9001")
    interrupt()
    cache.set("p:1", "[]")  # to show that the start is not done again
    resumed = project.cdc("sync")
    assert resumed.returncode == 0
    assert "product: resuming after" in resumed.stdout
    assert cache.mget("p:1", "p:9001") == ["[]", "[]"]
    assert len(cache.keys("p:*")) == 9001

    interrupt()
    cache.flushall()
    assert "resuming" not in project.cdc("sync", "product").stdout
    assert len(cache.keys("p:*")) == 9000


def test_a_terminal_gets_a_progress_bar_and_a_pipe_the_result(catalogue, project, cache):
    catalogue().declare_view('redis = "p:{id}"')
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as drawn, os.fdopen(terminal, "wb") as stderr:
        streams = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": stderr}
        synced = project.cdc("sync", env={"TERM": "xterm"}, **streams)
        assert "━".encode() in drawn.read(4096)
    assert synced.stdout.startswith("product: synced 3 keys")


def test_the_rate_is_a_limit(catalogue, cache, open_view):
    catalogue(30).declare_view('redis = "p:{id}"')
    started = time.monotonic()
    assert sum(step.page.size for step in backfill(open_view(), remove_extras=False, rate=40)) == 30
    assert time.monotonic() - started >= 0.5  # the last 10 wait for the 20 before them


def test_a_rebuild_changes_the_mapping_with_no_gap_in_search_while_writes_go_on(
    catalogue, project, broker, search, index
):
    shop = catalogue(2000)
    shop.declare_view(f'index = "{index}"\nmapping = {{ name = "text" }}', "name")
    project.start()
    wait_for_value(lambda: count(search, index), 2000)
    search.put(f"/{index}/_alias/{index}_public").raise_for_status()
    assert project.cdc("sync", "product", "--rebuild").returncode == 0  # the name becomes an alias
    assert count(search, index) == 2000

    shop.declare_view(f'index = "{index}"\nmapping = {{ name = "keyword" }}', "name")
    rebuild, counts, edits = project.spawn("sync", "product", "--rebuild", "--rate", "1000"), set(), 0
    while rebuild.is_running():
        edits += 1
        shop.execute(f"UPDATE product SET name = 'edit {edits}' WHERE id IN (1, 2000)")
        counts.add(search.get(f"/{index}/_count").json().get("count"))
        time.sleep(0.01)
    assert rebuild.wait() == 0, rebuild.log
    assert counts == {2000}
    for key in (1, 2000):
        wait_for_value(lambda key=key: document(search, index, key), {"name": f"edit {edits}"})
    (described,) = search.get(f"/{index}*").json().values()
    assert described["mappings"]["properties"]["name"] == {"type": "keyword"}
    assert set(described["aliases"]) == {index, f"{index}_public"}

    shop.declare_view(f'index = "{index}"\nmapping = {{ name = "long" }}', "name")
    refused = project.cdc("sync", "product", "--rebuild")
    assert refused.returncode == 1
    assert "The live index is untouched" in refused.stderr
    assert list(search.get(f"/{index}*").json().values()) == [described]


def test_a_change_during_a_rebuild_reaches_both_indexes(catalogue, search, index, open_view):
    shop = catalogue()
    shop.declare_view(f'index = "{index}"', "name")
    worker = open_view()
    worker.refresh(["1"])
    rebuild = Rebuild(open_view(), restart=False)
    assert Rebuild(open_view(), restart=False).name == rebuild.name
    worker.refresh(["2"])
    assert document(search, index, 2) == document(search, rebuild.name, 2) == {"name": "product 2"}


def test_each_index_of_a_rebuild_gets_dates_in_its_own_format(catalogue, search, index, open_view):
    old = {"added": {"type": "date", "format": "dd/MM/yyyy"}}
    search.put(f"/{index}", json={"mappings": {"properties": old}}).raise_for_status()
    new = 'added = { type = "date", format = "yyyy-MM-dd HH:mm" }'
    catalogue().declare_view(f'index = "{index}"\nmapping = {{ {new} }}', "added")
    rebuild = Rebuild(open_view(), restart=False)
    assert open_view().refresh(["1"]) == {}
    assert document(search, index, 1) == {"added": "02/01/2027"}
    assert document(search, rebuild.name, 1) == {"added": "2027-01-02 08:00"}


def test_a_rebuild_that_begins_during_a_write_spares_an_index_with_a_guessed_mapping(
    catalogue, search, index, open_view
):
    catalogue().declare_view(f'index = "{index}"\nmapping = {{ name = "keyword" }}', "name")
    search.put(f"/{index}/_doc/2", json={"name": "product 2"}).raise_for_status()
    worker, rebuilds = open_view(), []
    read = worker.entries

    def begin_a_rebuild_and_read(*arguments):
        rebuilds.append(Rebuild(open_view(), restart=False))
        return read(*arguments)

    worker.entries = begin_a_rebuild_and_read
    worker.refresh(["1"])
    assert (count(search, index), count(search, rebuilds[0].name)) == (2, 1)


def test_a_stop_does_not_wait_for_a_fill_that_hangs(
    catalogue, project, broker, search, index, http_target, cleanup
):
    released, forward = threading.Event(), forwarding_to(search)
    cleanup.callback(released.set)
    http_target.default = lambda request: (
        released.wait(90) and 503 if "_bulk" in request.path else forward(request)
    )
    project.use(elasticsearch=http_target)
    catalogue().declare_view(f'index = "{index}"')
    daemon = project.start()
    wait_until(lambda: any("_bulk" in request.path for request in http_target.requests))
    assert daemon.stop(timeout=30) == 0

    http_target.default = forward
    project.start()
    wait_for_value(lambda: count(search, index), 3)


def deletions(search, index):
    return search.get(f"/{index}/_stats").json()["_all"]["primaries"]["indexing"]["delete_total"]


@pytest.mark.parametrize("products", [99, 100, 2000])
def test_an_empty_index_is_sent_only_the_keys_that_have_rows(catalogue, search, index, open_view, products):
    shop = catalogue(products)
    shop.declare(f"""
        [view.product]
        table = "shop.product"
        key = "id"
        index = "{index}"
        query = "SELECT name FROM shop.product WHERE id = :id AND brand_id = 1"
    """)
    steps = list(backfill(open_view(), remove_extras=True))
    assert sum(step.page.size for step in steps) == products
    assert steps[-1].resume_after == str(products)
    assert count(search, index) == (products + 1) // 2
    spans = sum(step.page.size for step in steps if not step.page.is_listed)
    assert spans >= min(products // 100 * 100, 400)
    assert deletions(search, index) == (products - spans) // 2

    shop.execute("UPDATE product SET brand_id = 2 WHERE id = 51")
    list(backfill(open_view(), remove_extras=False))
    assert document(search, index, 51) is None


def test_keys_that_repeat_are_counted_once_in_an_empty_index(catalogue, search, index, open_view):
    shop = catalogue(500)
    shop.execute("UPDATE product SET views = id % 150; ALTER TABLE product ADD UNIQUE (views, id)")
    shop.declare(f"""
        [view.product]
        table = "shop.product"
        key = "views"
        index = "{index}"
        query = "SELECT COUNT(*) AS products FROM shop.product WHERE views = :views GROUP BY views"
    """)
    assert (
        sum(step.page.size for step in backfill(open_view(), remove_extras=True))
        == count(search, index)
        == 150
    )


def test_a_key_that_mysql_refuses_is_singled_out_of_a_span(catalogue, search, index, open_view):
    catalogue(100).declare_view(f'index = "{index}"', "JSON_LENGTH(IF(id = 50, '{', '[]')) AS n")
    view = open_view()
    assert list(view.backfill(KeyPage([], KeyRange("1", "100", 100))).rejected) == ["50"]
    assert count(search, index) == 99


@pytest.mark.parametrize("trouble", ["the index is replaced", "the server is busy after the write"])
def test_a_span_that_is_written_again_loses_the_rows_that_went_meanwhile(
    catalogue, project, search, index, http_target, open_view, trouble
):
    shop, forward, bulks = catalogue(5), forwarding_to(search), []

    def troubled(request):
        if not request.path.endswith("_bulk") or bulks:
            return forward(request)
        bulks.append(request)
        shop.execute("DELETE FROM product WHERE id = 3")
        if trouble == "the index is replaced":
            search.delete(f"/{index}").raise_for_status()
            search.put(f"/{index}").raise_for_status()
            return forward(request)
        forward(request)
        return 429

    http_target.default = troubled
    project.use(elasticsearch=http_target)
    shop.declare_view(f'index = "{index}"')
    assert open_view().backfill(KeyPage([], KeyRange("1", "5", 5))).rejected == {}
    assert [key for key in range(1, 6) if document(search, index, key)] == [1, 2, 4, 5]


def test_refused_keys_are_listed_and_fail_the_command(catalogue, project, search, index):
    catalogue().declare_view(f'index = "{index}"\nmapping = {{ n = "long" }}', "IF(id = 2, name, id) AS n")
    synced = project.cdc("sync")
    assert synced.returncode == 1
    assert "product: refused 2:" in synced.stdout
    assert count(search, index) == 2
    verified = project.cdc("verify", "--repair")
    assert verified.returncode == 1
    assert "product: missing 2: " in verified.stdout


def test_names_that_cannot_be_meant(catalogue, project, cache):
    catalogue().declare_view('redis = "p:{id}"')
    for arguments, words in [
        (["sync", "prodcut"], "Did you mean `product`?"),
        (["verify", "prodcut"], "Did you mean `product`?"),
        (["sync", "product", "--rebuild"], "is for a view with an `index`"),
    ]:
        result = project.cdc(*arguments)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_pages_grow_for_small_entries_and_shrink_for_large_ones(catalogue, cache, open_view):
    shop = catalogue(4000)

    def page_sizes(columns):
        shop.declare_view('redis = "p:{id}"', columns)
        return [step.page.size for step in backfill(open_view(), remove_extras=False)]

    small, large = page_sizes("name"), page_sizes("IF(id < 1000, REPEAT('x', 30000), '') AS text")
    assert sum(small) == sum(large) == 4000
    assert max(small) >= 1000
    # The first few pages are cut before anything is known.
    assert max(large[5:10]) < 40
