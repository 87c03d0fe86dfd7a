"""Records a small binlog from each server, and what the server showed as it wrote it.

`python -m tests.binlog.record [FLAVOR...]` rewrites `recorded/FLAVOR.binlog` and `recorded/FLAVOR.jsonl`.
The first line of the latter describes the server, and each further line one transaction.
"""

import json
import socket
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec

from cdc.sandbox.mysql import FLAVORS, MARIADB, MySQL
from tests.binlog.session import SqlSession, value_cases

RECORDED = Path(__file__).with_name("recorded")
MYSQL_8_AND_LATER = ("mysql-8.0", "mysql-8.4", "mysql-9")
# The types that values.jsonl leaves out.
MORE_COLUMNS = {
    "INT(6) ZEROFILL": "42",
    "DECIMAL(8,2) ZEROFILL": "4.5",
    "MEDIUMTEXT": "'médium'",
    **dict.fromkeys(("TINYBLOB", "BLOB", "LONGBLOB"), "x'00ff00'"),
    "LINESTRING": "ST_GeomFromText('LINESTRING(0 0, 1 1)')",
    "POLYGON": "ST_GeomFromText('POLYGON((0 0, 1 0, 1 1, 0 0))')",
    "MULTIPOINT": "ST_GeomFromText('MULTIPOINT(0 0, 1 1)')",
    "MULTILINESTRING": "ST_GeomFromText('MULTILINESTRING((0 0, 1 1))')",
    "MULTIPOLYGON": "ST_GeomFromText('MULTIPOLYGON(((0 0, 1 0, 1 1, 0 0)))')",
    "GEOMETRYCOLLECTION": "ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 2))')",
}
OWN_COLUMNS = {MARIADB: {"INET4": "'192.0.2.1'"}, "mysql-9": {"VECTOR(2)": "STRING_TO_VECTOR('[1.5, -2]')"}}


class Recording(NamedTuple):
    log: bytes
    server: dict
    transactions: list[dict]


class Recorder:
    def __init__(self, server):
        start = server.position()
        self.session = SqlSession(server)
        creation = f"CREATE DATABASE {self.session.database} CHARACTER SET utf8mb4"
        self.transactions = [{"position": start, "sql": creation}]

    def ddl(self, table, sql):
        position = self._run(sql)
        schema = msgspec.to_builtins(self.session.schema(table))
        self.transactions.append({"position": position, "sql": sql, "schema": schema})

    def dml(self, table, sql):
        """One transaction. It must change each row at most once, in the order of their ids."""
        before, position, after = self._rows(table), self._run(sql), self._rows(table)
        changes = [[before.get(key), after.get(key)] for key in sorted(before | after)]
        changes = [[old, new] for old, new in changes if old != new]
        self.transactions.append({"position": position, "changes": changes})

    def _run(self, sql):
        position = self.session.server.position()
        self.session.run(sql)
        return position

    def _rows(self, table):
        return {row["id"]: row for row in self.session.select(table)}


def every_type(recorder, flavor):
    columns = [(case["column"], case["literal"]) for case in value_cases(flavor).values()]
    columns += (MORE_COLUMNS | OWN_COLUMNS.get(flavor, {})).items()
    definitions = ", ".join(f"c{number} {kind}" for number, (kind, _) in enumerate(columns))
    literals = ", ".join(literal for _, literal in columns)
    recorder.ddl("every_type", f"CREATE TABLE every_type (id INT PRIMARY KEY, {definitions})")
    recorder.dml("every_type", f"INSERT INTO every_type VALUES (1, {literals})")
    recorder.dml("every_type", "INSERT INTO every_type (id) VALUES (2)")
    if flavor != "mysql-5.7":
        recorder.session.set_global("binlog_row_metadata", "FULL")
    recorder.dml("every_type", "DELETE FROM every_type WHERE id = 1")
    if flavor != "mysql-5.7":
        recorder.session.set_global("binlog_row_metadata", "DEFAULT")


def transactions_and_ddl(recorder):
    recorder.ddl("t", "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20), doc JSON)")
    recorder.dml("t", "INSERT INTO t (id, name) VALUES (1, 'one'), (2, '二'), (3, NULL)")
    recorder.dml(
        "t",
        """
        BEGIN;
        UPDATE t SET name = 'first' WHERE id = 1;
        DELETE FROM t WHERE id = 2;
        SAVEPOINT s; DELETE FROM t WHERE id = 3; ROLLBACK TO s;
        INSERT INTO t VALUES (4, 'four', JSON_OBJECT('a', JSON_ARRAY(1, 2.5), 'long', REPEAT('x', 200)));
        COMMIT
        """,
    )
    recorder.ddl("t", "ALTER TABLE t ADD price DECIMAL(6,2) AFTER id, CHANGE name title VARCHAR(300)")
    recorder.dml("t", "UPDATE t SET price = id * 1.25")


def compression_and_partial_json(recorder, flavor):
    if flavor in MYSQL_8_AND_LATER:
        recorder.session.run("SET binlog_row_value_options = PARTIAL_JSON")
        recorder.dml("t", "UPDATE t SET doc = JSON_REMOVE(JSON_SET(doc, '$.a[0]', 7), '$.a[1]') WHERE id = 4")
        recorder.session.run("SET binlog_transaction_compression = ON")
    elif flavor == MARIADB:
        recorder.session.set_global("log_bin_compress_min_len", 10)
        recorder.session.set_global("log_bin_compress", "ON")
    recorder.ddl("t", "ALTER TABLE t DROP price")
    recorder.dml("t", "INSERT INTO t (id, title) VALUES (5, REPEAT('ab', 100)), (6, REPEAT('cd', 100))")
    recorder.dml("t", "UPDATE t SET title = UPPER(title) WHERE id = 5")
    recorder.dml("t", "DELETE FROM t WHERE id = 6")


def record(flavor):
    # MySQL 8.0 keeps the default, so that one recording has anonymous transactions.
    gtids = [] if flavor in (MARIADB, "mysql-8.0") else ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
    with MySQL(flavor, "--server-id=1", *gtids) as server:
        recorder = Recorder(server)
        with closing(recorder.session) as session:
            every_type(recorder, flavor)
            transactions_and_ddl(recorder)
            compression_and_partial_json(recorder, flavor)
            end = server.position()
            file, _, size = end.partition(":")
            log = (server.data_directory / file).read_bytes()[: int(size)]
        lines = [{"version": session.version, "end": end}, *recorder.transactions]
        text = "".join(json.dumps(line, ensure_ascii=False, default=as_hex) + "\n" for line in lines).encode()
        for private in (socket.gethostname(), str(server.directory), str(server.program.parent)):
            assert private.encode() not in log + text, f"the recording holds {private}"
    RECORDED.mkdir(exist_ok=True)
    (RECORDED / f"{flavor}.binlog").write_bytes(log)
    (RECORDED / f"{flavor}.jsonl").write_bytes(text)


def as_hex(value):
    return {"hex": value.hex()}


def load(flavor):
    def from_hex(value):
        return bytes.fromhex(value["hex"]) if "hex" in value else value

    lines = (RECORDED / f"{flavor}.jsonl").read_bytes().splitlines()
    server, *transactions = (json.loads(line, object_hook=from_hex) for line in lines)
    return Recording((RECORDED / f"{flavor}.binlog").read_bytes(), server, transactions)


if __name__ == "__main__":
    for name in sys.argv[1:] or FLAVORS:
        record(name)
