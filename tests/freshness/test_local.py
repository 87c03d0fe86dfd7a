"""With no broker, the binlog is the only log."""

import json
import signal

import pytest

from tests.capture.purging import purge_old_logs
from tests.support.waiting import wait_for_value, wait_until


def titles(first, count, title="new"):
    return [f"{number} {title}" for number in range(first, first + count)]


def test_the_commands_need_no_broker(local_library):
    library, cdc = local_library, local_library.project.cdc
    library.declare_view()
    checked = cdc("check")
    assert (checked.returncode, "need no broker: books" in checked.stdout) == (0, True), checked.stdout
    daemon = library.start()
    start = library.status()["position"]
    library.retitle(1, "once")
    library.wait()
    library.cache.set("books:1", "{}")
    assert cdc("verify").returncode == 1
    assert "Sent 1 messages" in cdc("replay", "--from-position", start).stdout
    wait_for_value(lambda: library.cache.get("books:1"), '{"title":"once","name":"Ann"}')
    assert [cdc(command).returncode for command in ("verify", "sync", "status", "dead")] == [0] * 4
    assert daemon.get("/views/books?key=2").json() == {"title": "new", "name": "Ann"}


@pytest.mark.parametrize(
    ("declaration", "said"),
    [
        ('[listener.l]\ntable = "DB.book"\nqueue = "q"\nbody = "{id}"', "sends to the queue `q`"),
        ('[listener.l]\ntable = "DB.book"\nexchange = "x"\nbody = "{id}"', "sends to the exchange `x`"),
        ('[consumer.c]\nqueues = "q"\nurl = "http://127.0.0.1:9/{id}"', "reads the queue `q`"),
    ],
)
def test_a_named_queue_needs_a_broker(local_library, declaration, said):
    local_library.project.listeners(declaration.replace("DB", local_library.database))
    ran, checked = local_library.project.cdc("run"), local_library.project.cdc("check")
    assert (ran.returncode, checked.returncode) == (78, 1)
    assert f"{said}, which needs [rabbitmq]" in ran.stderr and said in checked.stdout


def test_local_views_run_only_where_capture_does(local_library):
    local_library.declare_view()
    refused = local_library.project.cdc("run", "--only", "apply")
    assert (refused.returncode, "runs in capture's process" in refused.stderr) == (2, True)
    local_library.start("--only", "capture")
    local_library.assert_equal()


def test_a_standby_takes_over_what_the_leader_had_not_finished(local_library):
    library = local_library
    library.declare_view()
    library.declare_recorder()
    leader = library.start()
    standby = library.project.start(wait=False)
    standby.wait_for_log("views run in the process that captures")
    pause = library.project.write("pause", "")
    library.add_books(100, 5)
    wait_until(
        lambda: (
            '"behind"' in (library.project.path / f"state/{library.project.name}/checkpoint.json").read_text()
        )
    )
    leader.kill()
    pause.unlink()
    library.add_books(105, 5)
    wait_for_value(library.recorded, titles(100, 10))
    library.wait()
    library.assert_equal()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_consumer_that_stalls_holds_up_nothing_and_then_gets_each_change_in_order(local_library, restarts):
    library = local_library
    library.declare_view()
    library.declare_recorder()
    daemon = library.start()
    pause = library.project.write("pause", "")
    library.add_books(100, 40_000)  # more than its queue holds, which fills in mid-transaction
    library.sql("ALTER TABLE book ADD COLUMN pages INT FIRST")
    library.retitle(1, "fresh")
    library.wait()
    assert library.title(1) == "fresh"
    if restarts:
        daemon.kill()
        library.project.start(wait=False).wait_for_log("paused")  # and so never ready
        library.wait()
    pause.unlink()
    for number in range(50):
        library.retitle(2, f"t{number}")
    expected = [*titles(100, 40_000), "1 fresh", *(f"2 t{number}" for number in range(50))]
    wait_until(lambda: library.recorded()[-1:] == expected[-1:], timeout=120)
    assert library.recorded() == expected


def test_a_consumer_whose_changes_were_purged_is_a_gap_and_a_view_is_backfilled(
    local_library, proxy, redis_server
):
    library = local_library
    library.project.use(redis=(link := proxy(redis_server)))
    library.declare_view()
    library.declare_recorder()
    daemon = library.start()
    pause = library.project.write("pause", "")
    link.cut(refuse=True)
    library.sql("DELETE FROM book WHERE id = 1; FLUSH BINARY LOGS")
    library.retitle(2, "kept")
    wait_until(lambda: json.loads(library.project.cdc("status", "--json").stdout)["binlog"]["lag_bytes"] == 0)
    daemon.stop()
    purge_old_logs(library.mysql)
    pause.unlink()
    link.thaw()
    daemon = library.start()
    library.assert_equal()
    wait_for_value(library.recorded, ["2 kept"])
    assert 'cdc_gaps_total{cause="binlog"} 2.0' in daemon.get("/metrics").text


@pytest.mark.parametrize("in_table", [False, True])
def test_dead_letters_are_kept_in_the_state_and_can_be_retried(local_library, in_table):
    library, cdc = local_library, local_library.project.cdc
    if in_table:
        library.project.use(mysql=library.mysql.root_url)
        library.project.configure(state_table=f"{library.database}.cdc_state")
    library.declare_recorder()
    strict = library.project.write("strict", "")
    daemon = library.project.start()
    library.sql("UPDATE book SET title = IF(id = 3, 'good', 'bad') WHERE id <= 3")
    wait_for_value(lambda: json.loads(cdc("status", "--json").stdout)["broker"]["dead_letters"], 2)
    daemon.stop()
    first, second = (json.loads(line)["id"] for line in cdc("dead", "list", "--json").stdout.splitlines())
    assert "Dropped 1." in cdc("dead", "drop", first).stdout
    strict.unlink()
    assert "Retried 1." in cdc("dead", "retry", second).stdout
    assert cdc("dead", "list").stdout == "No dead letters.\n"
    library.project.start()
    wait_until(lambda: "2 bad" in library.recorded())
    assert "1 bad" not in library.recorded()


def test_present_rows_reach_a_local_consumer(local_library):
    library = local_library
    library.add_books(21, 2980)
    library.declare_recorder()
    library.project.start()
    assert "sent 3,000 present rows" in library.project.cdc("sync", "log.changes").stdout
    assert library.recorded() == titles(1, 3000)


def test_a_reload_adds_a_view_and_loses_nothing(local_library):
    library = local_library
    library.declare_view()
    daemon = library.start()
    library.declare_view("more")
    library.add_books(100, 5000)
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log('"reloaded"')
    library.wait()
    library.assert_equal()
    library.assert_equal("more")


def test_adding_and_removing_the_broker_loses_nothing(local_library, broker, proxy, redis_server):
    library, project = local_library, local_library.project
    project.use(redis=(link := proxy(redis_server)))
    library.declare_view()
    library.declare_recorder()
    daemon = library.start()
    for step, rabbitmq in enumerate([{"url": broker.url}, None, {"url": broker.url}], 1):
        pause = project.write("pause", "")
        link.cut(refuse=True)
        library.retitle(1, f"unfinished{step}")
        wait_until(lambda: json.loads(project.cdc("status", "--json").stdout)["binlog"]["lag_bytes"] == 0)
        library.wait_for_state("waiting")
        daemon.stop()
        project.configure(rabbitmq=rabbitmq)
        pause.unlink()
        link.thaw()
        daemon = library.start()
        library.assert_equal()
        library.retitle(2, f"after{step}")
        wait_for_value(lambda: library.recorded()[-2:], [f"1 unfinished{step}", f"2 after{step}"])
        assert '"filled"' not in daemon.log
    assert library.recorded().count("1 unfinished2") == 1


def test_transport_local_leaves_to_the_broker_only_what_names_a_queue(broker_library):
    library, broker = broker_library, broker_library.broker
    library.project.configure(transport="local")
    library.declare_view()
    library.declare_view("named", more='queues = "book_ids"')
    library.project.listeners(
        f'[listener.ids]\ntable = "{library.database}.book"\nqueue = "book_ids"\nbody = "{{id}}"'
    )
    library.start()
    library.retitle(1, "both")
    library.wait()
    assert (library.title(1), library.title(1, "named")) == ("both", "both")
    assert library.queue("named") in broker.queues() and library.queue() not in broker.queues()
