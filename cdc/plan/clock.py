"""Entries that change with no write, because the query reads the clock."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from cdc.config.names import TablePattern
from cdc.config.sql_text import rewritten
from cdc.plan.occurrences import ClockComparison, Occurrence, base_column
from cdc.plan.routes import Route
from cdc.plan.sql import CLOCK

DEFAULT_PERIOD_SECONDS = 60
NOW = f"{CLOCK}('NOW', 0)"
READ_CLOCK = "SELECT NOW(6), UTC_TIMESTAMP(6), UNIX_TIMESTAMP()"

_CALL = rf"{CLOCK}\('(?P<function>\w+)', (?P<digits>\d)\)"
_DATES = ("CURDATE", "CURRENT_DATE", "UTC_DATE")
_TIMES_OF_DAY = ("CURTIME", "CURRENT_TIME", "UTC_TIME")


class Moment(NamedTuple):
    """The server's clock, as `READ_CLOCK` gives it."""

    local: str
    utc: str
    unix: str

    def put_into(self, sql: str) -> str:
        def literal(call: re.Match[str]) -> str:
            name, digits = call["function"], int(call["digits"])
            text = self.utc if name.startswith("UTC_") else self.local
            if name in _DATES:
                return f"DATE '{text[:10]}'"
            return self.unix if name == "UNIX_TIMESTAMP" else f"TIMESTAMP '{text[: 20 + digits].rstrip('.')}'"

        return rewritten(sql, _CALL, literal)

    @property
    def dates(self) -> tuple[str, str]:
        return self.local[:10], self.utc[:10]


class Deadline(NamedTuple):
    """A row counts as changed when the clock takes `moment` past its `value`."""

    table: TablePattern
    value: str
    moment: str
    routes: Sequence[Route]

    def passed_between(self, earlier: Moment, later: Moment) -> str:
        """A condition. Both ends count: a row that ends at 12:00:00 is still there during that second."""
        first, last = (f"({each.put_into(self.moment)})" for each in (earlier, later))
        return (
            f"{first} <> {last} AND ({self.value}) BETWEEN LEAST({first}, "
            f"{last}) AND GREATEST({first}, {last})"
        )

    @property
    def readable_moment(self) -> str:
        return rewritten(self.moment, _CALL, lambda call: f"{call['function']}({call['digits'].strip('0')})")


def as_deadline(comparison: ClockComparison) -> tuple[Occurrence, str, str] | None:
    """The table, the value and the moment. None unless the value comes from one row."""
    value, owners = comparison.value.copy(), set()
    originals = comparison.value.find_all(exp.Column)
    for original, column in zip(originals, value.find_all(exp.Column), strict=True):
        if not (base := base_column(comparison.columns[id(original)])):
            return None
        owners.add(base[0])
        column.args = exp.column(base[1].name, quoted=True).args
    moment = comparison.moment.sql("mysql", comments=False)
    if len(owners) > 1 or any(f"'{name}'" in moment for name in _TIMES_OF_DAY):
        return None
    return owners.pop(), value.sql("mysql", comments=False), moment


def needs_only_the_date(functions: Sequence[str]) -> bool:
    return all(name.upper() in _DATES for name in functions)
