"""The columns that a listener names, held against one table's shape."""

from cdc.binlog.table_schema import Column, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.config.model import suggestion


class NamedColumns:
    """Remembers what was asked for: the decoder reads only those."""

    def __init__(self, listener: ListenerSpec, schema: TableSchema) -> None:
        self.listener = listener
        self.schema = schema
        self.used: set[str] = set()

    def __getitem__(self, name: str) -> Column:
        # MySQL compares column names without regard to case.
        for column in self.schema.columns:
            if column.name.lower() == name.lower():
                self.used.add(column.name)
                return column
        nearest = suggestion(name, (column.name for column in self.schema.columns))
        fix = "Correct the listener; capture then goes on from where it stopped."
        if self.listener.is_contained:
            fix = f"Correct the {self.listener.origin.kind}, or the table."
        raise self.listener.error(
            f"uses the column `{name}`, which {self.schema} does not have.", f"{nearest} {fix}"
        )
