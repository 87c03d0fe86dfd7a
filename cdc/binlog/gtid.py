"""Global transaction ids and sets of them.

A GTID is a source and a number. MySQL's source is `uuid` or `uuid:tag`. MariaDB's is `domain-server`,
and having one of its numbers means having all before it.
"""

import re
import struct
import uuid
from bisect import bisect_right
from functools import lru_cache
from operator import attrgetter

import msgspec

from cdc.binlog import events
from cdc.binlog.events import HEADER_BYTES, TYPE_AT, read_uint32, read_uint64

Gtid = tuple[str, int]

_MARIADB_GTID = re.compile(r"([0-9]+-[0-9]+)-([0-9]+)")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SPAN = re.compile(r"([0-9]+)(?:-([0-9]+))?")
_TAG = re.compile(r"[a-z_][a-z0-9_]{0,31}")
_read_mysql_gtid = struct.Struct("<16sQ").unpack_from
_read_mariadb_gtid = struct.Struct("<5xI10xQI").unpack_from

_COMMIT_TIME_AT = HEADER_BYTES + 42
_COMMIT_TIME_END = _COMMIT_TIME_AT + 8
_TIMED_OPENINGS = frozenset({events.GTID, events.ANONYMOUS_GTID})
_ORIGINAL_TIME_FOLLOWS = 1 << 55
_TIME_BITS = _ORIGINAL_TIME_FOLLOWS - 1


class _Span(msgspec.Struct, order=True, gc=False):
    first: int
    last: int

    def __str__(self) -> str:
        return f"{self.first}-{self.last}" if self.last > self.first else f"{self.first}"


_Spans = list[_Span]  # sorted and apart


def _is_mariadb(source: str) -> bool:
    return len(source) < 36


def gtid_text(gtid: Gtid) -> str:
    source, number = gtid
    return f"{source}{'-' if _is_mariadb(source) else ':'}{number}"


def read_gtid(opening: bytes) -> Gtid:
    """The id in an event that opens a transaction and is not anonymous."""
    if opening[TYPE_AT] == events.GTID:
        source, number = _read_mysql_gtid(opening, HEADER_BYTES + 1)
        return _uuid_text(source), number
    if opening[TYPE_AT] == events.MARIADB_GTID:
        server, number, domain = _read_mariadb_gtid(opening)
        return f"{domain}-{server}", number
    gtid, _ = _read_tagged(opening)
    return gtid


def read_commit_micros(opening: bytes) -> int:
    """When the transaction committed where it began. Before MySQL 8, and on MariaDB, to the second."""
    kind = opening[TYPE_AT]
    if kind in _TIMED_OPENINGS and len(opening) >= _COMMIT_TIME_END:
        micros = read_uint64(opening, _COMMIT_TIME_AT)[0]
        if micros & _ORIGINAL_TIME_FOLLOWS:
            # A transaction replicated from 5.7 has an original time of 0.
            micros = read_uint64(opening, _COMMIT_TIME_AT + 7)[0] & _TIME_BITS or micros
        return micros & _TIME_BITS
    if kind == events.TAGGED_GTID:
        _, micros = _read_tagged(opening)
        return micros
    return read_uint32(opening, events.TIME_AT)[0] * 1_000_000


@lru_cache(1024)
def _uuid_text(raw: bytes) -> str:
    return str(uuid.UUID(bytes=raw))


def _read_tagged(event: bytes) -> tuple[Gtid, int]:
    """This event is a row of numbered fields, all in variable-length integers."""
    at = HEADER_BYTES

    def number() -> int:
        nonlocal at
        size = (~event[at] & (event[at] + 1)).bit_length()  # one more than its trailing 1 bits
        at += size
        return int.from_bytes(event[at - size : at], "little") >> min(size, 8)

    def field() -> int:
        number()
        return number()

    for _ in ("version", "size", "last needed field", "flags field", "flags", "uuid field"):
        number()
    source = _uuid_text(bytes(number() for _ in range(16)))
    transaction = field() >> 1  # the lowest bit is a sign
    tag_size = field()
    tag = event[at : at + tag_size].decode("ascii")
    at += tag_size
    _, _, micros = field(), field(), field()
    if number() == 7:  # the original commit time, present only on a replica
        micros = number() or micros
    return (f"{source}:{tag}" if tag else source, transaction), micros


class GtidSet:
    """Ids mostly arrive in runs, so `add` extends a run and leaves the rest of a long set untouched."""

    def __init__(self, text: str = "") -> None:
        self._settled = _parse(text)
        self._settled_text: str | None = None
        self._runs: dict[str, _Span] = {}

    def add(self, gtid: Gtid) -> None:
        source, number = gtid
        run = self._runs.get(source)
        if run and (run.last + 1 == number or _is_mariadb(source)):
            run.last = max(run.last, number)
        else:
            self._settle(source)
            self._runs[source] = _Span(1 if _is_mariadb(source) else number, number)

    def has_seen(self, gtid: Gtid) -> bool:
        """Never for MariaDB, where a session can give a new transaction an old number."""
        source, _ = gtid
        return gtid in self and not _is_mariadb(source)

    def snapshot(self) -> str:
        """Quick, and good for `GtidSet()` and the server, but it may name a source twice."""
        if self._settled_text is None:
            self._settled_text = _text(self._settled)
        return ",".join(filter(None, (self._settled_text, self.latest())))

    def latest(self) -> str:
        """The last run of ids added for each source."""
        return _text({source: [run] for source, run in self._runs.items()})

    def __str__(self) -> str:
        return _text(self._spans())

    def __bool__(self) -> bool:
        return bool(self._settled or self._runs)

    def __contains__(self, gtid: Gtid) -> bool:
        source, number = gtid
        if (run := self._runs.get(source)) and run.first <= number <= run.last:
            return True
        spans = self._settled.get(source)
        if not spans or not spans[0].first <= number <= spans[-1].last:
            return False
        return spans[bisect_right(spans, number, key=attrgetter("first")) - 1].last >= number

    def __sub__(self, other: "GtidSet") -> "GtidSet":
        theirs = other._spans()
        difference = GtidSet()
        for source, spans in self._spans().items():
            if remaining := _without(spans, theirs.get(source, [])):
                difference._settled[source] = remaining
        return difference

    def _spans(self) -> dict[str, _Spans]:
        for source in list(self._runs):
            self._settle(source)
        return self._settled

    def _settle(self, source: str) -> None:
        if run := self._runs.pop(source, None):
            self._settled[source] = _merged([*self._settled.get(source, ()), run])
            self._settled_text = None


def parse_gtid(text: str) -> Gtid:
    spans = _parse(text)
    if len(spans) == 1:
        [(source, [span, *others])] = spans.items()
        if not others and (span.first == span.last or _is_mariadb(source)):
            return source, span.last
    raise ValueError(f"{text!r} is not one GTID")


def _parse(text: str) -> dict[str, _Spans]:
    spans: dict[str, _Spans] = {}
    for item in filter(None, "".join(text.lower().split()).strip("[]").split(",")):
        if match := _MARIADB_GTID.fullmatch(item):
            spans.setdefault(match[1], []).append(_Span(1, int(match[2])))
            continue
        server, *parts = item.split(":")
        source = server
        if not _UUID.fullmatch(server) or not parts:
            raise ValueError(f"{item!r} is not UUID:NUMBER (MySQL) or DOMAIN-SERVER-NUMBER (MariaDB)")
        for part in parts:
            if match := _SPAN.fullmatch(part):
                spans.setdefault(source, []).append(_Span(int(match[1]), int(match[2] or match[1])))
            elif _TAG.fullmatch(part):
                source = f"{server}:{part}"
            else:
                raise ValueError(f"{part!r} in {item!r} is not a number, a range or a tag")
    return {source: _merged(each) for source, each in spans.items()}


def _text(spans: dict[str, _Spans]) -> str:
    return ",".join(
        f"{source}-{each[-1].last}" if _is_mariadb(source) else ":".join([source, *map(str, each)])
        for source, each in sorted(spans.items())
    )


def _merged(spans: _Spans) -> _Spans:
    merged: _Spans = []
    for span in sorted(spans):
        if merged and span.first <= merged[-1].last + 1:
            merged[-1] = _Span(merged[-1].first, max(span.last, merged[-1].last))
        else:
            merged.append(span)
    return merged


def _without(spans: _Spans, removed: _Spans) -> _Spans:
    remaining = []
    index = 0
    for span in spans:
        first = span.first
        while index < len(removed) and (gone := removed[index]).first <= span.last:
            if gone.first > first:
                remaining.append(_Span(first, gone.first - 1))
            first = max(first, gone.last + 1)
            if gone.last > span.last:
                break
            index += 1
        if first <= span.last:
            remaining.append(_Span(first, span.last))
    return remaining
