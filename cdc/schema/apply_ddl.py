"""Applies a statement to the schema state, or undoes it, and tells what it means for a table's listeners.

What cannot be told becomes unknown.
"""

from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from cdc.binlog.statement import Statement
from cdc.schema.alter_table import altered_table, unaltered_table
from cdc.schema.operations import (
    Alter,
    AlterDatabase,
    Create,
    CreateDatabase,
    Drop,
    Edits,
    Operation,
    Rename,
    Truncate,
    UnknownChange,
    Write,
    is_idle,
)
from cdc.schema.schema_state import UNKNOWN_DATABASE, SchemaState
from cdc.schema.table import EVERY_DATABASE, DatabaseFacts, Missing, Name, TableDefinition, UncertainDdlError


class EffectKind(StrEnum):
    """The values are released: they are the `cause` of a gap in metrics and logs."""

    ALTERED = "altered"  # the schema was created or changed
    TRUNCATED = "truncated"
    DROPPED = "dropped"  # or renamed away
    REPLACED = "replaced"  # another table was renamed into this name
    NOT_ROW_LOGGED = "unitemised"  # rows changed, and the binlog does not say which


class Effect(NamedTuple):
    database: str
    table: str | None  # None for all in the database
    kind: EffectKind


_OPPOSITES = {EffectKind.DROPPED: EffectKind.REPLACED, EffectKind.REPLACED: EffectKind.DROPPED}


def apply_statement(state: SchemaState, statement: Statement, operations: list[Operation]) -> list[Effect]:
    """Advances the state. Of a name that is given up and taken in one RENAME, the last counts."""
    effects: dict[Effect, None] = {}
    for operation in operations:
        for name, kind in _apply_operation(state, statement, operation):
            for each in state.expand(name):
                if kind in _OPPOSITES:
                    effects.pop(Effect(*each, _OPPOSITES[kind]), None)
                effects[Effect(*each, kind)] = None
    return [effect for effect in effects if state.scope.watches(effect.database)]


def _apply_operation(
    state: SchemaState, statement: Statement, operation: Operation
) -> list[tuple[Name, EffectKind]]:
    name = operation.name
    before = state.table(name)
    existed = bool(state.database(name.database)) if name.table is None else before is not Missing.ABSENT
    advance(state, operation)
    match operation:
        case Drop() if existed:
            return [(name, EffectKind.DROPPED)]
        case Rename(target=target) if existed:
            return [(name, EffectKind.DROPPED), (target, EffectKind.REPLACED)]
        case Create() | Alter() if _is_altered(operation, before, state.table(name)):
            return [(name, EffectKind.ALTERED)]
        case UnknownChange():
            return [(name, EffectKind.ALTERED)]
        case Truncate() if not statement.uses_temporary_table:
            return [(name, EffectKind.TRUNCATED)]
        case Write() | Truncate() if existed or name == EVERY_DATABASE:
            return [(name, EffectKind.NOT_ROW_LOGGED)]
        case Write() if not statement.uses_temporary_table:
            return [(EVERY_DATABASE, EffectKind.NOT_ROW_LOGGED)]  # a view, over tables that could be anywhere
    return []


def _is_altered(
    operation: Operation, before: TableDefinition | Missing, after: TableDefinition | Missing
) -> bool:
    if isinstance(before, TableDefinition) and isinstance(after, TableDefinition):
        return (before.schema("", ""), before.charset) != (after.schema("", ""), after.charset)
    return (before is Missing.UNKNOWN or before != after) and not is_idle(operation)


def advance(state: SchemaState, operation: Operation) -> None:
    name = operation.name
    match operation:
        case CreateDatabase(charset=charset, if_absent=if_absent):
            if not (if_absent and state.database(name.database)):
                state.put(name, Missing.ABSENT)
                state.put(name, DatabaseFacts(charset))
        case AlterDatabase(charset=charset):
            _set_charset(state, name, charset)
        case Drop():
            state.put(name, Missing.ABSENT)
        case Create(source=source, if_absent=if_absent):
            if not if_absent or state.table(name) is Missing.ABSENT:
                state.put(name, _created(state, name, source))
        case Alter(edits=edits):
            if isinstance(table := state.table(name), TableDefinition):
                state.put(name, _altered(state, name, table, edits))
        case Rename(target=target, if_present=if_present):
            moved = state.table(name)
            if moved is not Missing.ABSENT:  # else it is a view, or IF EXISTS found nothing
                state.put(name, Missing.ABSENT)
                if not (if_present and isinstance(state.table(target), TableDefinition)):
                    state.put(target, _unconfirmed(moved))
        case UnknownChange():
            mark_unknown(state, name)


def rewind(state: SchemaState, operation: Operation) -> None:
    """An IF NOT EXISTS is left in place: what it may have made had no rows before it."""
    name = operation.name
    match operation:
        case CreateDatabase(if_absent=False):
            state.put(name, Missing.ABSENT)
        case AlterDatabase():
            _set_charset(state, name, None)
        case Create(source=source, if_absent=False):
            copy = state.table(name)
            if (
                isinstance(source, Name)
                and isinstance(copy, TableDefinition)
                and state.table(source) is Missing.UNKNOWN
            ):
                state.put(source, copy)
            state.put(name, Missing.ABSENT)
        case Alter(edits=edits):
            if isinstance(table := state.table(name), TableDefinition):
                try:
                    state.put(name, unaltered_table(table, edits))
                except UncertainDdlError:
                    mark_unknown(state, name)
        case Rename(target=target, if_present=False):
            moved = state.table(target)
            state.put(target, Missing.ABSENT)
            state.put(name, moved)
        case Drop() | UnknownChange() | Rename():
            for each in operation.names:
                mark_unknown(state, each)


def mark_unknown(state: SchemaState, name: Name) -> None:
    for each in state.expand(name):
        state.put(each, Missing.UNKNOWN)


def _set_charset(state: SchemaState, name: Name, charset: str | None) -> None:
    state.put(name, replace(state.database(name.database) or UNKNOWN_DATABASE, charset=charset))


def _created(state: SchemaState, name: Name, source: Edits | Name | None) -> TableDefinition | Missing:
    if isinstance(source, Edits):
        return _altered(state, name, TableDefinition((), charset=_database_charset(state, name)), source)
    copied = source and state.table(source)
    return _unconfirmed(copied) if isinstance(copied, TableDefinition) else Missing.UNKNOWN


def _unconfirmed(table: TableDefinition | Missing) -> TableDefinition | Missing:
    return replace(table, confirmed=False) if isinstance(table, TableDefinition) else table


def _altered(
    state: SchemaState, name: Name, table: TableDefinition, edits: Edits
) -> TableDefinition | Missing:
    with suppress(UncertainDdlError):
        convert_to = edits.convert_to
        if isinstance(convert_to, Name) and not (convert_to := _database_charset(state, convert_to)):
            raise UncertainDdlError
        return altered_table(table, edits, _database_charset(state, name), convert_to)
    return Missing.UNKNOWN


def _database_charset(state: SchemaState, name: Name) -> str | None:
    return (state.database(name.database) or UNKNOWN_DATABASE).charset
