"""Which changes a listener wants, and which of a change's rows it is about."""

from collections.abc import Callable, Container, Mapping, Sequence
from operator import contains, itemgetter
from typing import NamedTuple

from cdc.binlog.table_schema import Column, Row, TableSchema, Value
from cdc.config.declarations import NOT_NULL, ListenerSpec, Wanted
from cdc.errors import ConfigError
from cdc.listeners.change import RowChange
from cdc.listeners.columns import NamedColumns
from cdc.listeners.conditions import ImpossibleValueError, NotANumberError, as_decoded

Filter = Callable[[list[RowChange]], list[RowChange]]


class RequiredValues(NamedTuple):
    """The old or the new row must have one of the values in the column."""

    column: str
    values: frozenset[Value]


class _Condition(NamedTuple):
    """A row matches if its values are among the accepted."""

    values: Callable[[Row], object]
    accepted: Container[object]


def build_filters(columns: NamedColumns) -> list[Filter]:
    """A change counts if it passes all of them."""
    listener = columns.listener
    filters = operation_filters(listener)
    if listener.enters:
        filters.append(_crossing(_condition(listener.enters, columns), columns, inwards=True))
    if listener.leaves:
        filters.append(_crossing(_condition(listener.leaves, columns), columns, inwards=False))
    if listener.where:
        filters.append(_where(_condition(listener.where, columns)))
    if listener.changed:
        filters.append(_changed([columns[name].name for name in listener.changed]))
    return filters


def operation_filters(listener: ListenerSpec) -> list[Filter]:
    unwanted = {"insert", "update", "delete"}.difference(listener.on)
    if "insert" in unwanted:
        unwanted.add("read")  # a snapshot's row counts as an insert
    return [_without(unwanted)] if unwanted else []


def required_values(columns: NamedColumns) -> RequiredValues | None:
    for name, values in columns.listener.conditions:
        if isinstance(accepted := _accepted(name, values, columns), frozenset):
            return RequiredValues(columns[name].name, accepted)
    return None


def _without(operations: set[str]) -> Filter:
    return lambda changes: [change for change in changes if change.event.operation not in operations]


def _changed(names: list[str]) -> Filter:
    values = itemgetter(*names)
    return lambda changes: [
        change
        for change in changes
        if change.before is None or change.after is None or values(change.before) != values(change.after)
    ]


def _where(condition: _Condition) -> Filter:
    values, accepted = condition
    return lambda changes: [
        change
        for change in changes
        if (change.after is not None and values(change.after) in accepted)
        or (change.before is not None and values(change.before) in accepted)
    ]


def _crossing(condition: _Condition, columns: NamedColumns, inwards: bool) -> Filter:
    values, accepted = condition
    names = columns.key_names()
    key = itemgetter(*names) if names else lambda row: None

    def crossing(changes: list[RowChange]) -> list[RowChange]:
        return [
            change
            for change in changes
            if (inside := change.after if inwards else change.before) is not None
            and values(inside) in accepted
            # Under another key, the row on the other side is another row.
            and (
                (outside := change.before if inwards else change.after) is None
                or values(outside) not in accepted
                or key(outside) != key(inside)
            )
        ]

    return crossing


def _condition(condition: Mapping[str, Sequence[Wanted]], columns: NamedColumns) -> _Condition:
    accepted = [_accepted(name, values, columns) for name, values in condition.items()]
    values = itemgetter(*(columns[name].name for name in condition))
    if len(accepted) == 1:
        return _Condition(values, accepted[0])
    return _Condition(lambda row: all(map(contains, accepted, values(row))), {True})


class _AnyValue:
    def __init__(self, or_null: bool) -> None:
        self._or_null = or_null

    def __contains__(self, value: object) -> bool:
        return value is not None or self._or_null


def _accepted(name: str, values: Sequence[Wanted], columns: NamedColumns) -> Container[object]:
    column, accepted = columns[name], set()
    for value in values:
        try:
            accepted.add(as_decoded(value, column))
        except NotANumberError as error:
            raise _impossible(columns.listener, column, value, error) from None
        except ImpossibleValueError:
            continue  # refused at the first start. Later, DDL may add the label or widen the column.
    return _AnyValue(or_null=None in accepted) if NOT_NULL in accepted else frozenset(accepted)


def impossible_values(listener: ListenerSpec, schema: TableSchema) -> dict[tuple[str, Wanted], ConfigError]:
    """The values in its conditions that this table can never hold, with the name of their column."""
    found, columns = {}, NamedColumns(listener, schema)
    for name, values in listener.conditions:
        for value in values:
            try:
                as_decoded(value, columns[name])
            except (ConfigError, NotANumberError):
                continue  # no `Binding` can be made, which says so
            except ImpossibleValueError as error:
                found[name, value] = _impossible(listener, columns[name], value, error)
    return found


def _impossible(listener: ListenerSpec, column: Column, value: Wanted, error: ValueError) -> ConfigError:
    shown = "NULL" if value is None else repr(value)
    for_null = f" For NULL, write {column.name} = {{ null = true }}." * (
        column.nullable and value is not None
    )
    return listener.error(
        f"compares `{column.name}` with {shown}, which that {column.type} column cannot hold.",
        f"{error}{for_null}",
    )
