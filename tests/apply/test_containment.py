"""A bad row holds up its key, and a bad view holds up that view."""

import signal

import pytest

from cdc.apply.views import paging, query
from cdc.apply.views.backfill import backfill
from cdc.apply.views.query import QueryFailedError
from cdc.ops.schedule import Rounds
from cdc.sandbox import Redis
from cdc.state.store import FolderStore
from cdc.worker import Periodic
from tests.apply.catalogue import wait_for_json
from tests.apply.dead import count_dead_letters, take_dead_letters
from tests.apply.redis_groups import client_of
from tests.apply.test_search_views import forwarding_to
from tests.support.broker import texts
from tests.support.waiting import wait_for_value, wait_until

CACHED = 'redis = "p:{id}"\nshape = "row"'
# Each fails for the row whose `views` is 116, and none is on any list of errors in the code.
FAILING = {
    3732: "ST_AsText(ST_SRID(POINT(1, views), 4326))",
    3636: "(WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n <= views * 10) "
    "SELECT MAX(n) FROM c)",
    1644: "shop.refuse(views, name)",
}


def states(daemon):
    return daemon.get("/readyz").json()


def running(mysql, text):
    return [row for row in mysql.execute("SHOW FULL PROCESSLIST") if text in (row[7] or "")]


@pytest.mark.parametrize("code", FAILING)
def test_a_key_that_fails_for_any_reason_is_singled_out(catalogue, project, cache, code):
    shop = catalogue(300)
    shop.execute("""
        UPDATE product SET views = 116 WHERE id IN (1, 2, 150);
        CREATE FUNCTION refuse(views INT, name TEXT) RETURNS INT DETERMINISTIC
        BEGIN IF views = 116 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = name; END IF; RETURN 1; END;
        GRANT EXECUTE ON FUNCTION refuse TO cdc
    """)
    shop.declare_view(CACHED, f"{FAILING[code]} AS n")
    synced = project.cdc("sync")
    assert synced.returncode == 1
    for key in (1, 2, 150):
        assert f"refused {key}: it cannot be read. MySQL error {code}" in synced.stdout
    assert len(cache.keys("p:*")) == 297
    assert cache.keys("cdc:fence*") == []
    assert project.cdc("verify").stdout.splitlines()[-1] == "product: 300 keys checked, 3 unfit"
    shop.execute("REVOKE EXECUTE ON FUNCTION refuse FROM cdc")


def test_a_value_too_large_to_sort_holds_up_only_its_key(catalogue, cache, open_view):
    shop = catalogue()
    shop.execute("""
        ALTER TABLE product ADD spec JSON;
        UPDATE product SET spec = JSON_ARRAY(REPEAT('x', IF(id = 2, 600000, 1)))
    """)
    shop.declare("""
        [view.v]
        table = "shop.product"
        key = "brand_id"
        redis = "b:{brand_id}"
        query = "SELECT spec FROM shop.product WHERE brand_id = :brand_id ORDER BY name"
    """)
    assert list(open_view().refresh(["1", "2"])) == ["2"]
    assert cache.get("b:1") == '[{"spec":["x"]},{"spec":["x"]}]'


def test_a_query_that_fails_for_every_key_blames_none(catalogue, cache, open_view):
    shop = catalogue(50)
    shop.declare_view(CACHED, "JSON_LENGTH(name) AS n")
    with pytest.raises(QueryFailedError, match="and each other tried"):
        open_view().refresh(["7", "8", "404"])


@pytest.mark.parametrize(("kind", "value"), [("VARCHAR(9)", "'7,8'"), ("DECIMAL(5, 2)", "7")])
def test_an_integer_key_that_is_compared_with_another_type(catalogue, project, broker, cache, kind, value):
    shop = catalogue(8)
    shop.execute(f"CREATE TABLE note (about {kind}, n INT); INSERT INTO note VALUES ({value}, 1), ('3', 2)")
    shop.declare("""
        [view.notes]
        table = "shop.product"
        key = "id"
        redis = "n:{id}"
        query = "SELECT n FROM shop.note WHERE about = :id"
        join = { table = "shop.note", column = "about", via = "id" }
    """)
    project.start()
    wait_for_json(cache, "n:3", [{"n": 2}])
    wait_for_json(cache, "n:7", [{"n": 1}])
    shop.execute("UPDATE note SET n = 9")
    wait_for_json(cache, "n:7", [{"n": 9}])
    assert count_dead_letters(project, broker) == 0


def test_three_faults_at_once_leave_a_fourth_view_and_a_listener_fresh(
    catalogue, project, broker, cache, opensearch, search, index, http_target
):
    http_target.default = forward = forwarding_to(search)
    project.use(elasticsearch=http_target)
    shop = catalogue()
    shop.declare_view('redis = "row:{id}"', f"{FAILING[3732]} AS spot", "bad_row")
    shop.declare_view('redis = "broken:{id}"', "price", "broken")
    shop.declare_view(f'index = "{index}"', "name", "locked_out")
    shop.declare_view(CACHED, "name", "sound")
    shop.declare('[listener.ids]\ntable = "shop.product"\nqueue = "ids"\nbody = "{id}"')
    daemon = project.start()
    daemon.wait_for_log('"event": "filled"', 4)

    http_target.default = lambda request: 401
    shop.execute("ALTER TABLE product RENAME COLUMN price TO cost")
    troubled = {"broken": "failed", "locked_out": "failed"}
    for name in ("live", "after a restart"):
        shop.execute(f"UPDATE product SET name = '{name}', views = IF(id = 2, 116, 0) + LENGTH('{name}')")
        wait_for_json(cache, "p:2", {"name": name})
        wait_for_json(cache, "row:3", [{"spot": f"POINT({len(name)} 1)"}])
        assert texts(broker.take("ids", 3)) == ["1", "2", "3"]
        assert "MySQL error 3732" in take_dead_letters(project, broker, 1)[b"2"]
        expected = dict.fromkeys(("capture", "bad_row", "sound"), "working") | troubled
        wait_for_value(lambda daemon=daemon: states(daemon), expected)
        assert 'cdc_part_state{part="broken",state="failed"} 1.0' in daemon.get("/metrics").text
        assert daemon.stop() == 0
        daemon = project.start(wait=False)
        daemon.wait_for_log('"event": "failed"', 2)

    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log('"reloaded"')
    http_target.default = forward
    shop.execute("ALTER TABLE product RENAME COLUMN cost TO price; UPDATE product SET price = 1 WHERE id = 1")
    daemon.wait_until_ready()
    wait_for_json(cache, "broken:1", [{"price": 1}])
    wait_for_value(lambda: search.get(f"/{index}/_doc/1").json()["_source"], {"name": "after a restart"})


def test_a_first_start_refuses_a_broken_view(catalogue, project, broker, cache):
    catalogue().declare_view(CACHED, "colour")
    refused = project.cdc("run")
    assert (refused.returncode, "Unknown column 'colour'" in refused.stderr) == (78, True)


def test_a_view_that_is_added_broken_waits_while_the_rest_run(catalogue, project, broker, cache):
    shop = catalogue()
    shop.declare_view(CACHED, "name")
    project.start().stop()
    shop.declare("""
        [view.later]
        table = "shop.brand"
        key = "code"
        redis = "b:{code}"
        query = "SELECT name FROM shop.brand WHERE code = :code"
    """)
    daemon = project.start(wait=False)
    daemon.wait_for_log('"event": "failed"')
    shop.execute("UPDATE brand SET name = 'Zed'; UPDATE product SET name = 'new'")
    wait_for_json(cache, "p:1", {"name": "new"})
    shop.execute("ALTER TABLE brand ADD code INT DEFAULT 7")
    wait_for_json(cache, "b:7", [{"name": "Zed"}] * 2)


def test_a_view_that_may_not_write_keeps_its_messages(catalogue, project, broker, cleanup):
    server = cleanup.enter_context(Redis())
    cache, shop = client_of(server), catalogue()
    cache.execute_command("ACL SETUSER cdc on >secret ~* &* +@all")
    project.use(redis=f"redis://cdc:secret@127.0.0.1:{server.port}")
    shop.declare_view(CACHED, "name")
    daemon = project.start()
    daemon.wait_for_log('"event": "filled"')
    cache.execute_command("ACL SETUSER cdc -eval")
    shop.execute("UPDATE product SET name = 'new' WHERE id = 1")

    def part():
        return daemon.get("/status.json").json()["daemon"]["parts"][1]

    wait_until(lambda: part()["retries"] >= 3)
    assert (part()["state"], part()["in_hand"]) == ("failed", 1)
    cache.execute_command("ACL SETUSER cdc +eval")
    wait_for_json(cache, "p:1", {"name": "new"})


def test_a_view_whose_backfill_fails_is_shown_as_failed(catalogue, project, broker, cache):
    shop = catalogue()
    shop.declare_view(CACHED, "JSON_LENGTH(name) AS n")
    daemon = project.start(wait=False)
    daemon.wait_for_log('"event": "failed"')
    wait_for_value(lambda: states(daemon)["product"], "failed")
    shop.execute("UPDATE product SET name = '[]'")
    daemon.wait_for_log('"event": "filled"')
    daemon.wait_until_ready()


def test_no_view_takes_the_queue_of_the_dead_letters(catalogue, project, cache):
    catalogue().declare_view(CACHED, name="dead")
    assert "needs another name" in project.cdc("sync").stderr


def test_a_command_goes_on_to_the_other_views(catalogue, project, cache):
    shop = catalogue()
    shop.declare_view('redis = "broken:{id}"', "colour", "broken")
    shop.declare_view(CACHED)
    for command, said in (("sync", "product: synced 3 keys"), ("verify", "all equal")):
        result = project.cdc(command)
        assert (result.returncode, said in result.stdout, "colour" in result.stderr) == (78, True, True)


@pytest.mark.parametrize(
    ("flavor", "variable", "usual", "lower"),
    [("mysql-8.4", "max_execution_time", 120_000, 9000), ("mariadb-10.11", "max_statement_time", 120, 9)],
)
def test_the_server_limits_a_query_too_and_keeps_a_lower_limit_of_its_own(
    catalogue, project, cache, open_view, mysql_flavor, cleanup, flavor, variable, usual, lower
):
    server = mysql_flavor(flavor)
    catalogue().declare_view(CACHED)
    project.use(mysql=server)
    with open_view() as view:  # views share their connections while any is open
        assert float(view.query.database.value(f"SELECT @@{variable}")) == usual
    cleanup.callback(server.execute, f"SET GLOBAL {variable} = 0")
    server.execute(f"SET GLOBAL {variable} = {lower}")
    assert float(open_view().query.database.value(f"SELECT @@{variable}")) == lower


def test_a_key_whose_query_is_killed_is_singled_out(catalogue, cache, open_view, mysql, cleanup):
    tables = ", ".join(f"shop.product {name}" for name in "abcd")
    endless = f"(SELECT COUNT(*) FROM {tables} WHERE a.id + b.id + c.id + d.id > product.id)"
    catalogue(300).declare_view(CACHED, f"IF(id = 2, {endless}, 0) AS slow")

    def kill_slow_queries():
        for row in running(mysql, "AS slow"):
            if row[5] >= 2:
                mysql.execute(f"KILL QUERY {row[0]}")

    cleanup.enter_context(Periodic(kill_slow_queries, 0.1))
    assert list(open_view().refresh(["1", "2", "3"])) == ["2"]


def test_no_value_of_a_failing_row_is_told(catalogue, project, broker, cache):
    shop = catalogue()
    shop.execute("ALTER TABLE product ADD phone VARCHAR(20)")
    shop.declare_view(CACHED, "CAST(JSON_EXTRACT(CONCAT('[', phone, ']'), '$') AS CHAR), UUID_TO_BIN(phone)")
    project.write("page.html", "{{ {}[phone] if phone }}")
    shop.declare_view('file = "../pages/{id}.html"\ntemplate = "../page.html"', "phone", "page")
    daemon = project.start()
    daemon.wait_for_log('"event": "filled"', 2)
    shop.execute("UPDATE product SET phone = '13800138000' WHERE id = 2")
    wait_for_value(lambda: count_dead_letters(project, broker), 2)
    wait_until(lambda: len(daemon.get("/status.json").json()["errors"]) == 2)
    told = [daemon.get(path).text for path in ("/status.json", "/metrics")]
    daemon.stop()
    told += daemon.log, project.cdc("dead", "list", "--json").stdout
    told += (path.read_text() for path in project.path.glob("state/*/errors-*"))
    assert "page.html failed at line 1" in daemon.log
    assert "13800138000" not in "".join(told)


@pytest.fixture
def short_limits(monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_SECONDS", 0.1)
    monkeypatch.setattr(query, "KEY_SECONDS", 3)


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mariadb-10.11"])
@pytest.mark.parametrize("ending", ["", " LIMIT 1"])
def test_slow_pages_shrink_and_an_abandoned_query_is_stopped(
    project, mysql_flavor, database, cache, open_view, short_limits, cleanup, flavor, ending
):
    server, table = mysql_flavor(flavor), f"{database}_slow.t"
    project.use(mysql=server)
    rows = ", ".join(f"({key}, {600 if key == 50 else 0.01})" for key in range(100))
    server.execute(f"CREATE DATABASE {database}_slow; CREATE TABLE {table} (id INT PRIMARY KEY, s DOUBLE)")
    cleanup.callback(server.execute, f"DROP DATABASE {database}_slow")
    server.execute(f"INSERT INTO {table} VALUES {rows}")
    project.listeners(f"""
        [view.slow]
        table = "{table}"
        key = "id"
        redis = "s:{{id}}"
        query = "SELECT SLEEP(s) AS slept FROM {table} WHERE id = :id{ending}"
    """)
    view = open_view()
    rejected = view.refresh(map(str, range(100)))
    assert list(rejected) == ["50"]
    assert "takes more than 3 s" in rejected["50"]
    assert len(cache.keys("s:*")) == 99
    assert view.query.page_size.keys < 50
    wait_for_value(lambda: running(server, table), [])


def test_a_stop_takes_its_queries_with_it(catalogue, project, broker, cache, mysql, database):
    shop = catalogue()
    # Unlike SLEEP, this does not notice that its client has gone.
    shop.declare_view(CACHED, "BENCHMARK(100000000000, SHA2(name, 512)) AS n")
    daemon = project.start()
    wait_until(lambda: [row for row in running(mysql, "BENCHMARK(1") if row[5] > 1])
    assert daemon.stop() == 0
    wait_for_value(lambda: running(mysql, "BENCHMARK(1"), [], timeout=30)


def test_large_rows_after_small_ones_do_not_fill_the_memory(catalogue, project, broker, cache):
    catalogue(2000).declare_view(CACHED, "REPEAT('x', IF(id > 500, 100000, 1)) AS text")
    daemon = project.start()
    daemon.wait_for_log('"event": "filled"', timeout=200)
    assert len(cache.keys("p:*")) == 2000
    assert daemon.peak_megabytes() < 130


def test_a_view_larger_than_redis_is_filled_once(catalogue, project, broker, cleanup, open_view):
    server = cleanup.enter_context(Redis("--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru"))
    project.use(redis=server)
    catalogue(2000).declare_view(f'{CACHED}\nttl = "1h"', "REPEAT('x', 20000) AS text")
    view, cache = open_view(), client_of(server)
    assert view.target.loss()
    view.target.note_backfill()
    wait_until(lambda: list(backfill(view, remove_extras=False)) and not cache.keys("cdc:filled:*"))
    assert view.target.loss() is None
    cache.flushall()
    assert view.target.loss()


def test_the_scheduled_verify_outlasts_restarts(catalogue, project, broker, cache):
    catalogue().declare_view(CACHED)
    project.configure(verify={"every": "24h"})
    record = project.path / "state" / project.name / "verified.json"
    daemon = project.start()
    wait_until(record.exists)
    daemon.stop()
    assert '"verified"' not in daemon.log

    store = FolderStore(record.parent)
    store.save("verified", Rounds({"product": store.load("verified", Rounds).times["product"] - 86_400}))
    project.start().wait_for_log('"verified"')
