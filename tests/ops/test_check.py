"""Each problem is set up on a real server, and checked with the documented grants only."""

import httpx
import pytest
import redis

from cdc.load import load_settings
from cdc.ops.check import check_everything
from tests.support.waiting import wait_until


class Findings(list):
    def having(self, level, *words):
        return [
            each
            for each in self
            if each.level == level and all(word in f"{each.message} {each.fix}" for word in words)
        ]

    def names(self, level, *words):
        assert len(self.having(level, *words)) == 1, "\n".join(map(str, self))


def check(project):
    return Findings(finding for _, finding in check_everything(load_settings(project.path / "cdc.toml")))


def test_the_shop_passes_with_advice_and_nothing_is_changed(shop, mysql):
    spu = shop.add_product(is_marketable="1")
    shop.add_sku(spu)
    before = mysql.position()
    result = shop.cdc("check")
    assert result.returncode == 0, result.stdout + result.stderr
    for said in (
        "cdc will create these queues: ad_update_queue",
        "cdc will create these exchanges: goods_up_exchange",
        "cdc will create the index `skuinfo`",
        "only a quorum queue keeps them through a power cut",
        "ALTER TABLE `changgou_goods`.`tb_sku` ADD INDEX (`spu_id`);",
        "ALTER TABLE `changgou_business`.`tb_ad` ADD INDEX (`position`);",
        "The analyzer ik_smart is not installed",
    ):
        assert said in result.stdout
    assert (mysql.position(), shop.broker.queues(), shop.redis.keys()) == (before, [], [])
    assert shop.elasticsearch.head("/skuinfo").status_code == 404
    assert not (shop.path / "state").exists()

    for line in result.stdout.splitlines():
        if "Fix: ALTER TABLE" in line:
            mysql.execute(line.partition("Fix: ")[2])
    assert not check(shop).having("advice", "scans all")


def test_every_wrong_setting_of_a_replica_is_named_in_one_pass(project, broker, new_mysql, new_replica):
    source = new_mysql("mysql-8.4", "--binlog-ignore-db=hidden", "--binlog-expire-logs-seconds=3600")
    replica = new_replica(
        source, "--log-replica-updates=OFF", "--binlog-row-image=MINIMAL", "--sync-binlog=0"
    )
    replica.execute("CREATE DATABASE hidden; CREATE TABLE hidden.t (id INT)")
    replica.execute("STOP REPLICA; SET GLOBAL binlog_format = 'MIXED'; START REPLICA")
    project.listeners('[listener.t]\ntable = "hidden.t"\nqueue = "q"\nbody = "{id}"')
    project.configure(mysql={"url": replica.url, "server_id": replica.port})
    found = check(project)
    found.names("problem", "binlog_format is MIXED", "SET GLOBAL binlog_format = 'ROW'")
    found.names("problem", "is a replica", "log_replica_updates=ON")
    found.names("problem", f"server id {replica.port}, which the server")
    found.names("problem", "keeps the database hidden out", "binlog_ignore_db=hidden")
    found.names("problem", "binlog_row_image is MINIMAL", "binlog_row_image=FULL")
    found.names("advice", "retention is 1 hours", "binlog_expire_logs_seconds=604800")
    found.names("advice", "sync_binlog is 0")
    found.names("advice", "GTIDs are off")

    replica.execute("STOP REPLICA; SET GLOBAL binlog_format = 'ROW'; START REPLICA")
    refusal = project.cdc("run")
    assert refusal.returncode == 78 and "log_replica_updates=ON" in refusal.stderr

    project.use(mysql=source)
    wait_until(lambda: source.execute("SHOW REPLICAS"))
    check(project).names("problem", f"server id {replica.port}, which a replica")

    project.configure(mysql={"server_id": None})
    assert project.cdc("position", "set", "now").returncode == 0
    check(project).names("ok", f"Capture resumes at {source.position()}")
    replica.execute("STOP REPLICA")
    source.execute("FLUSH LOGS")
    purge = f"PURGE BINARY LOGS TO '{source.position().split(':')[0]}'; SHOW BINARY LOGS"
    wait_until(lambda: len(source.execute(purge)) == 1)
    check(project).names("problem", "has purged its logs", "cdc position set")
    project.use(mysql=replica)
    found = check(project)
    found.names("problem", "is now the server")
    assert not found.having("problem", "is a replica")


@pytest.mark.parametrize("granted", ["SELECT, REPLICATION SLAVE", "SELECT, REPLICATION CLIENT"])
def test_a_missing_grant_is_named_with_sql_that_fixes_it(pipeline, mysql, database, cleanup, granted):
    cleanup.callback(mysql.execute, f"DROP USER {database}")
    mysql.execute(f"CREATE USER {database} IDENTIFIED BY 'x'; GRANT {granted} ON *.* TO {database}")
    pipeline.use(mysql=f"mysql://{database}:x@{mysql.host}:{mysql.port}")
    (problem,) = check(pipeline).having("problem")
    mysql.execute(problem.fix)
    assert not check(pipeline).having("problem")


def test_a_state_table_that_cannot_be_written_is_named(pipeline, mysql, database):
    pipeline.configure(state_table=f"{database}.state")
    check(pipeline).names("problem", "state table cannot be used", "GRANT CREATE")
    pipeline.use(mysql=mysql.root_url)
    check(pipeline).names("ok", "will create the state table")


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mysql-5.7", "mariadb-10.11"])
def test_tables_columns_queries_and_cascades(project, broker, redis_server, mysql_flavor, cleanup, flavor):
    server, db = mysql_flavor(flavor), project.name
    cleanup.callback(server.execute, f"DROP DATABASE {db}")
    server.execute(f"""
        CREATE DATABASE {db}; USE {db};
        CREATE TABLE parent (id INT PRIMARY KEY, name TEXT);
        CREATE TABLE child (id INT PRIMARY KEY, parent_id INT, kind INT,
            CONSTRAINT owner FOREIGN KEY (parent_id) REFERENCES parent (id) ON DELETE CASCADE);
        INSERT INTO parent VALUES (1, 'a'), (2, 'b'); INSERT INTO child VALUES (1, 1, 1), (2, 2, 2)
    """)
    project.use(mysql=server)
    project.listeners(f"""
        listener.table = {{ table = "{db}.chlid", queue = "q", body = "{{id}}" }}
        listener.column = {{ table = "{db}.child", queue = "q", body = "{{knid}}" }}
        listener.later = {{ table = "{db}.later", queue = "q", body = "{{id}}", optional = true }}
        [view.broken]
        table = "{db}.child"
        key = "id"
        redis = "broken:{{id}}"
        query = "SELECT colour FROM {db}.child WHERE id = :id"
        [view.slow]
        table = "{db}.child"
        key = "kind"
        redis = "slow:{{kind}}"
        join = {{ table = "{db}.parent", column = "id", via = "parent_id", queues = "unfed" }}
        query = "SELECT p.name FROM {db}.child c JOIN {db}.parent p ON p.id = parent_id WHERE kind = :kind"
    """)
    found = check(project)
    found.names("problem", f"Did you mean `{db}.child`?")
    found.names("problem", "knid", "Did you mean `kind`?")
    found.names("problem", "view `broken`", "MySQL error 1054")
    assert len(found.having("problem")) == 3, found.having("problem")
    found.names("ok", "`later` is optional")
    found.names("advice", "`owner`", "ON DELETE CASCADE")
    found.names("advice", f"ALTER TABLE `{db}`.`child` ADD INDEX (`kind`);")
    found.names("advice", f"`slow` is read whole after some deletes in {db}.parent")


def test_broker_objects_are_judged_as_they_are(pipeline, broker, database):
    pipeline.configure(rabbitmq={"queue_type": "quorum"})
    broker.declare("q", exchange="events", exchange_type="topic")
    broker.declare("safe", {"x-queue-type": "quorum"})
    broker.publish("q", "1", "2")
    keys = f'table = "{database}.t", body = "{{id}}"'
    pipeline.listeners(
        f"""
        listener.events = {{ {keys}, exchange = "events" }}
        listener.safe = {{ {keys}, queue = "safe" }}
        listener.reserved = {{ {keys}, queue = "amq.mine" }}
        """,
        "more",
    )
    found = check(pipeline)
    found.names("advice", "Nothing reads the queue `q`", "2 now")
    found.names("advice", "`q` exists as a classic queue")
    assert not found.having("advice", "`safe` exists")
    found.names("advice", "`events` exists, and is not of the type fanout")
    found.names("advice", "No listener binds a queue to `events`")
    found.names("problem", "`amq.mine` cannot be created")
    assert (broker.queues(), broker.depth("q")) == (["q", "safe"], 2)


def test_eviction_mapping_and_analyzer(pipeline, database, cached_view, redis_server, opensearch, cleanup):
    cache = cleanup.enter_context(redis.Redis.from_url(redis_server.url))
    cleanup.callback(cache.config_set, "maxmemory-policy", "noeviction")
    cache.config_set("maxmemory-policy", "allkeys-lru")
    search = cleanup.enter_context(httpx.Client(base_url=opensearch.url, trust_env=False, timeout=60))
    cleanup.callback(search.delete, f"/{database}")
    properties = {"id": {"type": "text"}, "name": {"type": "text", "analyzer": "english"}}
    search.put(f"/{database}", json={"mappings": {"properties": properties}}).raise_for_status()
    pipeline.listeners(cached_view(), "view")
    for name, index, analyzer in (("old", database, "cjk"), ("new", f"{database}_new", "ik_smart")):
        view = f"""
            [view.{name}]
            table = "{database}.t"
            key = "id"
            index = "{index}"
            query = "SELECT id, name FROM {database}.t WHERE id = :id"
            mapping = {{ id = "keyword", name = {{ type = "text", analyzer = "{analyzer}" }} }}
        """
        pipeline.listeners(view, name)
    found = check(pipeline)
    found.names("advice", "maxmemory-policy is allkeys-lru", "noeviction")
    found.names("advice", "the type of `id` is text; the view declares keyword", "cdc sync old --rebuild")
    found.names("advice", "the analyzer of `name` is english; the view declares cjk")
    found.names("problem", "the analyzer ik_smart", "lacks")


def test_servers_that_are_away_and_a_broken_file_do_not_hide_each_other(pipeline, proxy, mysql, broker):
    links = proxy(mysql), proxy(broker)
    for link in links:
        link.cut(refuse=True)
    pipeline.use(mysql=links[0], rabbitmq=links[1])
    pipeline.listeners("[listener.half", "broken")
    found = check(pipeline)
    found.names("problem", "broken.toml is not valid TOML")
    found.names("problem", "MySQL at", "does not answer")
    found.names("problem", "RabbitMQ at", "does not answer")
