"""The messages for a statement that truncates or changes a watched table."""

from collections.abc import Iterable

from cdc.binlog.table_schema import TableSchema
from cdc.binlog.transactions import Transaction
from cdc.config.declarations import ListenerSpec
from cdc.listeners.binding import build_sender
from cdc.listeners.change import Event, RowChange
from cdc.listeners.columns import NamedColumns
from cdc.record import Record
from cdc.schema.apply_ddl import Effect, EffectKind


def statement_messages(
    transaction: Transaction, data: bytes, affected: Iterable[tuple[Effect, list[ListenerSpec]]]
) -> list[Record]:
    # A statement is sent once, under the last table that it names: for a RENAME, the new name.
    last_effects = {
        listener.name: (listener, effect) for effect, listeners in affected for listener in listeners
    }
    messages = []
    for listener, effect in last_effects.values():
        if operation := _operation(listener, effect.kind):
            schema = TableSchema(effect.database, effect.table or "", ())
            # CREATE ... SELECT has a row 0 too.
            ids = f"{transaction.gtid or transaction.position_text}/{schema}/{'ddl' * (operation == 'ddl')}"
            send = build_sender(NamedColumns(listener, schema))
            change = RowChange(Event(transaction, operation, ids, data), 0, None, None)
            messages += [each.record for each in send([change])]
    return messages


def _operation(listener: ListenerSpec, kind: EffectKind) -> str | None:
    if kind is EffectKind.TRUNCATED:
        return "truncate" if listener.format and "delete" in listener.on else None
    return "ddl" if listener.sends_ddl and kind is not EffectKind.NOT_ROW_LOGGED else None
