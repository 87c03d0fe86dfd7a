"""Reads the fields of an event in turn, and never past its end."""

_PACKED_WIDTHS = {252: 2, 253: 3, 254: 8}


class MalformedError(ValueError):
    """Bytes that no server writes. The message gives the cause, and never a row's value."""


class Cursor:
    __slots__ = ("data", "end", "offset")

    def __init__(self, data: bytes, offset: int = 0, end: int | None = None) -> None:
        self.data = data
        self.offset = offset
        self.end = len(data) if end is None else min(end, len(data))

    def __bool__(self) -> bool:
        return self.offset < self.end

    def take(self, count: int) -> bytes:
        start = self.offset
        self.offset += count
        if not start <= self.offset <= self.end:
            raise MalformedError("it is cut short")
        return self.data[start : self.offset]

    def integer(self, width: int = 1) -> int:
        return int.from_bytes(self.take(width), "little")

    def packed(self) -> int:
        """MySQL's integer of one, three, four or nine bytes."""
        first = self.take(1)[0]
        if first < 251:
            return first
        if first not in _PACKED_WIDTHS:
            raise MalformedError("a length in it is not a number")
        return self.integer(_PACKED_WIDTHS[first])

    def counted(self) -> bytes:
        return self.take(self.packed())
