"""The server's binlog, the account's grants, and the stored checkpoint."""

from collections.abc import Iterator

from pymysql.constants import ER

from cdc.atomic_file import unwritable_part
from cdc.binlog.source import Source
from cdc.capture.resume import resume_point
from cdc.config.declarations import Pipeline
from cdc.config.settings import Settings
from cdc.mysql.database import QueryError, quote_name
from cdc.ops.checks.essentials import logging_problems
from cdc.ops.checks.findings import Finding, advice, findings_of, ok, problem
from cdc.ops.checks.retention import check_retention
from cdc.state.checkpoint import load_checkpoint
from cdc.state.store import open_store, state_folder, state_table_denied


def check_mysql(pipeline: Pipeline, source: Source) -> Iterator[Finding]:
    yield ok(f"Connected to {source.database.address}, version {source.server.variables['version']}.")
    yield from findings_of(logging_problems(pipeline, source), "The binlog is on, in ROW format.")
    yield from findings_of(_grants(source))
    yield from findings_of(_row_image(source))
    yield from findings_of(check_retention(source))
    yield from findings_of(_durability(source))


def check_state(settings: Settings, source: Source) -> Iterator[Finding]:
    yield from findings_of(
        _state_table(settings, source) if settings.state_table else _state_folder(settings)
    )
    yield from findings_of(_checkpoint(settings, source))


def _grants(source: Source) -> Iterator[Finding]:
    source.file_created(source.end().file)
    yield ok("The account can read the binlog.")


def _row_image(source: Source) -> Iterator[Finding]:
    if (image := source.server.variables["binlog_row_image"]) != "FULL":
        level = advice if image == "NOBLOB" else problem
        yield level(
            f"binlog_row_image is {image}, so changes lack columns; cdc needs FULL to see whole rows.",
            "Set `binlog_row_image=FULL` in my.cnf, run `SET GLOBAL binlog_row_image = 'FULL'`, "
            "and have applications reconnect.",
        )


def _durability(source: Source) -> Iterator[Finding]:
    if (every := source.database.value("SELECT @@sync_binlog")) != 1:
        yield advice(
            f"sync_binlog is {every}, so a power cut can take commits out of the binlog.",
            "Set `sync_binlog=1` in my.cnf.",
        )
    if not source.server.has_gtids:
        yield advice(
            "GTIDs are off, so cdc cannot follow a failover to a replica.",
            "If you have replicas, set `gtid_mode=ON` and `enforce_gtid_consistency=ON` on every server.",
        )


def _state_folder(settings: Settings) -> Iterator[Finding]:
    folder = state_folder(settings)
    if nearest := unwritable_part(folder):
        yield problem(
            f"This user cannot write to {nearest}, and state is kept in {folder}.",
            "Run the check as the daemon's user, give that user the folder, or set another `state_dir`.",
        )


def _state_table(settings: Settings, source: Source) -> Iterator[Finding]:
    database, _, table = str(settings.state_table).partition(".")
    try:
        # EXPLAIN has the privileges judged, and writes nothing.
        source.database.query(f"EXPLAIN REPLACE INTO {quote_name(database, table)} VALUES ('', '', '')")
    except QueryError as error:
        if error.code == ER.NO_SUCH_TABLE:
            yield ok(f"cdc will create the state table {settings.state_table}.")
        else:
            raise state_table_denied(database, error) from None


def _checkpoint(settings: Settings, source: Source) -> Iterator[Finding]:
    if checkpoint := load_checkpoint(open_store(settings, source.database.query)):
        yield ok(f"Capture resumes at {resume_point(source, checkpoint).position}.")
    else:
        yield ok("There is no checkpoint yet. The first start begins at the binlog's end.")
