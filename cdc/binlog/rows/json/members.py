"""Finds every value in some documents of MySQL's binary JSON, one level of nesting at a time.

A document is a kind and a value. A container is its count and size, a table of keys, a table of values,
and then what they point to. Offsets count from the container's start. Small scalars stand in the table of
values itself.
"""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdc.binlog.events import MalformedError

Integers = NDArray[np.int64]

SMALL_OBJECT, LARGE_OBJECT, SMALL_ARRAY, LARGE_ARRAY = range(4)
LITERAL, INT16, UINT16, INT32, UINT32, INT64, UINT64, DOUBLE, STRING = range(4, 13)
OPAQUE = 15

_MOST_DEPTH = 100  # the server's own limit
_NULL = bytes([LITERAL, 0])


def _layout(offset_bytes: int, has_keys: bool) -> tuple[int, ...]:
    """In the order in which `Documents._open` names them."""
    bits, key_entry_bytes = 8 * offset_bytes, (offset_bytes + 2) * has_keys
    last_inline = UINT16 if offset_bytes == 2 else UINT32
    masks = (1 << bits) - 1, (1 << 8 * key_entry_bytes) - 1
    return bits, masks[0], 2 * offset_bytes, key_entry_bytes, masks[1], 1 + offset_bytes, last_inline


_LAYOUTS = np.array([_layout(2, True), _layout(4, True), _layout(2, False), _layout(4, False)]).T.copy()


class Members(NamedTuple):
    """Values, each with an item in every field. Places are offsets in `Documents.data`."""

    kind: NDArray[np.uint8]
    at: Integers
    limit: Integers  # the end of its container
    is_later: NDArray[np.bool_]  # another comes before it in its container
    has_key: NDArray[np.bool_]
    key_at: Integers
    key_size: Integers


class _Containers(NamedTuple):
    """Those of one level. Their members are the next."""

    places: Integers  # among the members of their own level
    member_count: Integers
    first_member: Integers
    tables_end: Integers
    end: Integers


class Documents:
    """`members` begins with the documents themselves, and goes on level by level.

    For each member, `rank` is its number in reading order, `extent` counts it with all that it holds,
    and `depth` counts the containers around it.
    """

    def __init__(self, documents: list[bytes]) -> None:
        # An empty one is what a NOT NULL column gets in place of a value, outside strict mode.
        documents = [document or _NULL for document in documents]
        self.count = len(documents)
        self.data = b"".join([*documents, bytes(16)])  # with room to read a number at the very end
        self.bytes = np.frombuffer(self.data, np.uint8)
        self._words = self.numbers("<i8")
        self._room = len(self.data)
        levels, self._containers = [self._roots(documents)], list[_Containers]()
        while len(places := (levels[-1].kind <= LARGE_ARRAY).nonzero()[0]):
            if len(levels) > _MOST_DEPTH:
                raise MalformedError(f"a JSON document is nested more than {_MOST_DEPTH} deep")
            levels.append(self._open(levels[-1], places))
        level_sizes = [len(level.kind) for level in levels]
        self.members = Members(*map(np.concatenate, zip(*levels, strict=True)))
        self.claim(self.members.key_size)
        self.rank, self.extent = _reading_order(level_sizes, self._containers)
        self.depth = np.arange(len(levels), dtype=np.uint8).repeat(level_sizes)

    def numbers(self, dtype: str) -> NDArray[Any]:
        """At each offset, the number that starts there."""
        return np.ndarray(len(self.data) - 7, dtype, self.data, strides=(1,))

    def claim(self, sizes: Integers) -> None:
        """All members must fit in the data together, so those that overlap cannot multiply the work."""
        self._room -= int(np.add.reduce(sizes))
        if self._room < 0:
            raise _out_of_place()

    def check_bounds(self, ends: Integers) -> None:
        """Given where each scalar ends. Nothing may reach out of its container, into another row."""
        members = self.members
        if self._containers:
            end = np.concatenate([each.end for each in self._containers])
            if (np.concatenate([each.tables_end for each in self._containers]) > end).any():
                raise _out_of_place()
            ends[members.kind <= LARGE_ARRAY] = end
        if (ends[: self.count] != members.limit[: self.count]).any():
            raise MalformedError("a JSON document does not have the size that it states")
        if (np.maximum(ends, members.key_at + members.key_size) > members.limit).any():
            raise _out_of_place()

    def _roots(self, documents: list[bytes]) -> Members:
        sizes, no = np.array(list(map(len, documents))), np.zeros(self.count, bool)
        ends = sizes.cumsum()
        starts = ends - sizes
        return Members(self.bytes[starts], starts + 1, ends, no, no, starts, np.zeros(self.count, int))

    def _open(self, above: Members, places: Integers) -> Members:
        """The members of these containers. `repeat(count)` gives each what belongs to its container."""
        start = above.at[places]
        layouts = _LAYOUTS.take(above.kind[places], axis=1)
        bits, mask, header_bytes, key_entry_bytes, key_entry_mask, entry_bytes, last_inline = layouts
        header = self._words[start]
        count, end = header & mask, start + (header >> bits & mask)
        entries_size = count * entry_bytes
        self.claim(entries_size)
        keys = start + header_bytes
        entries = keys + count * key_entry_bytes
        total = count.cumsum()
        first = total - count
        self._containers.append(_Containers(places, count, first, entries + entries_size, end))

        start, mask, key_entry_bytes = start.repeat(count), mask.repeat(count), key_entry_bytes.repeat(count)
        number = np.arange(total[-1]) - first.repeat(count)
        entry = entries.repeat(count) + number * entry_bytes.repeat(count)
        kind = self.bytes[entry]
        entry += 1
        is_inline = (kind >= LITERAL) & (kind <= last_inline.repeat(count))
        key = self._words[keys.repeat(count) + number * key_entry_bytes] & key_entry_mask.repeat(count)
        return Members(
            kind=kind,
            at=np.where(is_inline, entry, start + (self._words[entry] & mask)),
            limit=end.repeat(count),
            is_later=number.astype(bool),
            has_key=key_entry_bytes.astype(bool),
            key_at=start + (key & mask),
            key_size=key >> bits.repeat(count),
        )


def _reading_order(level_sizes: list[int], containers: list[_Containers]) -> tuple[Integers, Integers]:
    """Extents add up from the deepest level. Ranks then follow from the top."""
    ranks, extents = np.zeros((2, sum(level_sizes)), int)
    extents += 1
    levels = [slice(*bounds) for bounds in pairwise(accumulate(level_sizes, initial=0))]
    steps = list(zip(pairwise(levels), containers, strict=True))
    for (above, below), (places, count, first, *_) in reversed(steps):
        earlier = np.zeros(below.stop - below.start + 1, int)  # the extents before each member, summed
        extents[below].cumsum(out=earlier[1:])
        before_first = earlier[first]
        extents[above][places] += earlier[first + count] - before_first
        ranks[below] = earlier[:-1] - before_first.repeat(count)  # so far, only within its container
    roots = extents[levels[0]]
    ranks[levels[0]] = roots.cumsum() - roots
    for (above, below), (places, count, *_) in steps:
        ranks[below] += (ranks[above][places] + 1).repeat(count)
    return ranks, extents


def _out_of_place() -> MalformedError:
    return MalformedError("the members of a JSON container do not fit in it")
