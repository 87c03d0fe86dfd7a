"""Positions and waits, many views in one process, and a target that is down for long."""

import json
import statistics
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import httpx

from cdc.sandbox import MySQL
from tests.bench.bench_latency import TRANSACTIONS_PER_SECOND, WARM_UP
from tests.bench.harness import Result, benchmark, under
from tests.freshness.library import Library
from tests.support.proxy import Proxy

IDLE_SECONDS = 20
MEMORY_TARGET_MB = 100


def open_library(bench, mysql=None, broker=None, books=200):
    mysql = mysql or bench.mysql()
    mysql.execute("DROP DATABASE IF EXISTS lib; CREATE DATABASE lib")
    return bench.enter_context(closing(Library(bench.project(), mysql, "lib", bench.redis(), broker, books)))


def p99(seconds):
    return 1000 * statistics.quantiles(seconds[int(len(seconds) * WARM_UP) :], n=100, method="inclusive")[98]


def timed_commits(library, total, until_seen, book=lambda number: number % 200 + 1):
    """The seconds from the return of each commit to that of `until_seen`, at a steady rate."""
    delays, start = [], time.perf_counter()
    with library.mysql.connect() as connection:
        for number in range(total):
            time.sleep(max(0, start + number / TRANSACTIONS_PER_SECOND - time.perf_counter()))
            title = f"t{time.time_ns()}"
            connection.query(f"UPDATE lib.book SET title = '{title}' WHERE id = {book(number)}")
            committed = time.perf_counter()
            until_seen(book(number))
            delays.append(time.perf_counter() - committed)
            assert library.title(book(number)) == title
    return delays


@contextmanager
def announcements(library):
    """Gives a function that returns once a book's entry has been written."""
    with library.cache.pubsub(ignore_subscribe_messages=True) as channel:
        channel.subscribe("cdc:invalidate")

        def until_written(book):
            next(each for each in channel.listen() if each["data"] == f"books:{book}")

        channel.get_message(timeout=1)
        yield until_written


@benchmark(group="freshness")
def read_your_writes(bench):
    """With no broker, at 200 transactions a second: commit to Redis, and commit to the return of /wait."""
    library, total = open_library(bench, bench.enter_context(MySQL())), bench.size(4000)
    library.declare_view()
    daemon = library.start()
    with announcements(library) as until_written:
        to_redis = p99(timed_commits(library, total, until_written))
    with closing(HTTPConnection(daemon.listen)) as http:

        def wait(book):
            http.request("GET", "/wait?view=books")
            reply = http.getresponse()
            assert (reply.status, bool(reply.read())) == (200, True)

        to_wait = p99(timed_commits(library, total, wait))
    yield Result("commit to Redis, p99", "ms", to_redis, target=under(3))
    yield Result("commit to the return of /wait, p99", "ms", to_wait, target=under(10))


@benchmark(group="freshness")
def fan_out(bench):
    """One change rewrites 200,000 entries, while another key of the same view goes on changing."""
    books = bench.size(200_000)
    library = open_library(bench, books=books)
    library.add_books(books + 1, 1, author=2)
    library.declare_view()
    daemon = library.start()
    library.sql("UPDATE author SET name = 'renamed' WHERE id = 1")
    started, delays = time.perf_counter(), []
    while json.loads(library.cache.get(f"books:{books}"))["name"] != "renamed":
        library.retitle(books + 1, title := f"t{len(delays)}")
        committed = time.perf_counter()
        while library.title(books + 1) != title:
            time.sleep(0.002)
        delays.append(time.perf_counter() - committed)
        time.sleep(0.02)
    seconds = time.perf_counter() - started
    library.wait()
    library.assert_equal()
    yield Result(f"another key, worst of {len(delays)}", "s", max(delays), target=under(1))
    yield Result("the fan-out", "entries/s", books / seconds)
    yield Result("memory", "MB", daemon.peak_megabytes(), target=under(MEMORY_TARGET_MB))


@contextmanager
def peaks(library, daemon):
    """The most connections, threads and descriptors that were seen, in a look every 10 ms."""
    most, done = {"connections": 0, "threads": 0, "descriptors": 0}, threading.Event()

    def watch():
        with library.mysql.connect() as connection, connection.cursor() as cursor:
            while not done.wait(0.01):
                cursor.execute("SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'cdc'")
                descriptors = len(list(Path(f"/proc/{daemon.pid}/fd").iterdir()))
                for name, now in zip(
                    most, (cursor.fetchone()[0], daemon.threads(), descriptors), strict=True
                ):
                    most[name] = max(most[name], now)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield most
    finally:
        done.set()
        thread.join()


def many(bench, views, books, broker, targets):
    library = open_library(bench, broker=broker, books=books)
    for number in range(views):
        library.declare_view(f"v{number}")
    label, started = f"{views} views, {'RabbitMQ' if broker else 'no broker'}", time.perf_counter()
    daemon = library.project.start(wait=False)
    with peaks(library, daemon) as most:
        daemon.wait_until_ready(600)
        seconds = time.perf_counter() - started
        assert daemon.get("/wait?timeout=600s", timeout=610).status_code == 200
        library.cache.flushall()
        library.retitle(1, "after the flush")
        assert daemon.get("/wait?timeout=600s", timeout=610).status_code == 200
    for number in range(0, views, views // 10):
        library.assert_equal(f"v{number}")
    time.sleep(3)
    before = daemon.cpu_seconds()
    time.sleep(IDLE_SECONDS)
    idle = 100 * (daemon.cpu_seconds() - before) / IDLE_SECONDS
    figures = [
        ("MySQL connections", "", most["connections"]),
        ("threads", "", most["threads"]),
        ("memory", "MB", daemon.peak_megabytes()),
        ("idle", "% of a core", idle),
        ("descriptors", "", most["descriptors"]),
        ("start to ready", "s", seconds),
    ]
    daemon.stop()
    for (path, unit, value), limit in zip(figures, [*targets, *[None] * 6], strict=False):
        yield Result(f"{label}: {path}", unit, value, target=limit and under(limit))


@benchmark(group="freshness")
def hundred_views(bench):
    """100 views of 2,000 entries: their first start, a flush and the backfill of them all, and then idle."""
    for broker in (None, bench.broker()):
        yield from many(bench, 100, bench.size(2000), broker, targets=(21, 61, 120, 2))


@benchmark(group="freshness")
def thousand_views(bench):
    """The same with 1,000 views of 200 entries."""
    yield from many(bench, 1000, bench.size(200), None, targets=())


@benchmark(group="freshness")
def long_outage(bench):
    """Redis is down while two million changes pass. A view in an index stays fresh, and Redis catches up."""
    books, rounds = bench.size(200_000, multiple_of=1000), 10
    library = open_library(bench, books=books)
    link = bench.enter_context(closing(Proxy(library.cache.connection_pool.connection_kwargs["port"])))
    search = bench.opensearch()
    library.project.use(redis=f"redis://127.0.0.1:{link.port}/0", elasticsearch=search)
    library.declare_view()
    library.declare_view("found", 'index = "found"')
    daemon = library.start()
    link.cut(refuse=True)
    delays, started = [], time.perf_counter()
    for round in range(rounds):
        for first in range(0, books, books // 10):
            between = f"id > {first} AND id <= {first + books // 10}"
            library.sql(f"UPDATE book SET title = 'r{round}' WHERE {between}")
            committed = time.perf_counter()
            assert daemon.get("/wait?view=found&timeout=60s", timeout=70).status_code == 200
            delays.append(time.perf_counter() - committed)
    passing = time.perf_counter() - started
    assert (
        httpx.get(f"{search.url}/found/_count?q=title:r{rounds - 1}", trust_env=False).json()["count"]
        == books
    )
    assert library.title(1) == "new"
    link.thaw()
    started = time.perf_counter()
    assert daemon.get("/wait?timeout=600s", timeout=610).status_code == 200
    seconds = time.perf_counter() - started
    library.assert_equal()
    yield Result(f"{books * rounds:,} changes pass", "s", passing)
    yield Result(f"the other view shows {books // 10:,} changes, worst", "s", max(delays))
    yield Result("catching up", "s", seconds)
    yield Result("memory", "MB", daemon.peak_megabytes(), target=under(MEMORY_TARGET_MB))
