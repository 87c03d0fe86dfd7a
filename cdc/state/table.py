"""State as rows of a MySQL table, which daemons on several machines can share."""

from collections.abc import Callable
from typing import Any

from pymysql.constants import ER

from cdc.errors import ConfigError, OutageError
from cdc.mysql.database import Arguments, QueryError, quote_name
from cdc.state.store import Store

Query = Callable[[str, Arguments], list[tuple[Any, ...]]]

_ABSENT = (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR)
_DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR, ER.BAD_DB_ERROR)
_COLUMNS = (
    "pipeline VARCHAR(48) NOT NULL, name VARCHAR(128) NOT NULL, document LONGBLOB NOT NULL,"
    " PRIMARY KEY (pipeline, name)"
)


class TableStore(Store):
    def __init__(self, query: Query, table: str, pipeline: str) -> None:
        self._query = query
        self._database, _, name = table.partition(".")
        self._table = quote_name(self._database, name).replace("%", "%%")
        self._pipeline = pipeline

    def names(self, prefix: str = "") -> list[str]:
        rows = self._run(f"SELECT name FROM {self._table} WHERE pipeline = %s")
        return sorted(name for (name,) in rows if name.startswith(prefix))

    def delete(self, name: str) -> None:
        self._run(f"DELETE FROM {self._table} WHERE pipeline = %s AND name = %s", name)

    def describe(self, name: str) -> str:
        return f"the row `{name}` of {self._table}"

    def _read(self, name: str) -> bytes | None:
        rows = self._run(f"SELECT document FROM {self._table} WHERE pipeline = %s AND name = %s", name)
        return rows[0][0] if rows else None

    def _write(self, name: str, stored: bytes) -> None:
        self._run(f"REPLACE INTO {self._table} VALUES (%s, %s, %s)", name, stored, creating=True)

    def _run(self, sql: str, *arguments: object, creating: bool = False) -> list[tuple[Any, ...]]:
        try:
            try:
                return self._query(sql, (self._pipeline, *arguments))
            except QueryError as error:
                if error.code not in _ABSENT:
                    raise
                if not creating:
                    return []
            options = "ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
            self._query(f"CREATE TABLE IF NOT EXISTS {self._table} ({_COLUMNS}) {options}", ())
            return self._query(sql, (self._pipeline, *arguments))
        except QueryError as error:
            if error.code not in _DENIED:
                raise OutageError("mysql", f"The state table cannot be used. {error.message}") from None
            raise state_table_denied(self._database, error) from None


def state_table_denied(database: str, error: QueryError) -> ConfigError:
    return ConfigError(
        f"The state table cannot be used. {error.message}",
        f"CREATE DATABASE IF NOT EXISTS {quote_name(database)}; "
        f"GRANT CREATE, SELECT, INSERT, DELETE ON {quote_name(database)}.* TO the account in [mysql] url.",
    )
