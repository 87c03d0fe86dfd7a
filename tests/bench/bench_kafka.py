"""One backlog into one Kafka broker, through cdc, Debezium and Maxwell in turn."""

import time
from types import SimpleNamespace

from tests.bench.harness import Result, benchmark, under
from tests.bench.race import measure, showing_log
from tests.bench.workloads import PRODUCTS, SPU, TOGGLE_SHELF, load_products, repeat, toggle_one_product
from tests.support.kafka import Cluster
from tests.support.kafka_peers import MAXWELL_MYSQL, DebeziumConnect, Maxwell

PARTITIONS = 6
COUNT_SECONDS = 0.1  # asking more often would take the broker's time
# Java's producer and librdkafka call these the same.
PRODUCER = {
    "linger.ms": 5,
    "batch.size": 1_000_000,
    "compression.type": "lz4",
    "max.in.flight.requests.per.connection": 1,
}
# cdc always has these.
SAFE = {"acks": "all", "enable.idempotence": "true", "retries": 2**31 - 1}


def single_rows(mysql, bench):
    repeat(mysql, rows := bench.size(150_000), toggle_one_product("i"))
    return rows


def bulk(mysql, bench):
    repeat(mysql, times := bench.size(30), TOGGLE_SHELF)
    return times * PRODUCTS


def drain(kafka, topic, before, rows, process):
    """Times the topic's growth from `before` by that many records, while `process` fills it."""

    def progress():
        time.sleep(COUNT_SECONDS)
        return kafka.count(topic) - before

    return measure(process, progress, rows)


class Ours:
    def __init__(self, bench, mysql, kafka, message_format, keys=""):
        self.topic = f"cdc.{message_format}"
        self.project = bench.project(mysql=mysql, kafka=kafka)
        self.project.configure(mysql={"tls": "off"}, kafka={"properties": PRODUCER})
        self.project.listeners(
            f'[listener.rows]\ntable = "{SPU}"\ntopic = "{self.topic}"\nformat = "{message_format}"\n{keys}'
        )
        assert self.project.start().stop() == 0

    def run(self, kafka, rows):
        before, daemon = kafka.count(self.topic), self.project.start(wait=False)
        with showing_log(daemon):
            rate = drain(kafka, self.topic, before, rows, daemon.process)
            assert daemon.stop() == 0
        return rate


def run_peer(peer, kafka, topic, rows):
    before = kafka.count(topic)
    peer.start()
    rate = drain(
        kafka,
        topic,
        before,
        rows,
        SimpleNamespace(pid=peer.pid, poll=lambda: None if peer.is_running() else 1),
    )
    peer.stop()
    return rate


def race(bench, workload):
    mysql = bench.mysql(MAXWELL_MYSQL)
    load_products(mysql)
    kafka = bench.enter_context(Cluster(f"num.partitions={PARTITIONS}", heap="1g", quick_start=False))
    database, _, table = SPU.partition(".")
    batches = {"max.batch.size": 8192, "max.queue.size": 32768}
    debezium = DebeziumConnect(
        mysql, kafka, "debezium", rf"{database}\.{table}", PRODUCER | SAFE, batches, False
    )
    options = {f"kafka.{name}": value for name, value in (PRODUCER | SAFE).items()}
    maxwell = Maxwell(
        mysql, kafka, database, "maxwell", options | {"producer_partition_by": "primary_key"}, False
    )
    contests = [
        ("Debezium", debezium, f"debezium.{SPU}", Ours(bench, mysql, kafka, "debezium")),
        ("Maxwell", maxwell, "maxwell", Ours(bench, mysql, kafka, "maxwell", 'partition_by = "primary_key"')),
    ]
    for _, peer, topic, _ in contests:
        kafka.create(topic, PARTITIONS)
        bench.enter_context(peer)
    # Debezium stores a position only with a record. So all four deliver one, and stop after it.
    mysql.execute(toggle_one_product("0"))
    for _, peer, topic, ours in contests:
        kafka.read(topic, 1)
        peer.stop()
        ours.run(kafka, 1)
    rows = workload(mysql, bench)
    for name, peer, topic, ours in contests:
        our, their = ours.run(kafka, rows), run_peer(peer, kafka, topic, rows)
        path = f"to Kafka, as {name}"
        yield Result(path, "rows/s", our.per_second, name, their.per_second)
        yield Result(path, "rows/CPU-s", our.per_cpu_second, name, their.per_cpu_second)
        yield Result(f"{path}: memory", "MB", our.peak_mb, name, their.peak_mb, under(100))


@benchmark(group="kafka")
def kafka_single_rows(bench):
    """Single-row updates of the shop's products, beside Debezium in Kafka Connect and Maxwell."""
    return race(bench, single_rows)


@benchmark(group="kafka")
def kafka_bulk(bench):
    """The same, with updates of 10,000 rows each."""
    return race(bench, bulk)
