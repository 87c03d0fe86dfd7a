"""The real Debezium in Kafka Connect, and the real Maxwell, each writing to Kafka.

`with peer:` returns once it has stored the schema and its position. It can then be stopped and started.
"""

import os
import re

import httpx

from cdc.mysql.position import Position
from cdc.sandbox.maven import QUICK_START, artifacts
from cdc.sandbox.packages import install
from cdc.sandbox.server import Server
from tests.support.debezium import ACCOUNT, jars
from tests.support.waiting import wait_until

CONNECT = ("org.apache.kafka:connect-runtime:4.3.0", "org.slf4j:slf4j-simple:1.7.36")
# Of Debezium's jars, the others are for other databases, and some clash with Connect's.
_MYSQL_CONNECTOR = re.compile(r"debezium-(?!connector-(?!mysql|binlog|common))|antlr4|mysql-|sketches")
# The newest that Maven Central has. Its own Kafka client is too old for Kafka 4.
MAXWELL = ("com.zendesk:maxwell:1.22.6", "org.apache.kafka:kafka-clients:3.9.1")
MAXWELL_MYSQL = "mysql-5.7"  # that release does not know the statements and character sets of later ones
OWN_MAXWELL = os.environ.get("MAXWELL_JARS")  # the lib/ of another release, to run in its place


class _JavaPeer(Server):
    ready_text: str

    def __init__(self, name, jdk, class_path, quick_start):
        super().__init__(name)
        tuning = QUICK_START if quick_start else ["-XX:+UseParallelGC"]
        scratch = f"-Djava.io.tmpdir={self.directory}"
        self.java = [str(install(jdk) / "lib/jvm/bin/java"), *tuning, scratch, "-cp", class_path]

    def launch(self):
        self.write("server.log", "")
        return super().launch()

    def is_ready(self):
        return self.ready_text in self.log

    def properties(self, name, values):
        lines = (f"{key}={value}".replace("\\", "\\\\") for key, value in values.items())
        return str(self.write(f"{name}.properties", "\n".join(lines)))


class DebeziumConnect(_JavaPeer):
    """`tables` is its table.include.list. `producer` and `connector` are further properties."""

    ready_text = "Connected to binlog"

    def __init__(self, mysql, kafka, prefix, tables, producer=(), connector=(), quick_start=True):
        connector_jars = (str(jar) for jar in jars().iterdir() if _MYSQL_CONNECTOR.match(jar.name))
        super().__init__(
            "debezium", "jdk", ":".join([f"{artifacts(*CONNECT)}/*", *connector_jars]), quick_start
        )
        mysql.execute(ACCOUNT)
        worker = {
            "bootstrap.servers": f"{kafka.host}:{kafka.port}",
            "listeners": self.url,
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": self.directory / "offsets",
            "offset.flush.interval.ms": 500,
            **{
                f"{part}.converter": "org.apache.kafka.connect.json.JsonConverter"
                for part in ("key", "value")
            },
            **{f"{part}.converter.schemas.enable": "false" for part in ("key", "value")},
            **{f"producer.{name}": value for name, value in dict(producer).items()},
        }
        source = {
            "name": "peer",
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "topic.prefix": prefix,
            "database.hostname": mysql.host,
            "database.port": mysql.port,
            "database.user": "debezium",
            "database.password": "debezium",
            "database.server.id": 184055,
            "database.ssl.mode": "disabled",
            "database.allowPublicKeyRetrieval": "true",
            "table.include.list": tables,
            "snapshot.mode": "no_data",
            "snapshot.locking.mode": "none",
            "include.schema.changes": "false",
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": self.directory / "history",
            "schema.history.internal.store.only.captured.tables.ddl": "true",
            "poll.interval.ms": 10,
            **dict(connector),
        }
        self._files = self.properties("worker", worker), self.properties("connector", source)

    def command(self):
        return [
            *self.java,
            "org.apache.kafka.connect.cli.ConnectStandalone",
            *self._files,
        ]

    def position(self):
        """The offset that it has stored."""
        offsets = self._ask("GET", "offsets").json()["offsets"]
        assert offsets, "none is stored yet"
        return Position(offsets[0]["offset"]["file"], offsets[0]["offset"]["pos"])

    def stop_connector(self):
        wait_until(lambda: self._ask("PUT", "stop"))
        wait_until(lambda: not self._ask("GET", "status").json()["tasks"])

    def _ask(self, method, path):
        reply = httpx.request(
            method, f"{self.url}/connectors/peer/{path}", trust_env=False, verify=False, timeout=60
        )
        assert reply.is_success, reply.text
        return reply


class Maxwell(_JavaPeer):
    """Follows one database, and reads the schemas of all. `options` are lines of its config.properties."""

    ready_text = "Binlog connected"

    def __init__(self, mysql, kafka, database, topic, options=(), quick_start=True):
        jdk, folder = ("jdk", OWN_MAXWELL) if OWN_MAXWELL else ("jdk-11", artifacts(*MAXWELL))
        super().__init__("maxwell", jdk, f"{folder}/*", quick_start)
        mysql.execute("""
            SET sql_log_bin = 0;
            CREATE USER IF NOT EXISTS maxwell@'%' IDENTIFIED BY 'maxwell';
            GRANT ALL ON *.* TO maxwell@'%'
        """)
        self.options = {
            "host": mysql.host,
            "port": mysql.port,
            "user": "maxwell",
            "password": "maxwell",
            "schema_database": f"maxwell_{self.port}",
            "replica_server_id": self.port,
            "filter": f"exclude: *.*, include: {database}.*",
            "producer": "kafka",
            "kafka.bootstrap.servers": f"{kafka.host}:{kafka.port}",
            "kafka_topic": topic,
            **dict(options),
        }

    def command(self):
        return [
            *self.java,
            "com.zendesk.maxwell.Maxwell",
            "--config",
            self.properties("config", self.options),
        ]
