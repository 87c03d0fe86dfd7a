"""A fault at each stage of a change loses nothing, and repeats only what that stage has not made safe."""

import signal
from contextlib import closing

import pytest
import redis

from tests.support.stages import Stages
from tests.support.waiting import wait_for_value, wait_until

LISTENER = """
    [listener.levels]
    table = "{table}"
    queue = "levels"
    format = "json"
"""
VIEW = """
    [view.gauge]
    table = "{table}"
    key = "river"
    redis = "{table}:{{river}}"
    shape = "value"
    query = "SELECT level FROM {table} WHERE river = :river"
"""
CONSUMER = """
    import json

    from cdc import consumer

    @consumer(queues="levels")
    def logbook(bodies):
        with open("logbook", "a") as file:
            print(*(json.loads(body)["after"]["level"] for body in bodies), file=file)
"""


class Gauges:
    """A table of rivers. Each write sets a level that is one higher than the last, so order shows."""

    def __init__(self, project, mysql, database, broker, cache):
        self.project, self.mysql, self.broker, self.cache = project, mysql, broker, cache
        self.table = f"{database}.gauge"
        self.stages = Stages(project)
        self.level = 0
        mysql.execute(f"CREATE TABLE {self.table} (river VARCHAR(9) PRIMARY KEY, level INT)")

    def start(self, *declarations):
        """Level 1 has passed every stage when this returns."""
        self.project.listeners("".join(declarations).format(table=self.table))
        daemon = self.project.start()
        self.measure("Aare")
        self.wait_for_checkpoint()
        # Also the first backfill, which would hide a lost key if it came again.
        self.broker.wait_until_consumed()
        return daemon

    def measure(self, *rivers):
        """In one transaction."""
        rows = ", ".join(f"('{river}', {level})" for level, river in enumerate(rivers, self.level + 1))
        self.level += len(rivers)
        self.mysql.execute(
            f"INSERT INTO {self.table} VALUES {rows} ON DUPLICATE KEY UPDATE level = VALUES(level)"
        )

    def wait_for_checkpoint(self):
        wait_for_value(lambda: self.project.cdc("position").stdout.strip(), self.mysql.position())

    def rows(self):
        return {river: str(level) for river, level in self.mysql.execute(f"SELECT * FROM {self.table}")}

    def entries(self):
        return {name.split(":")[1]: self.cache.get(name) for name in self.cache.keys(f"{self.table}:*")}

    def queued(self):
        """The listener's messages, up to that of one more write."""
        self.measure("Thur")
        levels = []

        def has_last():
            levels.extend(message.json["after"]["level"] for message in self.broker.drain("levels"))
            return self.level in levels

        wait_until(has_last)
        return levels

    def logged(self):
        """What the consumer was given, up to the level of one more write."""
        self.measure("Thur")
        logbook = self.project.path / "logbook"
        wait_until(lambda: str(self.level) in logbook.read_text().split())
        return list(map(int, logbook.read_text().split()))


@pytest.fixture
def gauges(project, mysql, database, broker, redis_server):
    with closing(redis.Redis.from_url(redis_server.url, decode_responses=True)) as cache:
        yield Gauges(project, mysql, database, broker, cache)


def test_killed_at_published_what_never_reached_the_broker_is_sent_once(gauges, project, broker, proxy):
    link = proxy(broker)
    project.use(rabbitmq=link)
    daemon = gauges.start(LISTENER, VIEW)
    stop = gauges.stages.stop_at("published")
    link.freeze("up")
    gauges.measure("Rhine", "Aare", "Rhine")
    stop.wait()
    daemon.kill()
    link.cut()
    assert (broker.depth("levels"), gauges.entries()) == (1, {"Aare": "1"})

    link.thaw()
    project.start()
    assert gauges.queued() == [1, 2, 3, 4, 5]
    wait_for_value(gauges.entries, gauges.rows())


def test_killed_at_confirmed_the_messages_since_the_checkpoint_repeat(gauges, project, broker):
    daemon = gauges.start(LISTENER, VIEW)
    # Else the checkpoint's own thread would go on, and store what is confirmed.
    last_checkpoint = gauges.stages.stop_at("checkpoint written")
    gauges.measure("Reuss")
    last_checkpoint.wait()
    stop = gauges.stages.stop_at("confirmed")
    gauges.measure("Rhine", "Aare", "Rhine")
    stop.wait()
    daemon.kill()
    assert broker.depth("levels") == 5

    project.start()
    assert gauges.queued() == [1, 2, 3, 4, 5, 3, 4, 5, 6]
    wait_for_value(gauges.entries, gauges.rows())


def test_killed_at_checkpoint_written_no_message_repeats(gauges, project):
    daemon = gauges.start(LISTENER, VIEW)
    stop = gauges.stages.stop_at("checkpoint written")
    gauges.measure("Rhine", "Aare", "Rhine")
    stop.wait()
    daemon.kill()

    gauges.measure("Aare")
    project.start()
    assert gauges.queued() == [1, 2, 3, 4, 5, 6]
    wait_for_value(gauges.entries, gauges.rows())


def kill_with_a_batch_at(stage, gauges, daemon):
    stop = gauges.stages.stop_at(stage)
    gauges.measure("Rhine")
    stop.wait()
    gauges.wait_for_checkpoint()  # so that a repeat is not capture's
    if stage == "acknowledged":
        gauges.broker.wait_until_consumed()  # another thread sends the acknowledgement
    daemon.kill()


@pytest.mark.parametrize(("stage", "levels"), [("applied", [1, 2, 2, 3]), ("acknowledged", [1, 2, 3])])
def test_a_killed_consumer_gets_its_batch_again_unless_it_was_acknowledged(gauges, project, stage, levels):
    project.listeners(CONSUMER, "logbook.py")
    daemon = gauges.start(LISTENER)
    kill_with_a_batch_at(stage, gauges, daemon)
    assert (project.path / "logbook").read_text().split() == ["1", "2"]

    project.start()
    assert gauges.logged() == levels


@pytest.mark.parametrize(("stage", "rhine"), [("applied", "2"), ("acknowledged", "marked")])
def test_a_killed_view_gets_its_batch_again_unless_it_was_acknowledged(gauges, project, stage, rhine):
    kill_with_a_batch_at(stage, gauges, gauges.start(VIEW))
    assert gauges.entries() == gauges.rows() == {"Aare": "1", "Rhine": "2"}
    # An entry loses this mark only if its key comes again.
    for river in gauges.rows():
        gauges.cache.set(f"{gauges.table}:{river}", "marked")

    gauges.measure("Thur", "Thur")
    project.start()
    wait_for_value(gauges.entries, {"Aare": "marked", "Rhine": rhine, "Thur": "4"})


def test_a_link_cut_at_applied_brings_the_batch_again_with_no_restart(gauges, project, broker, proxy):
    link = proxy(broker)
    project.use(rabbitmq=link)
    project.listeners(CONSUMER, "logbook.py")
    stop = gauges.stages.stop_at("applied", times=2)
    daemon = gauges.start(LISTENER)
    daemon.signal(signal.SIGHUP)  # the stop keeps its count through a reload
    daemon.wait_for_log("reloaded")
    gauges.measure("Rhine")
    assert stop.wait() == 2
    gauges.wait_for_checkpoint()
    link.cut()
    stop.resume()
    assert gauges.logged() == [1, 2, 2, 3]
