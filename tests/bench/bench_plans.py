"""What one change costs a view of a million rows, counted by the servers themselves."""

import time
from contextlib import closing, contextmanager

import httpx
import redis
import tomli_w

from tests.bench.harness import Result, benchmark, under

MEMORY_TARGET_MB = 100
DIGITS = "(SELECT 0 n UNION ALL " + " UNION ALL ".join(f"SELECT {n}" for n in range(1, 1024)) + ")"
NUMBERS = f"(SELECT a.n * 1024 + b.n + 1 AS n FROM {DIGITS} a, {DIGITS} b ORDER BY 1)"


def read_counters(mysql):
    """The SELECTs and the rows read so far, by anyone. The change itself and the wait add a few."""
    status = dict(
        mysql.execute("SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_select', 'Innodb_rows_read')")
    )
    return int(status["Com_select"]), int(status["Innodb_rows_read"])


class Meter:
    """A daemon with some Redis views, and the counters of MySQL and Redis around each change."""

    def __init__(self, bench, mysql, **views):
        server = bench.redis()
        self._mysql, project = mysql, bench.project(mysql=mysql, redis=server)
        self.cache = bench.enter_context(closing(redis.Redis.from_url(server.url, decode_responses=True)))
        project.listeners(tomli_w.dumps({"view": views}))
        started, self.daemon = time.perf_counter(), project.start()
        self._wait()
        self.backfill_seconds = time.perf_counter() - started

    def cost(self, path, sql, entries):
        with self._writes() as written:
            before, started = read_counters(self._mysql), time.perf_counter()
            self._mysql.execute(sql)
            self._wait()
            seconds, after = time.perf_counter() - started, read_counters(self._mysql)
        assert len(written) >= entries, (path, len(written))
        yield Result(f"{path}: written", "entries", len(written), "touched", entries)
        yield Result(f"{path}: SELECTs", "queries", after[0] - before[0])
        yield Result(f"{path}: rows read", "rows", after[1] - before[1])
        yield Result(f"{path}: until it shows", "s", seconds)

    def _wait(self):
        assert self.daemon.get("/wait?timeout=10m", timeout=700).is_success

    @contextmanager
    def _writes(self):
        names = []
        with self.cache.pubsub(ignore_subscribe_messages=True) as channel:
            channel.subscribe("cdc:invalidate")
            channel.get_message(timeout=1)
            yield names
            self.cache.publish("cdc:invalidate", "end")
            names += iter(lambda: next(channel.listen())["data"], "end")


@benchmark(group="plans")
def joins_and_cascades(bench):
    """A million films, of which a studio has 10, 100 or 1,000. One studio is renamed, or deleted."""
    films, mysql = bench.size(1_000_000), bench.mysql()
    mysql.execute(f"""
        CREATE DATABASE r; USE r;
        CREATE TABLE studio (id INT PRIMARY KEY, name VARCHAR(20));
        CREATE TABLE batch (id INT PRIMARY KEY);
        CREATE TABLE film (id INT PRIMARY KEY, title VARCHAR(20), views INT, studio_id INT, batch_id INT,
            FOREIGN KEY (studio_id) REFERENCES studio (id) ON DELETE SET NULL ON UPDATE CASCADE,
            FOREIGN KEY (batch_id) REFERENCES batch (id) ON DELETE CASCADE);
        INSERT INTO studio SELECT n, 'studio' FROM {DIGITS} d; INSERT INTO batch VALUES (0), (1);
        INSERT INTO film SELECT n, 'film', 0,
            CASE WHEN n <= 10 THEN 1 WHEN n <= 110 THEN 2 WHEN n <= 1110 THEN 3
            ELSE 4 + n % 1000 END, n BETWEEN 2001 AND 2100 FROM {NUMBERS} n WHERE n <= {films};
        ANALYZE TABLE film
    """)
    query = (
        "SELECT f.title, s.id, s.name FROM r.film f LEFT JOIN r.studio s ON "
        "s.id = f.studio_id WHERE f.id = :id"
    )
    meter = Meter(bench, mysql, films={"redis": "film:{id}", "shape": "row", "query": query})
    yield Result("backfill", "entries/s", films / meter.backfill_seconds)
    yield from meter.cost("a column that is not read", "UPDATE r.film SET views = 1 WHERE id <= 1000", 0)
    for studio, entries in ((1, 10), (2, 100), (3, 1000)):
        yield from meter.cost(
            f"a joined row of {entries}", f"UPDATE r.studio SET name = 'x' WHERE id = {studio}", entries
        )
    yield from meter.cost("ON UPDATE CASCADE", "UPDATE r.studio SET id = 5000 WHERE id = 2", 100)
    yield from meter.cost("ON DELETE SET NULL", "DELETE FROM r.studio WHERE id = 5000", 100)
    yield from meter.cost("ON DELETE CASCADE, by a pass", "DELETE FROM r.batch WHERE id = 1", 100)
    assert (meter.cache.exists("film:2001"), meter.cache.get("film:11")) == (
        0,
        '{"title":"film","id":null,"name":null}',
    )
    yield Result("memory", "MB", meter.daemon.peak_megabytes(), target=under(MEMORY_TARGET_MB))


@benchmark(group="plans")
def searched_cascade(bench):
    """A million replies in an index that has their topic. A topic with 100 is deleted."""
    replies, mysql, search = bench.size(1_000_000), bench.mysql(), bench.opensearch()
    mysql.execute(f"""
        CREATE DATABASE r; USE r; CREATE TABLE topic (id INT PRIMARY KEY);
        CREATE TABLE reply (id INT PRIMARY KEY, topic_id INT,
                            FOREIGN KEY (topic_id) REFERENCES topic (id) ON DELETE CASCADE);
        INSERT INTO topic SELECT n - 1 FROM {NUMBERS} n WHERE n <= {replies // 100 + 1};
        INSERT INTO reply SELECT n, n DIV 100 FROM {NUMBERS} n WHERE n <= {replies}
    """)
    project = bench.project(mysql=mysql, elasticsearch=search)
    project.listeners('[view.v]\nindex = "v"\nquery = "SELECT topic_id FROM r.reply WHERE id = :id"')
    daemon = project.start()

    def counters():
        assert daemon.get("/wait?timeout=10m", timeout=700).is_success
        stats = httpx.get(f"{search.url}/v/_stats", trust_env=False).json()["_all"]["primaries"]
        writes = stats["indexing"]["index_total"] + stats["indexing"]["delete_total"]
        return time.perf_counter(), writes, *read_counters(mysql), stats["docs"]["count"]

    before = counters()
    mysql.execute("DELETE FROM r.topic WHERE id = 7")
    seconds, writes, queries, rows, documents = (
        now - then for now, then in zip(counters(), before, strict=True)
    )
    assert documents == -100
    yield Result("written", "entries", writes, "touched", 100)
    yield Result("SELECTs", "queries", queries)
    yield Result("rows read", "rows", rows)
    yield Result("until it shows", "s", seconds)
    yield Result("memory", "MB", daemon.peak_megabytes(), target=under(MEMORY_TARGET_MB))


@benchmark(group="plans")
def shards(bench):
    """A million orders in 1,024 shards, joined to their member."""
    each, mysql = bench.size(1000), bench.mysql()
    mysql.execute("CREATE DATABASE r; CREATE TABLE r.member (id INT PRIMARY KEY, name VARCHAR(20))")
    mysql.execute(
        f"INSERT INTO r.member SELECT n, 'member' FROM {DIGITS} d; CREATE TABLE r.n SELECT n FROM {DIGITS} d"
    )
    for database in range(32):
        tables = (
            f"CREATE TABLE order_{table} (id INT PRIMARY KEY, member_id INT, total INT, INDEX (member_id));"
            f"INSERT INTO order_{table} SELECT n * 1024 + {32 * database + table}, {32 * database + table}, 1"
            f" FROM r.n WHERE n < {each}"
            for table in range(32)
        )
        mysql.execute(f"CREATE DATABASE s_{database}; USE s_{database}; {'; '.join(tables)}")
    query = "SELECT o.total, m.name FROM {table} o JOIN r.member m ON m.id = o.member_id WHERE o.id = :id"
    meter = Meter(
        bench, mysql, orders={"table": "s_*.order_*", "redis": "order:{id}", "shape": "row", "query": query}
    )
    yield Result("backfill", "entries/s", 1024 * each / meter.backfill_seconds)
    yield from meter.cost("an update", "UPDATE s_3.order_4 SET total = 2 WHERE id = 100", 1)
    yield from meter.cost("an insert", "INSERT INTO s_3.order_4 VALUES (-1, 5, 1)", 1)
    yield from meter.cost("a delete", "DELETE FROM s_3.order_4 WHERE id = -1", 1)
    yield from meter.cost("a joined row", "UPDATE r.member SET name = 'x' WHERE id = 9", each)
    yield Result("memory", "MB", meter.daemon.peak_megabytes(), target=under(MEMORY_TARGET_MB))
