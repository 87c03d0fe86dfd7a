"""What a view's query gave for some keys. It is held by column, as most of the work on it goes by column."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

Row = dict[str, Any]


class Found(NamedTuple):
    asked: Sequence[str]
    keys: list[str]  # of each row. MySQL may also give rows of other spellings, or of a range's new keys.
    columns: dict[str, list[Any]]

    def rows(self) -> list[Row]:
        rows = list(map(dict.copy, repeat(dict.fromkeys(self.columns), len(self.keys))))
        for name, column in self.columns.items():
            for row, value in zip(rows, column, strict=True):
                row[name] = value
        return rows

    def by_key(self) -> dict[str, list[Row]]:
        """The rows of each key that was asked for, in the query's order."""
        grouped: dict[str, list[Row]] = {key: [] for key in self.asked}
        for key, row in zip(self.keys, self.rows(), strict=True):
            if key in grouped:
                grouped[key].append(row)
        return grouped
