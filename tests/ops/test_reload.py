import signal
import threading
from contextlib import contextmanager
from itertools import count

import redis

from tests.support.broker import texts
from tests.support.waiting import wait_for_value, wait_until

REFUSED = "The reload was refused"


@contextmanager
def repeating(action):
    """Calls `action` again and again meanwhile, and gives the list of its results."""
    results, done = [], threading.Event()

    def repeat():
        while not done.wait(0.02):
            try:
                results.append(action())
            except Exception as error:
                results.append(error)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield results
    finally:
        done.set()
        thread.join()


def test_reloads_lose_nothing_and_keep_the_port_and_the_lease(
    pipeline, mysql, database, broker, redis_server, cached_view
):
    daemon = pipeline.start()
    standby = pipeline.start("--only", "capture", wait=False)
    standby.wait_for_log("standing by")
    ids = count(1)

    def insert():
        mysql.execute(f"INSERT INTO {database}.t VALUES ({(number := next(ids))}, 'a')")
        return str(number)

    with repeating(insert) as written, repeating(lambda: daemon.get("/readyz").status_code) as answers:
        for number, columns in enumerate(("name", "id, name", "id"), 1):
            pipeline.listeners(cached_view(columns), "view")
            daemon.signal(signal.SIGHUP)
            daemon.wait_for_log('"reloaded"', number)
    assert set(answers) == {200}
    assert texts(broker.take("q", len(written))) == written
    assert broker.depth("q") == 0
    with redis.Redis.from_url(redis_server.url, decode_responses=True) as cache:
        keys = [f"{database}:{number}" for number in written]
        wait_for_value(lambda: cache.mget(keys), [f'[{{"id":{number}}}]' for number in written])
    assert '"capturing"' not in standby.log

    (pipeline.path / "listeners/view.toml").unlink()
    daemon.signal(signal.SIGHUP)
    wait_for_value(lambda: daemon.get("/readyz").json(), {"capture": "working"})
    assert daemon.stop() == 0


def test_a_refused_reload_is_reported_and_the_old_listeners_stay(
    pipeline, mysql, database, broker, redis_server, cached_view
):
    daemon = pipeline.start()
    listener = '[listener.new]\ntable = "{}"\nqueue = "{}"\nbody = "{}"'.format
    mistakes = {
        "[listener.half": "is not valid TOML",
        listener(f"{database}.absent", "new", "{id}"): "no such table",
        listener(f"{database}.t", "new", "{nmae}"): "Did you mean `name`?",
        listener(f"{database}.t", "amq.new", "{id}"): "may not start with `amq.`",
        cached_view("colour"): "Unknown column 'colour'",
    }
    for number, (text, said) in enumerate(mistakes.items(), 1):
        pipeline.listeners(text, "new")
        daemon.signal(signal.SIGHUP)
        daemon.wait_for_log(REFUSED, number)
        assert said in [line for line in daemon.log.splitlines() if REFUSED in line][-1]
    pipeline.listeners("", "new")
    pipeline.configure(name="other")
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log("name has changed")

    mysql.execute(f"INSERT INTO {database}.t VALUES (7, 'a')")
    assert texts(broker.take("q")) == ["7"]
    assert daemon.is_ready()
    wait_until(lambda: "cdc_reload_failed 1.0" in daemon.get("/metrics").text)
    wait_until(lambda: "name has changed" in daemon.get("/status.json").json()["errors"][0]["message"])

    pipeline.configure(name=pipeline.name)
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log('"reloaded"')
    wait_until(lambda: "cdc_reload_failed 0.0" in daemon.get("/metrics").text)
