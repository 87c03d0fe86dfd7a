"""What managed services write for themselves in the `mysql` database, as statements and without end."""

import re

from cdc.binlog.statement import Statement

# Amazon's tables start with `rds_`, and Aliyun's is `ha_health_check`. Each form writes to one table.
_WRITE = re.compile(
    r"""
    (?: \s | /\* (?!M?!) .*? \*/ )*+
    (?: (?:INSERT|REPLACE) \s+ (?:IGNORE\s+)? (?:INTO\s+)? | DELETE \s+ FROM \s+ | UPDATE \s+ )
    (?P<database> `?mysql`? \. )? `? (?P<table> rds_\w++ | ha_health_check ) `?
    (?: \s* [(;] | \s+ (?:SET|VALUES?|WHERE) \b | \s* \Z )
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def housekeeping_table(statement: Statement) -> str | None:
    """The service's table that the statement writes to, if it is such a statement."""
    found = _WRITE.match(statement.sql)
    return found["table"] if found and (found["database"] or statement.database == "mysql") else None
