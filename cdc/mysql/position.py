"""A place in one server's binlog."""

import re

import msgspec

FIRST_OFFSET = 4  # after the magic number that opens each file


class Position(msgspec.Struct, frozen=True):
    file: str
    offset: int

    @classmethod
    def parse(cls, text: str) -> "Position":
        if not (match := re.fullmatch(r"(.+\.[0-9]{1,10}):([0-9]{1,19})", text.strip())):
            raise ValueError(f"{text!r} is not FILE:POS, such as binlog.000042:1290")
        return cls(match[1], int(match[2]))

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}"

    def __lt__(self, other: "Position") -> bool:
        if self.file == other.file:
            return self.offset < other.offset
        return self.file_number < other.file_number

    def __le__(self, other: "Position") -> bool:
        return not other < self

    @property
    def file_start(self) -> "Position":
        return Position(self.file, FIRST_OFFSET)

    @property
    def file_number(self) -> int:
        # As text, binlog.1000000 would sort before binlog.999999.
        return int(self.file.rpartition(".")[2])


def bytes_between(file_ends: list[Position], start: Position, end: Position) -> int:
    whole_files = sum(
        each.offset for each in file_ends if start.file_number <= each.file_number < end.file_number
    )
    return whole_files - start.offset + end.offset
