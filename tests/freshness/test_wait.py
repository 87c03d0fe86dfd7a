"""`cdc wait`, `/wait`, and the positions that they and `cdc status` read."""

import json
import socket
from contextlib import ExitStack

import pytest

from tests.freshness.library import Library
from tests.support.stages import Stages
from tests.support.waiting import wait_for_value, wait_until

GTIDS = ("--gtid-mode=ON", "--enforce-gtid-consistency=ON")


def test_a_write_is_read_after_a_wait_in_redis_and_in_a_search(library, opensearch, search, index):
    library.project.use(elasticsearch=opensearch)
    library.declare_view()
    library.declare_view("found", f'index = "{index}"\nsettings = {{ refresh_interval = -1 }}')
    daemon = library.start()
    for round in range(30):
        library.retitle(3, f"t{round}")
        library.sql(f"UPDATE author SET name = 'a{round}' WHERE id = 1")
        assert daemon.get("/wait").json() == {"behind": {}, "dead_keys": {}}
        assert json.loads(library.cache.get("books:3")) == {"title": f"t{round}", "name": f"a{round}"}
        assert search.get(f"/{index}/_count", params={"q": f"name:a{round}"}).json()["count"] == 20
    assert library.status() | {"position": None} == {
        "name": "books", "state": "fresh", "behind_seconds": 0, "position": None, "dead_keys": [],
    }  # fmt: skip
    assert 'cdc_view_lag_seconds{view="found"} 0.0' in daemon.get("/metrics").text


def test_a_view_is_not_fresh_until_its_batch_is_reported(library):
    stages = Stages(library.project)
    library.declare_view()
    daemon = library.start()
    stop = stages.stop_at("applied")
    library.retitle(1, "held")
    stop.wait()
    late = daemon.get("/wait?view=books&timeout=200ms")
    assert (late.status_code, list(late.json()["behind"])) == (504, ["books"])
    waited = library.project.cdc("wait", "--timeout", "200ms")
    assert (waited.returncode, "`books` is behind" in waited.stderr) == (1, True)
    status = library.status()
    assert (status["state"], status["behind_seconds"] > 0) == ("behind", True)
    stop.resume()
    library.wait("books")


def test_a_position_stands_still_in_an_outage_and_moves_on_writes_elsewhere(library, proxy, redis_server):
    library.project.use(redis=(link := proxy(redis_server)))
    library.declare_view()
    daemon = library.start()
    before = library.status()["position"]
    library.sql("CREATE TABLE other (id INT); INSERT INTO other VALUES (1)")
    library.wait()
    assert library.status()["position"] != before
    link.cut(refuse=True)
    held = library.wait_for_state("waiting")["position"]
    library.sql("INSERT INTO other VALUES (2)")
    library.retitle(1, "later")
    assert daemon.get("/wait?timeout=300ms").status_code == 504
    assert library.status()["position"] == held
    link.thaw()
    library.wait()
    assert library.title(1) == "later"


def test_a_wait_sees_a_flush_that_no_worker_has_noticed(library):
    library.declare_view()
    daemon = library.start()
    for _ in range(5):
        library.cache.flushall()
        assert daemon.get("/wait").status_code == 200
        library.assert_equal()


def test_a_position_stands_still_during_a_backfill(library):
    library.declare_view()
    daemon = library.start()
    with library.mysql.connect() as holder:
        holder.query(f"LOCK TABLES {library.database}.author WRITE")
        library.cache.flushall()
        held = library.wait_for_state("backfilling")["position"]
        library.sql("CREATE TABLE other (id INT)")
        assert daemon.get("/wait?timeout=300ms").status_code == 504
        assert library.status()["position"] == held
    library.wait()
    library.assert_equal()


def test_a_dead_key_is_shown_beside_the_position_until_it_succeeds(library):
    db = library.database
    library.project.listeners(f"""
        [view.books]
        table = "{db}.book"
        key = "id"
        redis = "books:{{id}}"
        query = "SELECT JSON_LENGTH(IF(title = 'bad', title, '[]')) AS n FROM {db}.book WHERE id = :id"
    """)
    daemon = library.start()
    library.retitle(4, "bad")
    assert "these keys are dead letters: 4" in library.wait().stderr
    daemon.stop()
    assert library.status()["dead_keys"] == ["4"]
    daemon = library.start()
    assert daemon.get("/wait").json()["dead_keys"] == {"books": ["4"]}
    library.retitle(4, "good")
    assert daemon.get("/wait").json()["dead_keys"] == {}


def test_a_wait_needs_no_daemon_for_what_is_done_and_times_out_for_what_is_not(library):
    library.declare_view()
    assert "no position yet" in library.project.cdc("wait", "--timeout", "100ms").stderr
    daemon = library.start()
    library.retitle(1, "done")
    library.wait()
    position = library.status()["position"]
    daemon.stop()
    library.wait()
    library.retitle(1, "not done")
    assert library.project.cdc("wait", "--timeout", "200ms").returncode == 1
    assert library.status()["state"] == "stopped"
    library.wait("--position", position)


def test_state_in_a_table_serves_a_wait_too(local_library):
    library = local_library
    library.project.use(mysql=library.mysql.root_url)
    library.project.configure(state_table=f"{library.database}.cdc_state")
    library.declare_view()
    library.start()
    for round in range(3):
        library.retitle(1, f"t{round}")
        library.sql(f"CREATE TABLE other{round} (id INT); INSERT INTO other{round} VALUES (1)")
        library.wait()
        assert library.title(1) == f"t{round}"


def test_a_worker_on_another_machine_answers_a_wait(broker_library, new_project, redis_server):
    library = broker_library
    declaration = library.declare_view().read_text()
    library.project.start("--only", "capture")
    other = new_project(mysql=library.mysql, redis=redis_server, rabbitmq=library.broker)
    other.configure(name=library.project.name)
    other.listeners(declaration)
    worker = other.start("--only", "apply")
    for round in range(20):
        library.retitle(1, f"t{round}")
        assert worker.get("/wait").status_code == 200
        assert library.title(1) == f"t{round}"
    assert other.cdc("wait").returncode == 0


def test_hundreds_wait_at_once_and_healthz_answers(local_library):
    library = local_library
    stages = Stages(library.project)
    library.declare_view()
    daemon = library.start()
    stop = stages.stop_at("applied")
    library.retitle(1, "awaited")
    stop.wait()
    host, port = daemon.listen.split(":")
    with ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection((host, int(port)), 100)) for _ in range(400)]
        for caller in callers:
            caller.sendall(b"GET /wait?timeout=100s HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: daemon.threads() > 400)
        assert daemon.get("/healthz").status_code == 200
        stop.resume()
        assert {caller.recv(12) for caller in callers} == {b"HTTP/1.1 200"}
    wait_until(lambda: daemon.threads() < 60)


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mariadb-10.11"])
def test_a_position_survives_a_failover(flavor, new_mysql, new_replica, proxy, new_project, redis_server):
    source = new_mysql(flavor, *(() if "maria" in flavor else GTIDS))
    replica = new_replica(source)
    source.execute("CREATE DATABASE lib")
    library = Library(new_project(), source, "lib", redis_server)
    library.project.use(mysql=(address := proxy(source)), redis=(link := proxy(redis_server)))
    library.declare_view()
    daemon = library.start()
    link.cut(refuse=True)
    library.retitle(1, "before")
    gtids = source.execute(f"SELECT @@global.{'gtid_binlog_pos' if 'maria' in flavor else 'gtid_executed'}")[
        0
    ][0]
    wait_for_value(lambda: replica.execute("SELECT title FROM lib.book WHERE id = 1"), [("before",)])
    assert library.project.cdc("wait", "--gtid", gtids, "--timeout", "300ms").returncode == 1
    address.point_at(replica)
    source.kill()
    library.mysql = replica
    library.retitle(2, "after")
    daemon.wait_for_log("following a failover")
    link.thaw()
    library.wait("--gtid", gtids)
    assert library.title(1) == "before"
    library.wait()
    library.assert_equal()
    assert daemon.log.count('"filled"') == 1


def test_bad_requests_are_explained(local_library):
    library = local_library
    library.project.configure(http={"token": "secret"})
    library.declare_view()
    library.declare_view("asked", more="live = false")
    daemon = library.start()
    assert daemon.get("/wait").status_code == 401
    for query, status, said in [
        ("view=boks", 404, "Did you mean `books`?"),
        ("view=asked", 404, "has no position"),
        ("timeout=soon", 400, "needs a duration"),
        ("timeout=2d", 400, "at most 600 s"),
        ("views=books", 400, "`views` is not known"),
    ]:
        reply = daemon.get(f"/wait?{query}", headers={"Authorization": "Bearer secret"})
        assert (reply.status_code, said in reply.json()["error"]) == (status, True), reply.text
    for arguments, said in [
        (["boks"], "Did you mean `books`?"),
        (["--timeout", "-1"], "needs a duration"),
        (["--position", "nowhere"], "nowhere"),
        (["--gtid", "x"], "GTIDs"),
    ]:
        result = library.project.cdc("wait", *arguments)
        assert (result.returncode, said in result.stderr) == (2, True), result.stderr
