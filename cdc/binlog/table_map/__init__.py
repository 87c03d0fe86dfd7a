"""The table-map event, which says how the rows that follow it are laid out."""

from cdc.binlog.table_map.parse import LoggedColumn, TableMap, Wire, parse_table_map, table_name
from cdc.binlog.table_map.schemas import labels_of, mismatch, schema_from_event

__all__ = [
    "LoggedColumn",
    "TableMap",
    "Wire",
    "labels_of",
    "mismatch",
    "parse_table_map",
    "schema_from_event",
    "table_name",
]
