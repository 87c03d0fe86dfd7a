"""A connection with a database of its own, and the events that its statements leave in the binlog file."""

import json
import math
import re
import secrets
import struct
from contextlib import ExitStack, contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import pymysql
from pymysql.constants import CLIENT

from cdc.binlog.rows import RowDecoder, select_expression, selected_value
from cdc.binlog.table_map import parse_table_map
from cdc.binlog.table_schema import mismatch, schema_from_event
from cdc.config.settings import MySQLSettings
from cdc.mysql.database import Database
from cdc.sandbox.mysql import FLAVORS, MARIADB
from cdc.schema.catalog import read_schema

TABLE_MAP = 19
ROWS_EVENTS = {23, 24, 25, 30, 31, 32, 39, *range(166, 172)}
HEADER = 19
FULL_PACKET = 0xFFFFFF
MAGIC = b"\xfebin"
# Each server with the metadata that it logs by default, and with FULL where it has that.
SETTINGS = [
    (flavor, full) for flavor in FLAVORS for full in (False, True) if flavor != "mysql-5.7" or not full
]
SETTING_NAMES = [flavor + "-full" * full for flavor, full in SETTINGS]


class SqlSession:
    """Outside strict mode, so that every value that a column can hold can be written to it."""

    def __init__(self, server):
        self.server = server
        self.mariadb = server.flavor == MARIADB
        self.database = f"rows_{secrets.token_hex(4)}"
        self._connection = server.connect(
            client_flag=CLIENT.MULTI_STATEMENTS, conv={**pymysql.converters.encoders}, ssl_disabled=True
        )
        self._catalog = Database(MySQLSettings(url=server.root_url, tls="off"))
        self._restore = []
        self.run(f"""
            SET sql_mode = '', time_zone = '+00:00', group_concat_max_len = 100000000;
            CREATE DATABASE {self.database} CHARACTER SET utf8mb4;
            USE {self.database}
        """)
        self.version = tuple(map(int, re.findall(r"\d+", self.run("SELECT VERSION()")[0][0])[:3]))

    def run(self, sql, arguments=None):
        with self._connection.cursor() as cursor:
            cursor.execute(sql, arguments)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def set_global(self, name, value):
        """Until the session closes."""
        self._restore.append(f"SET GLOBAL {name} = DEFAULT")
        self.run(f"SET GLOBAL {name} = {value}")

    def close(self):
        for statement in (*self._restore, f"DROP DATABASE {self.database}"):
            self.run(statement)
        self._connection.close()
        self._catalog.close()

    def events(self, sql, whole_file=False):
        """The whole events that `sql` logs, or else all those of the file that it logs them in."""
        name, _, offset = self.server.position().partition(":")
        self.run(sql)
        with (self.server.data_directory / name).open("rb") as log:
            log.seek(len(MAGIC) if whole_file else int(offset))
            return split_events(log.read())

    def rows_events(self, sql):
        """Each rows event that `sql` logs, without its checksum, and the body of the table map before it."""
        pairs = []
        for event in self.events(sql):
            if event[4] == TABLE_MAP:
                body = event[HEADER:-4]
            elif event[4] in ROWS_EVENTS:
                pairs.append((body, event[:-4]))
        return pairs

    def images(self, sql, wanted=None, unrolls=True):
        """The row images that `sql` logs, on which both of the decoder's walks must agree.

        Unless `unrolls` is false, the generated function must read them without help from the other walk.
        """
        stepwise, unrolled = [], []
        for body, pairs in groupby(self.rows_events(sql), key=itemgetter(0)):
            table_map = parse_table_map(body, self.mariadb)
            known = self.schema(table_map.table)
            assert mismatch(table_map, known) is None
            arguments = table_map, schema_from_event(table_map, known) or known, wanted
            events = [event for _, event in pairs]
            with walk("stepwise"):
                stepwise += decode_all(RowDecoder(*arguments), events, self.version)
            with walk("unrolled", alone=unrolls):
                unrolled += decode_all(RowDecoder(*arguments), events, self.version)
        assert exact(unrolled) == exact(stepwise)
        return stepwise

    def table_map(self, sql):
        return parse_table_map(self.rows_events(sql)[0][0], self.mariadb)

    def schema(self, table):
        return read_schema(self._catalog, self.database, table)

    def select(self, table, order="1"):
        columns = self.schema(table).columns
        rows = self.run(f"SELECT {', '.join(map(select_expression, columns))} FROM {table} ORDER BY {order}")
        return [
            {column.name: selected_value(column, value) for column, value in zip(columns, row, strict=True)}
            for row in rows
        ]


@contextmanager
def walk(name, alone=False):
    with ExitStack() as patches:
        patches.enter_context(
            patch("cdc.binlog.rows.decoder.UNROLL_AFTER_IMAGES", 0 if name == "unrolled" else math.inf)
        )
        if alone:
            patches.enter_context(patch("cdc.binlog.rows.stepwise._read_image", side_effect=AssertionError))
        yield


def decode_all(decoder, events, server_version=(8,)):
    """With four bytes after each event's data, as a checksum would be."""
    rows = [row for event in events for row in decoder.decode(event + b"\1\1\1\1", len(event))]
    decoder.finish(rows, server_version)
    return rows


def exact(rows):
    """Tells apart what `==` does not: 1 and 1.0, 0.0 and -0.0, and the order of columns."""
    return [[(name, repr(value)) for name, value in row.items()] for row in rows]


def split_events(log):
    events, offset = [], 0
    while offset < len(log):
        (length,) = struct.unpack_from("<I", log, offset + 9)
        events.append(log[offset : offset + length])
        offset += length
    return events


def packets(event):
    payload = b"\0" + event
    pieces = [payload[start : start + FULL_PACKET] for start in range(0, len(payload) + 1, FULL_PACKET)]
    return b"".join(struct.pack("<I", len(piece) | 7 << 24) + piece for piece in pieces)


def value_cases(flavor):
    """The lines of values.jsonl that apply to a server, by name."""
    lines = Path(__file__).with_name("values.jsonl").read_bytes().splitlines()
    # The cases name one of the servers that have the same types.
    like = "mysql-8.4" if flavor in ("mysql-8.0", "mysql-9") else flavor
    return {case["name"]: case for case in map(json.loads, lines) if like in case["servers"]}
