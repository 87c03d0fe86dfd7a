"""Moves an inventory forward over an operation, or back. What cannot be told becomes unknown."""

from contextlib import suppress

from msgspec.structs import replace

from cdc.schema.editing import edited, unedited
from cdc.schema.inventory import UNKNOWN_DATABASE, Inventory
from cdc.schema.operations import (
    EVERY_DATABASE,
    Alter,
    AlterDatabase,
    Create,
    CreateDatabase,
    Drop,
    Edits,
    Obscure,
    Operation,
    Rename,
)
from cdc.schema.table import DatabaseFacts, Missing, Name, Table, Uncertain


def advance(inventory: Inventory, operation: Operation) -> None:
    name = operation.name
    match operation:
        case CreateDatabase(charset=charset, if_absent=if_absent):
            if not (if_absent and inventory.database(name.database)):
                inventory.put(name, Missing.ABSENT)
                inventory.put(name, DatabaseFacts(charset))
        case AlterDatabase(charset=charset):
            _set_charset(inventory, name, charset)
        case Drop():
            inventory.put(name, Missing.ABSENT)
        case Create(source=source, if_absent=if_absent):
            if not if_absent or inventory.table(name) is Missing.ABSENT:
                inventory.put(name, _created(inventory, name, source))
        case Alter(edits=edits):
            if isinstance(table := inventory.table(name), Table):
                inventory.put(name, _edited(inventory, name, table, edits))
        case Rename(target=target, if_present=if_present):
            moved = inventory.table(name)
            if moved is not Missing.ABSENT:  # else it is a view, or IF EXISTS found nothing
                inventory.put(name, Missing.ABSENT)
                if not (if_present and isinstance(inventory.table(target), Table)):
                    inventory.put(target, _unconfirmed(moved))
        case Obscure():
            obscure(inventory, name)


def rewind(inventory: Inventory, operation: Operation) -> None:
    """An IF NOT EXISTS is left in place: what it may have made had no rows before it."""
    name = operation.name
    match operation:
        case CreateDatabase(if_absent=False):
            inventory.put(name, Missing.ABSENT)
        case AlterDatabase():
            _set_charset(inventory, name, None)
        case Create(source=source, if_absent=False):
            copy = inventory.table(name)
            if (
                isinstance(source, Name)
                and isinstance(copy, Table)
                and inventory.table(source) is Missing.UNKNOWN
            ):
                inventory.put(source, copy)
            inventory.put(name, Missing.ABSENT)
        case Alter(edits=edits):
            if isinstance(table := inventory.table(name), Table):
                try:
                    inventory.put(name, unedited(table, edits))
                except Uncertain:
                    obscure(inventory, name)
        case Rename(target=target, if_present=False):
            moved = inventory.table(target)
            inventory.put(target, Missing.ABSENT)
            inventory.put(name, moved)
        case Drop() | Obscure() | Rename():
            for each in operation.names:
                obscure(inventory, each)


def obscure(inventory: Inventory, name: Name) -> None:
    for each in map(Name, inventory.databases()) if name == EVERY_DATABASE else [name]:
        inventory.put(each, Missing.UNKNOWN)


def _set_charset(inventory: Inventory, name: Name, charset: str | None) -> None:
    inventory.put(name, replace(inventory.database(name.database) or UNKNOWN_DATABASE, charset=charset))


def _created(inventory: Inventory, name: Name, source: Edits | Name | None) -> Table | Missing:
    if isinstance(source, Edits):
        return _edited(inventory, name, Table((), charset=_database_charset(inventory, name)), source)
    copied = source and inventory.table(source)
    return _unconfirmed(copied) if isinstance(copied, Table) else Missing.UNKNOWN


def _unconfirmed(table: Table | Missing) -> Table | Missing:
    return replace(table, confirmed=False) if isinstance(table, Table) else table


def _edited(inventory: Inventory, name: Name, table: Table, edits: Edits) -> Table | Missing:
    with suppress(Uncertain):
        convert_to = edits.convert_to
        if isinstance(convert_to, Name) and not (convert_to := _database_charset(inventory, convert_to)):
            raise Uncertain
        return edited(table, edits, _database_charset(inventory, name), convert_to)
    return Missing.UNKNOWN


def _database_charset(inventory: Inventory, name: Name) -> str | None:
    return (inventory.database(name.database) or UNKNOWN_DATABASE).charset
