"""Finds the listeners that a change may concern, so that many on one table cost little more than one."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from cdc.binlog.table_schema import Value
from cdc.listeners.binding import Binding
from cdc.listeners.change import RowChange

_WORTH_AN_INDEX = 4  # listeners whose conditions start with the same column


class Offer(msgspec.Struct, gc=False):
    binding: Binding
    changes: list[RowChange]


class Dispatch:
    """It only narrows down: each listener's filters still decide."""

    def __init__(self, bindings: Sequence[Binding]) -> None:
        self._bindings = bindings
        self._indexes: dict[str, dict[Value, list[int]]] = {}
        self._for_any_row: list[int] = []
        columns = Counter(binding.requires.column for binding in bindings if binding.requires)
        for number, binding in enumerate(bindings):
            if binding.requires and columns[binding.requires.column] >= _WORTH_AN_INDEX:
                for value in binding.requires.values:
                    self._indexes.setdefault(binding.requires.column, {}).setdefault(value, []).append(number)
            else:
                self._for_any_row.append(number)
        self.most_for_a_row = len(self._for_any_row) + sum(
            max(map(len, index.values())) for index in self._indexes.values()
        )

    def offers(self, changes: list[RowChange]) -> list[Offer]:
        """In the order in which the listeners were declared."""
        found: dict[int, list[RowChange]] = dict.fromkeys(self._for_any_row, changes)
        for column, index in self._indexes.items():
            for change in changes:
                for row in (change.before, change.after):
                    for number in index.get(row[column], ()) if row is not None else ():
                        chosen = found.setdefault(number, [])
                        if not chosen or chosen[-1] is not change:
                            chosen.append(change)
        return [Offer(self._bindings[number], found[number]) for number in sorted(found)]
