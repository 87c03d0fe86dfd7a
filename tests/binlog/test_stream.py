"""Packets cut anywhere, and offsets that do not fit the event header."""

import random
import struct
import zlib
from itertools import pairwise

import pytest

from cdc.binlog.assembler import Assembler
from cdc.binlog.events import END_AT, OPERATIONS, TYPE_AT, read_uint32
from cdc.binlog.replication import PacketSplitter
from cdc.mysql.position import Position
from tests.binlog.session import FULL_PACKET, packets


@pytest.mark.parametrize(
    "sizes",
    [[19, 300, 23], [FULL_PACKET - 2, FULL_PACKET - 1, 20, FULL_PACKET, 2 * FULL_PACKET - 1, 30]],
    ids=["small", "large"],
)
def test_events_are_the_same_wherever_blocks_are_cut(sizes):
    choice = random.Random(1)
    events = [choice.randbytes(size) for size in sizes]
    stream = b"".join(map(packets, events)) + struct.pack("<IBH", 13, 0xFF, 1236) + b"#HY000gone"
    cuts = sorted({0, len(stream), *choice.sample(range(len(stream)), 300)})
    splitter = PacketSplitter()
    assert [event for cut in pairwise(cuts) for event in splitter.split(stream[slice(*cut)])] == events
    assert splitter.ending == (1236, "gone")


def test_an_event_that_fills_its_packet_arrives_without_waiting_for_the_next():
    event = bytes(FULL_PACKET - 1)
    assert PacketSplitter().split(packets(event)) == [event]


def two_inserts(mysql, database):
    """Where each begins, where the log ends, and the events to read them by."""
    mysql.execute(f"CREATE TABLE {database}.t (n INT)")
    first = Position.parse(mysql.position())
    mysql.execute(f"INSERT INTO {database}.t VALUES (1)")
    second = Position.parse(mysql.position())
    mysql.execute(f"INSERT INTO {database}.t VALUES (2)")
    log = (mysql.data_directory / first.file).read_bytes()

    def event_at(offset):
        return log[offset : offset + struct.unpack_from("<I", log, offset + 9)[0]]

    events, offset = [event_at(4)], first.offset
    while offset < len(log):
        events.append(event_at(offset))
        offset += len(events[-1])
    return first, second, len(log), events


def ending_at(end, event):
    moved = event[:END_AT] + struct.pack("<I", end & 0xFFFFFFFF) + event[END_AT + 4 : -4]
    return moved + struct.pack("<I", zlib.crc32(moved))


def test_the_true_offset_is_kept_past_4_gib(mysql, database):
    first, second, end, (description, *events) = two_inserts(mysql, database)
    shift = (1 << 32) - first.offset - 100
    found = []
    assembler = Assembler(Position(first.file, first.offset + shift), lambda *name: True, found.append)
    assembler.feed([description, *(ending_at(read_uint32(each, END_AT)[0] + shift, each) for each in events)])
    assert [each.position.offset for each in found] == [first.offset + shift, second.offset + shift]
    assert assembler.position.offset == end + shift > 1 << 32


def test_rows_events_may_state_no_end_as_from_mariadb_11_4(mysql, database):
    first, second, end, events = two_inserts(mysql, database)
    found = []
    assembler = Assembler(first, lambda *name: True, found.append)
    for event in events:
        assembler.feed([ending_at(0, event) if event[TYPE_AT] in OPERATIONS else event])
    assert [each.position for each in found] == [first, second]
    assert assembler.position.offset == end
