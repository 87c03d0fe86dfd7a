"""Canal's own Java client and server."""

import json
from pathlib import Path

from cdc.sandbox import free_port
from tests.canal.client import ClientError
from tests.support.java_program import JavaProgram
from tests.support.waiting import wait_until

# The usual @ListenPoint starter pins the first. It is proto2, and the last is proto3.
CLIENT_VERSIONS = ("1.0.25", "1.1.8")
SERVER_VERSION = "1.1.7"  # the last whose server is on Maven Central
ACCOUNT = """
    SET sql_log_bin = 0;
    CREATE USER IF NOT EXISTS canal@'%' IDENTIFIED WITH mysql_native_password BY 'canal';
    GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO canal@'%'
"""


class JavaClient(JavaProgram):
    """Entries have the fields of Canal's protobuf, with `storeValue` decoded."""

    def __init__(self, version=CLIENT_VERSIONS[-1]):
        libraries = [f"com.alibaba.otter:canal.{part}:{version}" for part in ("client", "protocol")]
        super().__init__(Path(__file__).with_name("CanalClient.java"), libraries)

    def call(self, *words):
        self.write("\t".join(map(str, words)))
        reply = json.loads(self.read())
        if "error" in reply:
            raise ClientError(reply["error"])
        return reply["result"]

    def join(self, port, table_filter="", user="", password=""):
        self.call("connect", port, "example", user, password)
        self.call("subscribe", table_filter)

    def get(self, size=1000):
        """The next batch that is not empty, unacknowledged."""
        return wait_until(lambda: (batch := self.call("get", size))["id"] != -1 and batch)

    def take_until(self, is_enough):
        """Gets and acknowledges until the entries so far are enough."""
        entries = []
        while not is_enough(entries):
            batch = self.get()
            entries += batch["entries"]
            self.call("ack", batch["id"])
        return entries


class CanalServer(JavaProgram):
    """Reads the binlog from `position` on. `tables` is its `canal.instance.filter.regex`."""

    def __init__(self, mysql, tables, position, time_zone):
        mysql.execute(ACCOUNT)
        self.port = free_port()
        file, offset = position.split(":")
        start = json.dumps({"journalName": file, "position": int(offset)})
        super().__init__(
            Path(__file__).with_name("CanalServer.java"),
            [f"com.alibaba.otter:canal.server:{SERVER_VERSION}"],
            *(self.port, mysql.port, tables, start),
            options=[f"-Duser.timezone={time_zone}"],
        )
        assert self.read() == "ready"

    def flat_message(self):
        return json.loads(self.read())
