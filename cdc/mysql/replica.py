"""Whether the server is a replica, and how well it follows its primary."""

from contextlib import suppress
from typing import Any

import msgspec

from cdc.mysql.database import Database, QueryError
from cdc.mysql.server import Server


class Replica(msgspec.Struct):
    is_applying: bool
    is_receiving: bool | None = None
    behind_seconds: int | None = None


def says_replica(server: Server) -> bool:
    """In its statements and options, where older ones say `slave`."""
    return not server.is_mariadb and server.version >= (8, 0, 26)


def registered_replicas(database: Database, server: Server) -> list[int]:
    """Their server ids."""
    rows = _if_granted(database, "SHOW REPLICAS" if says_replica(server) else "SHOW SLAVE HOSTS")
    return [int(next(iter(row.values()))) for row in rows]


def as_replica(database: Database, server: Server) -> Replica | None:
    """None also for a former replica that takes writes: a promotion can leave its channel behind."""
    if server.is_mariadb:
        # Its SHOW SLAVE STATUS needs a privilege that cdc does not ask for.
        if any(int(count) for _, count in database.query("SHOW STATUS LIKE 'Slaves_running'")):
            return Replica(True)
        return Replica(False) if database.value("SELECT @@read_only AND @@gtid_slave_pos <> ''") else None
    ours, theirs = ("Replica", "Source") if says_replica(server) else ("Slave", "Master")
    channels = _if_granted(database, f"SHOW {ours} STATUS")
    is_applying = any(each[f"{ours}_SQL_Running"] == "Yes" for each in channels)
    if not channels or not (is_applying or database.value("SELECT @@read_only")):
        return None
    return Replica(
        is_applying,
        any(each[f"{ours}_IO_Running"] == "Yes" for each in channels),
        max(each[f"Seconds_Behind_{theirs}"] or 0 for each in channels),
    )


def _if_granted(database: Database, sql: str) -> list[dict[str, Any]]:
    """A missing grant is reported where the binlog is first asked for."""
    with suppress(QueryError):
        return database.dicts(sql)
    return []
