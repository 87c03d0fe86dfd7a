"""Latency under a steady load, start-up, and the cost of doing nothing."""

import json
import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

from cdc.sandbox import MySQL
from tests.bench.baselines import properties
from tests.bench.harness import Result, benchmark, under, within
from tests.bench.race import MEMORY_TARGET_MB
from tests.bench.workloads import numbers
from tests.faults.numbers import STATE_GRANTS, Numbers
from tests.support.waiting import wait_until

TRANSACTIONS_PER_SECOND = 200
POSITIONS = 200
WARM_UP = 0.1  # the share of samples that is dropped
PATIENCE_SECONDS = 30
STYLE = '{"size": [1200, 400], "title": {"text": "Sale", "bold": true}, "opacity": 0.9}'


def shop_with_ads(bench):
    # Commits are flushed to disk here, as in a real shop.
    shop = bench.shop(bench.enter_context(MySQL()))
    shop.mysql.execute(f"""
        INSERT INTO changgou_business.tb_ad (id, position, start_time, end_time, status, url)
        SELECT n + 1, CONCAT('p', n), '2000-01-01', '2999-01-01', '1', '' FROM {numbers(POSITIONS)}
    """)
    return shop


def p99_milliseconds(mysql, count, observe, after_commit=None):
    """From the return of each commit to the time at which `observe` saw it. Change n sets a url to n."""
    with ThreadPoolExecutor() as pool, mysql.connect() as connection, connection.cursor() as cursor:
        arrivals = pool.submit(observe)
        committed, start = [], time.perf_counter() + 0.5
        for number in range(count):
            time.sleep(max(0, start + number / TRANSACTIONS_PER_SECOND - time.perf_counter()))
            ad = number % POSITIONS
            cursor.execute("UPDATE changgou_business.tb_ad SET url = %s WHERE id = %s", [number, ad + 1])
            committed.append(time.perf_counter())
            if after_commit:
                after_commit(f"p{ad}")
        delays = [seen - commit for seen, commit in zip(arrivals.result(), committed, strict=True)]
    mysql.execute("SET sql_log_bin = 0; UPDATE changgou_business.tb_ad SET url = ''")
    return 1000 * statistics.quantiles(delays[int(count * WARM_UP) :], n=100, method="inclusive")[98]


def queue_arrivals(broker, count):
    times = []
    with broker.channel() as channel:
        for *_, body in channel.consume(
            "ad_update_queue", auto_ack=True, inactivity_timeout=PATIENCE_SECONDS
        ):
            assert body == f"p{len(times) % POSITIONS}".encode(), f"message {len(times)} is {body}"
            times.append(time.perf_counter())
            if len(times) == count:
                break
    return times


def redis_arrivals(redis, count):
    redis.config_set("notify-keyspace-events", "E$")
    times = {}
    with redis.pubsub() as events:
        events.subscribe("__keyevent@0__:set")
        while len(times) < count:
            event = events.get_message(timeout=PATIENCE_SECONDS)
            now = time.perf_counter()
            assert event, f"only {len(times)} of {count} changes reached Redis"
            is_ad = event["type"] == "message" and event["data"].startswith("ad_")
            if is_ad and (url := json.loads(redis.get(event["data"]))[0]["url"]):
                # A write also stands for earlier changes of this ad that it overtook.
                for number in range(int(url), -1, -POSITIONS):
                    times.setdefault(number, now)
    return [times[number] for number in range(count)]


@benchmark()
def latency(bench):
    """Commit to queue and commit to Redis, at 200 transactions a second."""
    count = bench.size(4000, multiple_of=POSITIONS)
    shop = shop_with_ads(bench)
    capture = shop.start("--only", "capture")
    ours = p99_milliseconds(shop.mysql, count, lambda: queue_arrivals(shop.broker, count))
    peak = capture.peak_megabytes()
    capture.stop()

    daemon = shop.start()
    wait_until(lambda: len(shop.redis.keys("ad_*")) == POSITIONS)
    to_redis = p99_milliseconds(shop.mysql, count, lambda: redis_arrivals(shop.redis, count))
    wait_until(lambda: shop.broker.depth("ad_update_queue") == 0)
    daemon.stop()

    # A document that comes alone pays all that it costs to print a batch.
    shop.mysql.execute(f"ALTER TABLE changgou_business.tb_ad ADD style JSON DEFAULT ('{STYLE}')")
    shop.listeners('[listener.rows]\ntable = "changgou_business.tb_ad"\nqueue = "rows"\nformat = "json"')
    capture = shop.start("--only", "capture")
    with_json = p99_milliseconds(shop.mysql, count, lambda: queue_arrivals(shop.broker, count))
    capture.stop()

    with shop.broker.channel() as channel:

        def publish(position):
            channel.basic_publish("", "ad_update_queue", position, properties(None), mandatory=True)

        channel.confirm_delivery()
        channel.queue_purge("ad_update_queue")
        theirs = p99_milliseconds(shop.mysql, count, lambda: queue_arrivals(shop.broker, count), publish)
    yield Result("commit to queue, p99", "ms", ours, "the writer publishing", theirs, within(2))
    yield Result("the same, with a JSON column", "ms", with_json, "the writer publishing", theirs, within(2))
    yield Result("commit to Redis, p99", "ms", to_redis, target=under(10))
    yield Result("capture: memory", "MB", peak, target=under(MEMORY_TARGET_MB))


def seconds_to_ready(project, *arguments):
    started = time.perf_counter()
    daemon = project.start(*arguments, wait=False)
    while daemon.is_running() and not daemon.is_ready():
        time.sleep(0.01)
    seconds = time.perf_counter() - started
    assert daemon.stop() == 0, daemon.log
    return seconds


@benchmark()
def start_and_idle(bench):
    """The whole shop: start to ready, idle CPU and memory, and `cdc --help`."""
    shop = shop_with_ads(bench)
    for path, arguments in {"capture": ["--only", "capture"], "capture and apply": []}.items():
        starts = [seconds_to_ready(shop, *arguments) for _ in range(5)]
        yield Result(f"{path}: start to ready, median", "s", statistics.median(starts), target=under(1))

    daemon = shop.start()
    time.sleep(3)  # past the work of starting
    seconds, before = max(2, 20 * bench.scale), daemon.cpu_seconds()
    time.sleep(seconds)
    yield Result("idle", "% of a core", 100 * (daemon.cpu_seconds() - before) / seconds, target=under(1))
    yield Result("idle, capture and apply: memory", "MB", daemon.peak_megabytes(), target=under(100))

    runs = timeit.repeat(lambda: shop.cdc("--help", check=True), number=1, repeat=5)
    yield Result("cdc --help, median", "s", statistics.median(runs))


@benchmark()
def takeover(bench):
    """From `kill -9` of the leader to a standby's delivery of a change made after it."""
    mysql, broker = bench.mysql(), bench.broker()
    mysql.execute(STATE_GRANTS)
    rows = Numbers(bench.project(mysql=mysql, rabbitmq=broker), mysql, broker)
    rows.project.configure(state_table="cdc.state")
    leader, seconds = rows.project.start(), []
    for _ in range(5):
        standby = rows.project.start(wait=False)
        standby.wait_for_log("standing by")
        rows.write(100)
        started = time.perf_counter()
        leader.kill()
        rows.assert_none_is_lost()
        seconds.append(time.perf_counter() - started)
        leader = standby
    yield Result("a standby takes over, worst of 5", "s", max(seconds), target=under(5))
