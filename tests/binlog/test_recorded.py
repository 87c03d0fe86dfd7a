"""From a recorded binlog's bytes to what `SELECT` gave when it was recorded. No server is needed."""

import random
from itertools import pairwise

import msgspec
import pytest

from cdc.binlog.assembler import Assembler
from cdc.binlog.events import COMPRESSED_QUERY, OPERATIONS, TRANSACTION_PAYLOAD, TYPE_AT
from cdc.binlog.replication import PacketSplitter
from cdc.binlog.rows import RowDecoder
from cdc.binlog.table_map import parse_table_map
from cdc.binlog.table_schema import TableSchema, schema_from_event
from cdc.mysql.position import Position
from cdc.sandbox.mysql import FLAVORS, MARIADB
from cdc.schema.datatypes import TYPES
from tests.binlog.record import MYSQL_8_AND_LATER, load
from tests.binlog.session import MAGIC, exact, packets, split_events, walk

PARTIAL_UPDATE = 39
COMPRESSED_ROWS = {166, 167, 168}
CUTS = {
    "whole": lambda size: [],
    "byte-by-byte": range,
    "at-random": lambda size: random.Random(1).sample(range(size), 100),
}


def assemble(log, end, cuts):
    """The transactions, from the packets that a server would send, in blocks cut at `cuts(size)`."""
    stream = b"".join(map(packets, split_events(log[len(MAGIC) :])))
    splitter, transactions = PacketSplitter(), []
    assembler = Assembler(end.file_start, lambda *name: True, transactions.append)
    for start, stop in pairwise(sorted({0, len(stream), *cuts(len(stream))})):
        assembler.feed(splitter.split(stream[start:stop]))
    assert assembler.position == end
    return transactions


def changes_in(transaction, schemas, mariadb, version):
    """Each as the row before and the row after, with None for a row that is not there."""
    for body, event in transaction.entries:
        table_map = parse_table_map(body, mariadb)
        known = schemas[table_map.table]
        decoder = RowDecoder(table_map, schema_from_event(table_map, known) or known, None)
        rows = decoder.decode(event, len(event) - transaction.checksum_bytes)
        decoder.finish(rows, version)
        match OPERATIONS[event[TYPE_AT]]:
            case "insert":
                yield from ((None, row) for row in rows)
            case "update":
                yield from zip(rows[::2], rows[1::2], strict=True)
            case "delete":
                yield from ((row, None) for row in rows)


def exact_changes(changes):
    return [exact([before or {}, after or {}]) for before, after in changes]


@pytest.mark.parametrize("walker", ["stepwise", "unrolled"])
@pytest.mark.parametrize("cuts", CUTS)
@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_recorded_log_gives_what_select_gave(flavor, cuts, walker):
    log, server, recorded = load(flavor)
    transactions = assemble(log, Position.parse(server["end"]), CUTS[cuts])
    assert [each.position_text for each in transactions] == [each["position"] for each in recorded]
    schemas = {}
    for transaction, expected in zip(transactions, recorded, strict=True):
        if "sql" in expected:
            assert [transaction.statement(event).sql for _, event in transaction.entries] == [expected["sql"]]
        if "schema" in expected:
            schema = msgspec.convert(expected["schema"], TableSchema)
            schemas[schema.table] = schema
        if "changes" in expected:
            with walk(walker):
                changes = list(changes_in(transaction, schemas, flavor == MARIADB, tuple(server["version"])))
            assert exact_changes(changes) == exact_changes(expected["changes"])


def test_the_recordings_have_every_column_type():
    schemas = [each["schema"] for flavor in FLAVORS for each in load(flavor).transactions if "schema" in each]
    recorded = {column["type"] for schema in schemas for column in schema["columns"]}
    assert TYPES - recorded == {"geomcollection"}  # another name for geometrycollection


@pytest.mark.parametrize("flavor", [*MYSQL_8_AND_LATER, MARIADB])
def test_a_recording_has_the_compression_and_partial_json_that_its_server_offers(flavor):
    kinds = {event[TYPE_AT] for event in split_events(load(flavor).log[len(MAGIC) :])}
    if flavor == MARIADB:
        assert {COMPRESSED_QUERY, *COMPRESSED_ROWS} <= kinds
    else:
        assert {TRANSACTION_PAYLOAD, PARTIAL_UPDATE} <= kinds
