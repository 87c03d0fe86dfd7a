"""MariaDB's system-versioned tables keep their history among their rows. `SELECT` does not show it."""

from cdc.binlog.table_schema import Row

# Stands for the after image of an update that turned a row into history: to `SELECT`, a delete.
ENDED: Row = {}

# The end of a current row: the last TIMESTAMP before and since MariaDB 11.5, or the last transaction id.
_NEVER = ("2038-01-19 03:14:07.999999", "2106-02-07 06:28:15.999999", 2**64 - 1)


def current_rows(rows: list[Row], is_update: bool, row_end: str, keep_row_end: bool) -> list[Row]:
    # An image without the column has not had it changed.
    is_current = [row.get(row_end, _NEVER[0]) in _NEVER for row in rows]
    if not keep_row_end:
        for row in rows:
            row.pop(row_end, None)
    if not is_update:
        return [row for row, current in zip(rows, is_current, strict=True) if current]
    changes: list[Row] = []
    for index in range(0, len(rows), 2):
        if is_current[index]:
            changes += rows[index], rows[index + 1] if is_current[index + 1] else ENDED
    return changes
