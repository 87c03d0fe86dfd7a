"""What a statement means for those who follow a table's rows."""

from enum import StrEnum
from typing import NamedTuple

from cdc.binlog.statement import Statement
from cdc.schema.evolution import advance
from cdc.schema.inventory import Inventory
from cdc.schema.operations import (
    EVERY_DATABASE,
    Alter,
    Create,
    Drop,
    Obscure,
    Operation,
    Rename,
    Truncate,
    Write,
    is_idle,
)
from cdc.schema.table import Missing, Name, Table


class EffectKind(StrEnum):
    ALTERED = "altered"  # the shape was created or changed
    TRUNCATED = "truncated"
    DROPPED = "dropped"  # or renamed away
    REPLACED = "replaced"  # another table was renamed into this name
    UNITEMISED = "unitemised"  # rows changed, and the binlog does not say which


class Effect(NamedTuple):
    database: str
    table: str | None  # None for all in the database
    kind: EffectKind


_OPPOSITES = {EffectKind.DROPPED: EffectKind.REPLACED, EffectKind.REPLACED: EffectKind.DROPPED}


def carry_out(inventory: Inventory, statement: Statement, operations: list[Operation]) -> list[Effect]:
    """Advances the inventory. Of a name that is given up and taken in one RENAME, the last counts."""
    effects: dict[Effect, None] = {}
    for operation in operations:
        for name, kind in _carry_out(inventory, statement, operation):
            for each in map(Name, inventory.databases()) if name == EVERY_DATABASE else [name]:
                if kind in _OPPOSITES:
                    effects.pop(Effect(*each, _OPPOSITES[kind]), None)
                effects[Effect(*each, kind)] = None
    return [effect for effect in effects if inventory.scope.watches(effect.database)]


def _carry_out(
    inventory: Inventory, statement: Statement, operation: Operation
) -> list[tuple[Name, EffectKind]]:
    name = operation.name
    before = inventory.table(name)
    existed = bool(inventory.database(name.database)) if name.table is None else before is not Missing.ABSENT
    advance(inventory, operation)
    match operation:
        case Drop() if existed:
            return [(name, EffectKind.DROPPED)]
        case Rename(target=target) if existed:
            return [(name, EffectKind.DROPPED), (target, EffectKind.REPLACED)]
        case Create() | Alter() if _is_altered(operation, before, inventory.table(name)):
            return [(name, EffectKind.ALTERED)]
        case Obscure():
            return [(name, EffectKind.ALTERED)]
        case Truncate() if not statement.uses_temporary_table:
            return [(name, EffectKind.TRUNCATED)]
        case Write() | Truncate() if existed or name == EVERY_DATABASE:
            return [(name, EffectKind.UNITEMISED)]
        case Write() if not statement.uses_temporary_table:
            return [(EVERY_DATABASE, EffectKind.UNITEMISED)]  # a view, over tables that could be anywhere
    return []


def _is_altered(operation: Operation, before: Table | Missing, after: Table | Missing) -> bool:
    if isinstance(before, Table) and isinstance(after, Table):
        return (before.schema("", ""), before.charset) != (after.schema("", ""), after.charset)
    return (before is Missing.UNKNOWN or before != after) and not is_idle(operation)
