"""How long the server keeps its binlog. Amazon RDS and Aurora have a setting of their own for it."""

from collections.abc import Iterator
from contextlib import suppress

from cdc.binlog.source import Source
from cdc.mysql.database import QueryError
from cdc.mysql.server import current_account
from cdc.ops.checks.findings import Finding, advice, ok, problem

_ADVISED_DAYS = 3  # a Friday night's failure is found on Monday
_VARIABLES = ("binlog_expire_logs_seconds", "expire_logs_days", "basedir", "aurora_version")
_RDS_SETTING = "binlog retention hours"
_RDS_FIX = f"As the master user, run: CALL mysql.rds_set_configuration('{_RDS_SETTING}', 168);"
# The documented way needs EXECUTE. An account with SELECT on every database can read the table behind it.
_RDS_QUERIES = ("CALL mysql.rds_show_configuration", "SELECT name, value FROM mysql.rds_configuration")
_RDS_OBJECTS = (
    "SELECT 1 FROM information_schema.routines"
    " WHERE routine_schema = 'mysql' AND routine_name = 'rds_show_configuration'"
    " UNION SELECT 1 FROM information_schema.tables"
    " WHERE table_schema = 'mysql' AND table_name IN ('rds_heartbeat2', 'rds_configuration')"
)


def check_retention(source: Source) -> Iterator[Finding]:
    variables = dict(source.database.query("SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", [_VARIABLES]))
    if _RDS_SETTING in (configuration := _rds_configuration(source)):
        yield _rds_retention(configuration[_RDS_SETTING], is_aurora="aurora_version" in variables)
    elif variables["basedir"].startswith("/rdsdbbin/") or source.database.query(_RDS_OBJECTS):
        user, host = current_account(source.database)
        yield advice(
            f"This is Amazon RDS or Aurora, and the account cannot read `{_RDS_SETTING}`. "
            "Unless it is set, RDS keeps no binlog for cdc to resume from.",
            f"{_RDS_FIX} To have it checked: "
            f"GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO '{user}'@'{host}';",
        )
    else:
        seconds = int(variables.get("binlog_expire_logs_seconds", 0))
        hours = seconds / 3600 or float(variables.get("expire_logs_days", 0)) * 24
        if 0 < hours < _ADVISED_DAYS * 24:
            has_seconds = "binlog_expire_logs_seconds" in variables
            week = "binlog_expire_logs_seconds=604800" if has_seconds else "expire_logs_days=7"
            yield _too_short(hours, f"Keep {_ADVISED_DAYS} days or more: set `{week}` in my.cnf.")


def _rds_configuration(source: Source) -> dict[str, str | None]:
    for sql in _RDS_QUERIES:
        # On a connection of its own, as a procedure's answer has a second part.
        with suppress(QueryError), source.database.another() as database:
            return {row[0]: row[1] for row in database.query(sql)}
    return {}


def _rds_retention(hours: str | None, is_aurora: bool) -> Finding:
    if hours and float(hours) >= _ADVISED_DAYS * 24:
        return ok(f"`{_RDS_SETTING}` is {hours}.")
    if hours and float(hours):
        return _too_short(float(hours), _RDS_FIX)
    if is_aurora:
        return advice(
            f"`{_RDS_SETTING}` is not set, so Aurora usually keeps the binlog for a day at most. "
            "If cdc is down for longer, changes are lost.",
            _RDS_FIX,
        )
    return problem(
        f"`{_RDS_SETTING}` is not set, so RDS removes each binlog file as soon as it can; cdc needs "
        "those files to resume after a stop.",
        _RDS_FIX,
    )


def _too_short(hours: float, fix: str) -> Finding:
    return advice(f"Binlog retention is {hours:.3g} hours. If cdc is down for longer, changes are lost.", fix)
