"""The chaos run on a Kafka topic, a Redis stream or a webhook.

A long run: python -m tests.faults.sink_chaos kafka --faults 1000 --seed 1
"""

import json
import random
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import click
import redis

from cdc.sandbox import MySQL, Redis
from tests.faults.chaos import LAST, Chaos, Verdict, judge
from tests.support.http_target import HttpTarget
from tests.support.kafka import Cluster
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

# Of 200. A restart takes seconds, so it is drawn less often.
WEIGHTS = {
    "kill_daemon": 26, "stop_daemon": 8, "freeze_daemon": 16, "cut_mysql": 18, "cut_broker": 50,
    "freeze_mysql_link": 14, "freeze_broker_link": 38, "kill_before_confirms": 14, "rotate": 4,
    "restart_broker": 6, "crash_broker": 4, "restart_mysql": 1, "crash_mysql": 1,
}  # fmt: skip
KEYS = 50
# A broker that restarts can register again only once its old session has expired.
KAFKA_SETTINGS = ("broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=300")
DURABLE_REDIS = ("--appendonly", "yes", "--appendfsync", "always")


class _SinkChaos(Chaos):
    def restart_broker(self):
        self.broker.stop()
        self.broker.start()

    def crash_broker(self):
        self.broker.kill()
        self.broker.start()


class KafkaChaos(_SinkChaos):
    """Each number is written to one of a few rows, so that every key has many changes to keep in order."""

    def set_up(self):
        self.rows, self.topic = f"{self.table}_by_key", f"numbers.{self.project.name}"
        self.mysql.execute(f"CREATE TABLE {self.rows} (k INT PRIMARY KEY, n INT)")
        self.project.use(kafka=self.broker.link)
        self.project.listeners(f"""
            [listener.numbers]
            table = "{self.rows}"
            topic = "{self.topic}"
            partitions = 6
            format = "debezium"
        """)
        return self.broker.link

    def statements(self, number):
        return [*super().statements(number), f"REPLACE INTO {self.rows} VALUES ({number % KEYS}, {number})"]

    def depth(self):
        return self.broker.count(self.topic)

    def verdict(self, committed):
        # Other partitions may trail the one with the last number. The checkpoint waits for them all.
        end = self.mysql.position()
        wait_until(lambda: self.project.cdc("position").stdout.strip() == end, timeout=600)
        by_key, partitions = {key: [] for key in range(KEYS)}, set()
        for record in self.broker.read(self.topic, 1):
            key = json.loads(record.key)["k"]
            by_key[key].append(record.json["after"]["n"])
            partitions.add((key, record.partition))
        assert len(partitions) == len(dict(partitions)), "a key is on two partitions"
        verdicts = [judge([n for n in committed if n % KEYS == key], got) for key, got in by_key.items()]
        return Verdict(*map(sum, zip(*verdicts, strict=True)))

    def close(self):
        self.mysql_link.close()
        self.broker_link.thaw()  # it is the cluster's


class StreamChaos(_SinkChaos):
    def set_up(self):
        self.stream, self.client = f"numbers:{self.project.name}", redis.Redis.from_url(self.broker.url)
        self.project.use(redis=(link := Proxy(self.broker)))
        self.project.listeners(
            f'[listener.numbers]\ntable = "{self.table}"\nstream = "{self.stream}"\nbody = "{{n}}"'
        )
        return link

    def depth(self):
        try:
            return self.client.xlen(self.stream)
        except redis.ConnectionError as error:  # it is loading its data
            raise AssertionError(error) from None

    def verdict(self, committed):
        wait_until(
            lambda: self.depth() and self._numbers(self.client.xrevrange(self.stream, count=1)) == [LAST], 600
        )
        return judge(committed, self._numbers(self.client.xrange(self.stream)))

    def _numbers(self, entries):
        return [int(fields[b"body"]) for _, fields in entries]


class WebhookChaos(Chaos):
    """Only what the server has answered with 200 counts as received."""

    def set_up(self):
        self.received, self.broker.default = [], self._receive
        link = Proxy(self.broker)
        self.project.listeners(f'[consumer.numbers]\ntable = "{self.table}"\nurl = "{link.url}/hook"')
        return link

    def depth(self):
        return len(self.received)

    def verdict(self, committed):
        wait_until(lambda: LAST in self.received, timeout=600)
        return judge(committed, self.received)

    def restart_broker(self):
        self.broker_link.cut(refuse=True)
        self._let_writes_pass(50)
        self.broker_link.thaw()

    def crash_broker(self):
        self.broker.script(500, 503)

    def _receive(self, request):
        try:
            changes = json.loads(request.body)
        except ValueError:  # a cut link has left half of it
            return 500
        self.received += [change["after"]["n"] for change in changes]
        return 200


KINDS = {
    "kafka": (KafkaChaos, lambda: Cluster(*KAFKA_SETTINGS)),
    "stream": (StreamChaos, lambda: Redis(*DURABLE_REDIS)),
    "webhook": (WebhookChaos, lambda: closing(HttpTarget())),
}


@click.command()
@click.argument("destination", type=click.Choice(list(KINDS)))
@click.option("--faults", default=1000)
@click.option("--seed", default=1)
def main(destination, faults, seed):
    drawn = random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=faults)
    kind, new_server = KINDS[destination]
    with ExitStack() as stack:
        mysql, server = stack.enter_context(MySQL()), stack.enter_context(new_server())
        project = stack.enter_context(
            closing(Project(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        )
        verdict = stack.enter_context(closing(kind(project, mysql, server, seed))).run(drawn)
    click.echo(f"{dict(Counter(drawn))}\n{verdict}")
    raise SystemExit(bool(verdict.lost or verdict.invented or verdict.out_of_order))


if __name__ == "__main__":
    main()
