"""Writes the walk over a busy table's row images out as one function, with no loop over columns.

It knows no types: each value is read by its Field, as in `stepwise`. Where anything is amiss it raises
one of `stepwise.DAMAGE`, and `stepwise` reads the event again and says why. Only numbers are written
into the source. Names and converters reach it as globals.

In the source, `data` is the event and `p` the offset in it. Columns are taken eight at a time, as
they share a byte of the NULL bitmap. In an update, eight whose bytes have not changed are not read again.
"""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any

from cdc.binlog.rows.stepwise import Image, Slot
from cdc.binlog.table_schema import Row
from cdc.mysql.results import utf8

ReadRows = Callable[[bytes, int, int], list[Row]]

_PRESENT = [tuple(not byte >> bit & 1 for bit in range(8)) for byte in range(256)]
_Numbered = list[tuple[int, Slot]]  # with each column's bit in its byte of the NULL bitmap


def unroll(images: tuple[Image, ...], has_value_options: bool) -> ReadRows:
    """A function from (data, start, end) to rows."""
    writer = _Writer()
    body = writer.image("row", images[0], remember=images[1:] == images[:1])
    if has_value_options:
        body += ["if data[p]: raise ValueError", "p += 1"]
    if images[1:] == images[:1]:
        body += writer.changes(images[1])
    elif images[1:]:
        body += writer.image("after", images[1])
    body += ["rows += row, after" if images[1:] else "rows.append(row)", "if p >= end: break"]
    lines = ["rows = []", "while True:", *_indented(body), "if p != end: raise ValueError", "return rows"]
    exec("\n".join(["def read(data, p, end):", *_indented(lines)]), writer.namespace)
    read: ReadRows = writer.namespace.pop("read")  # or it would keep itself alive
    return read


class _Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"present": _PRESENT, "flags": _flags, "from_bytes": int.from_bytes}
        self._names: dict[int, str] = {}

    def image(self, row: str, image: Image, remember: bool = False) -> list[str]:
        blank = dict.fromkeys(slot.name for slot in image if slot.wanted)
        lines = [f"{row} = {self._global(blank)}.copy()", "bitmap = p", f"p += {(len(image) + 7) // 8}"]
        for number, group in enumerate(_groups(image)):
            lines.append(f"nulls{number} = {_null_byte(number)}")
            lines += [f"start{number} = p"] * remember
            lines += self._group(row, f"nulls{number}", group, overwrite=False)
        return lines + [f"start{(len(image) + 7) // 8} = p"] * remember

    def changes(self, image: Image) -> list[str]:
        lines = ["after = row.copy()", "bitmap = p", f"p += {(len(image) + 7) // 8}"]
        for number, group in enumerate(_groups(image)):
            lines += [
                f"nulls = {_null_byte(number)}",
                f"q = p + start{number + 1} - start{number}",
                f"if nulls == nulls{number} and data[p:q] == data[start{number}:start{number + 1}]:",
                "    p = q",
                "else:",
                *_indented(self._group("after", "nulls", group, overwrite=True)),
            ]
        return lines

    def _group(self, row: str, nulls: str, group: _Numbered, overwrite: bool) -> list[str]:
        lines = []
        if required := sum(1 << bit for bit, slot in group if not slot.nullable):
            lines.append(f"if {nulls} & {required}: raise ValueError")
        if any(slot.nullable for _, slot in group):
            lines.append(f"has0, has1, has2, has3, has4, has5, has6, has7 = present[{nulls}]")
        for kind, members in groupby(group, key=lambda member: _run_kind(member[1])):
            run = list(members)
            slots = [slot for _, slot in run]
            singly = [line for bit, slot in run for line in self._column(row, bit, slot, overwrite)]
            conditions = [f"has{bit}" for bit, slot in run if slot.nullable]
            if not kind or len(run) == 1:
                lines += singly
            elif kind == "fixed":
                lines += _if(" and ".join(conditions), self._fixed(row, slots), singly)
            else:
                conditions.append(f"(found := flags(data[p:(q := p + {2 * len(run)})], {len(run)}))")
                places = ", ".join(f"{row}[{self._global(slot.name)}]" for slot in slots)
                lines += _if(" and ".join(conditions), [f"{places} = found", "p = q"], singly)
        return lines

    def _column(self, row: str, bit: int, slot: Slot, overwrite: bool) -> list[str]:
        read = self._fixed(row, [slot]) if slot.field.width else self._counted(row, slot, overwrite)
        clear = [f"{row}[{self._global(slot.name)}] = None"] if overwrite and slot.wanted else []
        return _if(f"has{bit}" if slot.nullable else "", read, clear)

    def _fixed(self, row: str, slots: list[Slot]) -> list[str]:
        codes, targets, conversions = "<", "", []
        for index, slot in enumerate(slots):
            codes += (slot.field.code or f"{slot.field.width}s") if slot.wanted else f"{slot.field.width}x"
            if not slot.wanted:
                continue
            place = f"{row}[{self._global(slot.name)}]"
            targets += f"value{index}, " if slot.field.convert else f"{place}, "
            if slot.field.convert:
                conversions.append(f"{place} = {self._global(slot.field.convert)}(value{index})")
        unpack = [f"{targets}= {self._global(struct.Struct(codes).unpack_from)}(data, p)"] if targets else []
        return [*unpack, *conversions, f"p += {struct.calcsize(codes)}"]

    def _counted(self, row: str, slot: Slot, overwrite: bool) -> list[str]:
        prefix, convert = slot.field.prefix, slot.field.convert
        short = {1: "data[p]", 2: "data[p] + data[p + 1] * 256"}
        length = short.get(prefix, f"from_bytes(data[p:p + {prefix}], 'little')")
        if not slot.wanted:
            return [f"p += {length} + {prefix}"]
        value = f"data[(q := p + {prefix}):(p := q + {length})]"
        name = self._global(slot.name)
        if convert is None:
            return [f"{row}[{name}] = {value}"]
        if convert is utf8:
            return [f"{row}[{name}] = {value}.decode()"]  # the rare surrogate is left to `stepwise`
        if not overwrite:
            return [f"{row}[{name}] = {self._global(convert)}(raw_{name} := {value})"]
        # Inflating or transcoding a long value costs far more than comparing it.
        converted = f"{row}[{name}] = {self._global(convert)}(raw)"
        return [f"raw = {value}", *_if(f"row[{name}] is None or raw != raw_{name}", [converted], [])]

    def _global(self, value: object) -> str:
        name = self._names.setdefault(id(value), f"g{len(self._names)}")
        self.namespace[name] = value
        return name


def _run_kind(slot: Slot) -> str:
    """Neighbours of one kind are read together."""
    return "fixed" if slot.field.width else "flags" if slot.field.is_flag and slot.wanted else ""


@lru_cache(maxsize=1024)
def _flags(raw: bytes, count: int) -> tuple[str, ...]:
    """The values of so many CHAR(1) columns, if each has exactly one byte."""
    return tuple(raw[1::2].decode("ascii")) if raw[::2] == b"\1" * count else ()


def _groups(image: Image) -> Iterator[_Numbered]:
    return (list(enumerate(image[start : start + 8])) for start in range(0, len(image), 8))


def _null_byte(number: int) -> str:
    return f"data[bitmap + {number}]" if number else "data[bitmap]"


def _if(condition: str, then: list[str], otherwise: list[str]) -> list[str]:
    if not condition:
        return then
    return [f"if {condition}:", *_indented(then), *(["else:", *_indented(otherwise)] if otherwise else [])]


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
