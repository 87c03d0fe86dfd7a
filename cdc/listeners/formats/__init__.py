"""`format`: the whole change as one record."""

from collections.abc import Callable

from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.formats.canal import canal_sender
from cdc.listeners.formats.debezium import debezium_sender
from cdc.listeners.formats.json import json_sender
from cdc.listeners.formats.maxwell import maxwell_sender
from cdc.listeners.sender import Sender

FORMATS: dict[str, Callable[[ListenerSpec, TableSchema], Sender]] = {
    "json": json_sender,
    "canal": canal_sender,
    "maxwell": maxwell_sender,
    "debezium": debezium_sender,
}
