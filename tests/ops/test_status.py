import json
import signal
import time

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_for_value, wait_until


def status(project, exit_code=0):
    result = project.cdc("status", "--json")
    assert result.returncode == exit_code, result.stderr
    return json.loads(result.stdout)


def lag(report):
    return report["binlog"]["lag_seconds"], report["binlog"]["lag_bytes"]


def scrape(daemon):
    families = text_string_to_metric_families(daemon.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {" ".join((sample.name, *sample.labels.values())): sample.value for sample in samples}


def test_lag_and_queues_with_the_daemon_up_and_down(pipeline, mysql, database, broker):
    assert "it has never run" in pipeline.cdc("status").stdout
    daemon = pipeline.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a'), (2, 'b')")
    expected = {
        "cdc_lag_seconds": 0,
        "cdc_lag_bytes": 0,
        "cdc_rows_total": 2,
        "cdc_messages_confirmed_total": 2,
        "cdc_end_to_end_seconds_count": 1,
        "cdc_queue_messages q": 2,
        "cdc_dead_letters": 0,
        "cdc_capturing": 1,
        "cdc_part_state capture working": 1,
    }
    wait_until(lambda: scrape(daemon).items() >= expected.items())
    lines = {
        "Verdict WARNING: 1 listener needs attention",
        "- t: Nothing reads `q`.",
        f"Daemon ready at {daemon.url}/",
        f"Position {mysql.position()}",
        "Lag 0.0 s, 0 bytes",
        "q 2 0",
    }

    def missing_lines():
        return lines - {" ".join(line.split()) for line in pipeline.cdc("status").stdout.splitlines()}

    wait_for_value(missing_lines, set())

    assert daemon.stop() == 0
    report = status(pipeline)
    assert (report["daemon"], report["binlog"]["capturing"], lag(report)) == (None, False, (0, 0))
    assert report["verdict"] == {"level": "critical", "text": "Nothing is capturing"}
    start, began = mysql.position(), time.time()
    mysql.execute(f"INSERT INTO {database}.t VALUES (3, 'c')")
    committed = time.time()
    mysql.execute(f"INSERT INTO {database}.t VALUES (4, 'd')")
    asked = time.time()
    seconds, size = lag(status(pipeline))
    assert asked - committed < seconds < time.time() - began
    assert size == int(mysql.position().split(":")[1]) - int(start.split(":")[1])


def test_a_state_table_on_an_idle_database_shows_no_lag(pipeline, mysql, database, broker):
    pipeline.configure(state_table=f"{database}.state", mysql={"url": mysql.root_url})
    daemon = pipeline.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a')")
    broker.take("q")
    wait_for_value(lambda: lag(daemon.get("/status.json").json()), (0, 0))
    assert daemon.stop() == 0
    report = status(pipeline)
    assert report["binlog"]["position"] != report["binlog"]["end"]
    assert lag(report) == (0, 0)
    mysql.execute(f"INSERT INTO {database}.t VALUES (2, 'b')")
    assert min(lag(status(pipeline))) > 0


def test_scrapes_go_on_through_outages_and_errors_outlive_the_daemon(
    pipeline, mysql, database, broker, proxy
):
    to_mysql, to_broker = proxy(mysql), proxy(broker)
    pipeline.use(mysql=to_mysql, rabbitmq=to_broker)
    daemon = pipeline.start()
    to_broker.cut(refuse=True)
    daemon.wait_for_log('"waiting"')
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a')")
    metrics = wait_until(lambda: (found := scrape(daemon)).get("cdc_lag_seconds") and found)
    assert (metrics["cdc_measured rabbitmq"], metrics["cdc_ready"]) == (0, 0)
    assert metrics["cdc_lag_bytes"] > 0 and metrics["cdc_retries_total capture"] > 0
    assert "cdc_dead_letters" not in metrics

    to_mysql.freeze()
    report = wait_until(lambda: (found := daemon.get("/status.json").json())["binlog"]["problem"] and found)
    assert report["binlog"]["problem"] == "MySQL is slow to answer."
    assert report["binlog"]["position"] and lag(report) == (None, None)
    assert report["verdict"] == {"level": "critical", "text": "Capture is held up"}

    daemon.kill()
    to_mysql.thaw()
    to_broker.thaw()
    assert any("RabbitMQ at" in error["message"] for error in status(pipeline)["errors"])
    pipeline.listeners("[broken", "broken")
    assert "broken.toml is not valid TOML" in pipeline.cdc("status").stdout


def test_capture_is_never_ready_while_a_message_stays_unroutable(pipeline, mysql, database, broker):
    pipeline.listeners(f'[listener.t]\ntable = "{database}.t"\nexchange = "x"\nbody = "{{id}}"')
    daemon = pipeline.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a')")
    wait_until(lambda: scrape(daemon)["cdc_retries_total capture"] >= 3)
    # The log has every change of state, where probes would have to be lucky.
    assert '"resumed"' not in daemon.log and not daemon.is_ready()

    pipeline.listeners(f'[listener.t]\ntable = "{database}.t"\nexchange = "x"\nqueues = "q"\nbody = "{{id}}"')
    daemon.signal(signal.SIGHUP)
    daemon.wait_until_ready()
    assert broker.take("q")[0].text == "1"


def test_the_page_lists_a_brokers_dead_letters_without_their_bodies(project, broker, mysql, http_target):
    project.listeners(f'[consumer.purge]\nqueues = "q"\nurl = "{http_target.url}/{{key}}"')
    daemon = project.start()
    broker.publish("q", b"secret" * 1000)

    def listed():
        return daemon.get("/details.json?name=purge").json()["dead"]["newest"]

    (letter,) = wait_until(listed)
    assert letter["summary"] == "not a key: it has 6000 bytes, and the limit is 4096"
    assert "secret" not in daemon.get("/details.json?name=purge").text
    wait_for_value(lambda: daemon.get("/status.json").json()["verdict"]["text"], "1 consumer needs attention")
    wait_until(lambda: "Dropped 1." in project.cdc("dead", "drop", "--all").stdout)
    wait_for_value(lambda: daemon.get("/status.json").json()["verdict"]["level"], "ok")
    assert listed() == []
