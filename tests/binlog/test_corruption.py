"""Real logs, cut and damaged. With checksums, no damage gets through.

Without them, a changed byte of a value is just another value. What is held then is that a cut is
always noticed, and that nothing but UnreadableEvent is raised. ROWS_DAMAGE sets the number of tries.
"""

import os
import struct
import tracemalloc
import zlib
from contextlib import closing
from random import Random
from typing import NamedTuple

import pytest

from cdc.binlog.assembler import Assembler
from cdc.binlog.rows import RowDecoder
from cdc.binlog.table_map import LoggedColumn, TableMap, Wire, parse_table_map
from cdc.binlog.table_schema import Column, TableSchema, schema_from_event
from cdc.errors import UnreadableEventError
from cdc.mysql.position import Position
from cdc.sandbox.mysql import MARIADB
from tests.binlog.random_values import RandomValues, damaged
from tests.binlog.session import HEADER, MAGIC, ROWS_EVENTS, SqlSession, decode_all, exact, walk

TRIES = int(os.environ.get("ROWS_DAMAGE", 400))
PAYLOAD = 40  # a compressed transaction
SECRET = "hunter2"
# A server, its global settings, and those of the writing session.
LOGS = {
    "mysql-5.7": ("mysql-5.7", {}, ""),
    "full-metadata": ("mysql-8.4", {"binlog_row_metadata": "FULL"}, ""),
    "partial-json": ("mysql-8.4", {}, "SET binlog_row_value_options = PARTIAL_JSON;"),
    "zstd": ("mysql-8.4", {}, "SET binlog_transaction_compression = ON;"),
    "mariadb": (MARIADB, {"binlog_row_metadata": "FULL", "mysql56_temporal_format": "OFF"}, ""),
    "mariadb-zlib": (MARIADB, {"log_bin_compress": "ON"}, ""),
}


class Log(NamedTuple):
    events: list[bytes]
    checksum_bytes: int
    schemas: dict[str, TableSchema]
    mariadb: bool

    def decoder(self, body):
        table_map = parse_table_map(body, self.mariadb)
        known = self.schemas.get(table_map.table) or self.schemas["t0"]
        return RowDecoder(table_map, schema_from_event(table_map, known) or known, None)

    def entries(self, events):
        """The table map and rows event, without its checksum, of every change that was committed."""
        entries = []

        def keep(transaction):
            tail = transaction.checksum_bytes
            entries.extend((body, event[: len(event) - tail]) for body, event in transaction.entries if body)

        Assembler(Position("binlog.000001", len(MAGIC)), lambda *_: True, keep).feed(events)
        return entries

    def rows(self, entries):
        return [decode_all(self.decoder(body), [event]) for body, event in entries]


def write_log(server, name, checksum):
    _, settings, opening = LOGS[name]
    random = Random(name)
    with closing(SqlSession(server)) as session:
        for setting, value in (settings | {"binlog_checksum": checksum}).items():
            session.set_global(setting, value)
        values, writes = RandomValues(random, session), []
        for number in range(4):
            columns = [kind() for kind in values.kinds[number::2]]
            definitions = ", ".join(f"c{index} {column[0]} NULL" for index, column in enumerate(columns))
            session.run(f"CREATE TABLE t{number} (id INT PRIMARY KEY, s TEXT, j JSON, {definitions})")
            records = ", ".join(f"JSON_OBJECT('n', {n}, 's', REPEAT('{SECRET}', 9))" for n in range(5))
            rows = ", ".join(
                f"({key}, '{SECRET}', JSON_ARRAY({records}), {', '.join(each() for _, each in columns)})"
                for key in range(2)
            )
            writes += [
                f"INSERT IGNORE INTO t{number} VALUES {rows}",
                f"UPDATE t{number} SET j = JSON_REMOVE(JSON_SET(j, '$[0].n', 7, '$[1].new', 8), '$[2]')",
                f"DELETE FROM t{number}",
            ]
        schemas = {f"t{number}": session.schema(f"t{number}") for number in range(4)}
        session.run("FLUSH BINARY LOGS")
        events = session.events(opening + ";".join(writes), whole_file=True)
        return Log(events, 4 * (checksum == "CRC32"), schemas, session.mariadb)


@pytest.fixture(scope="module", params=LOGS)
def logs(request, mysql_flavor):
    """The same writes with checksums and without."""
    server = mysql_flavor(LOGS[request.param][0])
    return {checksum: write_log(server, request.param, checksum) for checksum in ("CRC32", "NONE")}


def outcome(read, *arguments):
    """What it returns, or None if it refuses in the right way."""
    try:
        return read(*arguments)
    except UnreadableEventError as error:
        assert SECRET not in f"{error.message} {error.__cause__!r}"
        return None


def test_a_cut_rows_event_is_refused_unless_it_ends_between_rows(logs):
    log, random = logs["NONE"], Random(1)
    entries = log.entries(log.events)
    assert len(entries) >= 12
    for name in ("stepwise", "unrolled"):
        for body, event in entries:
            decoder, accepted = log.decoder(body), set()
            with walk(name):
                rows = decode_all(decoder, [event])
                ends = {*range(40), *range(len(event) - 9, len(event)), *random.sample(range(len(event)), 30)}
                for end in ends:
                    # The bytes that were cut may still follow, as a checksum would.
                    for data in (event[:end], event):
                        if (some := outcome(decoder.decode, data, end)) is not None:
                            decoder.finish(some, (8,))
                            assert some == rows[: len(some)] and 0 < len(some) < len(rows)
                            accepted.add(end)
                assert len(accepted) <= 1
                assert outcome(decode_all, decoder, [event + b"\0"]) is None


def test_both_walks_make_the_same_of_a_damaged_rows_event(logs):
    log, random, refused = logs["NONE"], Random(2), 0
    entries = log.entries(log.events)
    decoders = {(body, name): log.decoder(body) for body, _ in entries for name in ("stepwise", "unrolled")}
    for _ in range(TRIES):
        body, event = random.choice(entries)
        event, results = damaged(random, event, first=4), []
        for name in ("stepwise", "unrolled"):
            with walk(name):
                rows = outcome(decode_all, decoders[body, name], [event])
                results.append(rows and exact(rows))
        assert results[0] == results[1]
        refused += results[0] is None
    assert refused > TRIES / 4


def test_a_damaged_table_map_is_refused_or_read_but_raises_nothing_else(logs):
    log, random, refused = logs["NONE"], Random(3), 0
    entries = log.entries(log.events)
    for _ in range(TRIES):
        body, event = random.choice(entries)
        body = body[: random.randrange(len(body))] if random.random() < 0.2 else damaged(random, body)
        decoder = outcome(log.decoder, body)
        refused += decoder is None or outcome(decode_all, decoder, [event]) is None
    assert refused > TRIES / 2


@pytest.mark.parametrize("checksum", ["CRC32", "NONE"])
def test_a_cut_event_stops_the_stream(logs, checksum):
    log, random = logs[checksum], Random(4)
    for index, event in enumerate(log.events):
        for end in {0, 4, HEADER - 1, HEADER, len(event) - 4, len(event) - 1, random.randrange(len(event))}:
            with pytest.raises(UnreadableEventError):
                log.entries([*log.events[:index], event[:end], *log.events[index + 1 :]])


def with_one_event_damaged(log, random):
    events = list(log.events)
    index = random.randrange(len(events))
    events[index] = damaged(random, events[index])
    return events


def test_with_checksums_no_damage_changes_or_loses_a_row(logs):
    log, random, refused = logs["CRC32"], Random(5), 0
    whole = log.entries(log.events)
    for _ in range(TRIES * 5):
        entries = outcome(log.entries, with_one_event_damaged(log, random))
        assert entries in (None, whole) or outcome(log.rows, entries) is None
        refused += entries is None
    assert refused > TRIES * 5 * 0.99


def test_with_checksums_a_rows_event_cannot_pass_for_another_kind(logs):
    log = logs["CRC32"]
    index, event = next(each for each in enumerate(log.events) if each[1][4] in {*ROWS_EVENTS, PAYLOAD})
    for kind in set(range(256)) - {event[4]}:
        with pytest.raises(UnreadableEventError):
            log.entries(
                [*log.events[:index], event[:4] + bytes([kind]) + event[5:], *log.events[index + 1 :]]
            )


def test_without_checksums_damage_raises_nothing_but_unreadable_event(logs):
    log, random = logs["NONE"], Random(6)
    whole = set(log.entries(log.events))

    def read(events):
        return log.rows(entry for entry in log.entries(events) if entry not in whole)

    results = [outcome(read, with_one_event_damaged(log, random)) for _ in range(TRIES)]
    assert results.count(None) > TRIES / 4


# No server writes what follows, so these events are put together here.


def one_value(wire, type_name, value, kind=23, pack=bytes):
    table_map = TableMap("d", "t", True, (LoggedColumn(wire, size=4 if type_name != "tinyblob" else 1),))
    decoder = RowDecoder(table_map, TableSchema("d", "t", (Column("v", type_name),)), None)
    row = b"\0" + len(value).to_bytes(table_map.columns[0].size, "little") + value
    return decode_all(decoder, [bytes(4) + bytes([kind]) + bytes(22) + b"\1\1" + pack(row)])


def json_array(count, member):
    """A large array of `count` entries, which all point to the one array `member`."""
    offset = 8 + 5 * count
    return struct.pack("<II", count, offset + len(member)) + struct.pack("<BI", 3, offset) * count + member


def nested(count, depth):
    array = json_array(0, b"")
    for _ in range(depth - 1):
        array = json_array(count, array)
    return b"\3" + array


def bomb(stated_length):
    return b"\x84" + stated_length.to_bytes(4) + zlib.compress(bytes(20 << 20), 1)


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("nested more than 100 deep", lambda: (Wire.JSON, "json", nested(1, 101))),
        ("nested more than 100 deep", lambda: (Wire.JSON, "json", nested(1, 5000))),
        ("do not fit", lambda: (Wire.JSON, "json", nested(2, 90))),
        ("do not fit", lambda: (Wire.JSON, "json", b"\3" + struct.pack("<II", 2**32 - 1, 2**32 - 1))),
        (
            "do not fit",
            lambda: (Wire.JSON, "json", b"\3" + struct.pack("<II", 900_000, 900_000) + bytes(900_000)),
        ),
        ("type number 13", lambda: (Wire.JSON, "json", b"\x0d")),
        ("length that it states", lambda: (Wire.COMPRESSED_BLOB, "longblob", bomb(100))),
        ("more than a server", lambda: (Wire.COMPRESSED_BLOB, "longblob", bomb(2**32 - 1))),
        (
            "more than a server",
            lambda: (Wire.COMPRESSED_BLOB, "tinyblob", b"\x82\1\1" + zlib.compress(bytes(257))),
        ),
        ("length that it states", lambda: (Wire.BLOB, "longblob", b"", 166, {b"\0" * 5: bomb(100)}.get)),
        ("event type 22", lambda: (Wire.BLOB, "longblob", b"", 22)),
    ],
)
def test_what_would_take_endless_time_or_memory_is_refused_in_little_of_either(words, arguments):
    arguments = arguments()
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableEventError, match=words):
            one_value(*arguments)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_the_greatest_depth_that_a_server_allows_is_read():
    assert one_value(Wire.JSON, "json", nested(1, 100)) == [{"v": "[" * 100 + "]" * 100}]
