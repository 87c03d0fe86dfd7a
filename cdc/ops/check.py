"""All checks, by subject. A server that fails hides only the checks that need it."""

from collections.abc import Iterator
from contextlib import suppress

from pymysql.constants import ER

from cdc import backends
from cdc.apply.views.checks import check_view
from cdc.atomic_file import unwritable_part
from cdc.binlog.source import Source
from cdc.capture.resume import resume_point
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.settings import Settings
from cdc.config.views import ViewSpec, views_of
from cdc.errors import CdcError
from cdc.findings import Finding, advice, findings_of, grouped, ok, problem
from cdc.load import load_pipeline
from cdc.mysql.database import QueryError, quote_name
from cdc.mysql.server import current_account
from cdc.ops.preflight import PresentTables, logging_problems, table_problems
from cdc.plan.catalog import Catalog
from cdc.state.checkpoint import load_checkpoint
from cdc.state.store import open_store, state_folder, state_table_denied
from cdc.transport import choice
from cdc.transport.sinks import SinkUse


def check_everything(settings: Settings) -> Iterator[tuple[str, Finding]]:
    """Each finding with its subject. What several checks run into is said once."""
    said = set()
    for subject, findings in _subjects(settings):
        for finding in findings_of(findings):
            if finding.message not in said:
                said.add(finding.message)
                yield subject, finding


def _subjects(settings: Settings) -> Iterator[tuple[str, Iterator[Finding]]]:
    try:
        pipeline = load_pipeline(settings)
        yield "Configuration", _declarations(pipeline)
    except CdcError as error:
        pipeline = Pipeline(settings, [], [])
        yield "Configuration", iter([problem(error.message, error.hint)])
    has_mysql = False
    try:
        source = Source(settings.mysql)
    except CdcError as error:
        yield "MySQL", iter([problem(error.message, error.hint)])
    else:
        has_mysql = True
        with source:
            yield "MySQL", check_mysql(pipeline, source)
            yield "State", check_state(settings, source)
            if pipeline.listeners:
                yield "Listeners", check_tables(pipeline, source)
    try:
        transports = choice.Transports(pipeline)
    except CdcError as error:
        yield "Transport", iter([problem(error.message, error.hint)])
    else:
        if transports.broker:
            yield choice.BROKER, _transport(transports, is_local=False)
        for use in transports.sinks.values():
            yield use.section.SECTION.title(), _sink(use)
        uses_state = transports.local.consumers or (transports.sinks and not transports.broker)
        if uses_state and (has_mysql or not settings.state_table):
            yield "Transport", _transport(transports, is_local=True)
    yield from backends.checks(pipeline)
    yield "Views and consumers", grouped(_consumers(pipeline, has_mysql))


def _consumers(pipeline: Pipeline, has_mysql: bool) -> Iterator[Finding]:
    for spec in pipeline.consumers:
        if not isinstance(spec, ViewSpec):
            yield from findings_of(_consumer(spec, pipeline))
        elif has_mysql:
            yield from findings_of(_view(spec, pipeline))


def _declarations(pipeline: Pipeline) -> Iterator[Finding]:
    if pipeline.listeners or pipeline.consumers:
        yield ok(f"Listeners: {len(pipeline.listeners)}. Views and consumers: {len(pipeline.consumers)}.")
    else:
        folders = ", ".join(map(str, pipeline.settings.listeners))
        yield advice("Nothing is declared, so nothing is sent.", f"Put a *.toml file in {folders}.")


def _transport(transports: choice.Transports, is_local: bool) -> Iterator[Finding]:
    with transports.connect("check", is_local) as transport:
        yield from transport.findings()


def _sink(use: SinkUse) -> Iterator[Finding]:
    with use.section.connect() as sink:
        yield from sink.findings(use.listeners)


def _view(spec: ViewSpec, pipeline: Pipeline) -> Iterator[Finding]:
    with backends.open_view(spec, pipeline) as view:
        yield from check_view(view)


def _consumer(spec: ConsumerSpec, pipeline: Pipeline) -> Iterator[Finding]:
    backends.probe(spec, pipeline)
    yield ok(f"`{spec.name}` reads {', '.join(spec.input_queues())}.")


def check_mysql(pipeline: Pipeline, source: Source) -> Iterator[Finding]:
    yield ok(f"Connected to {source.database.address}, version {source.server.variables['version']}.")
    yield from findings_of(logging_problems(pipeline, source), "The binlog is on, in ROW format.")
    yield from findings_of(_grants(source))
    yield from findings_of(_row_image(source))
    yield from findings_of(_retention(source))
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


def _retention(source: Source) -> Iterator[Finding]:
    """Amazon RDS and Aurora have a setting of their own for it."""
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


def check_tables(pipeline: Pipeline, source: Source) -> Iterator[Finding]:
    sound = f"The tables and columns of every listener exist ({len(pipeline.listeners)} checked)."
    yield from findings_of(table_problems(pipeline, source, started=()), sound)
    yield from findings_of(_idle_listeners(pipeline, source))
    yield from findings_of(_cascades(pipeline, source))


def _idle_listeners(pipeline: Pipeline, source: Source) -> Iterator[Finding]:
    tables = PresentTables(source).tables()
    for listener in pipeline.listeners:
        if listener.optional and not any(listener.watches(*table) for table in tables):
            yield ok(f"`{listener.name}` is optional, and idle until {listener.table[0]} exists.")


def _cascades(pipeline: Pipeline, source: Source) -> Iterator[Finding]:
    """Views follow them by themselves."""
    catalog = Catalog(source.database)
    carried = {it.name for view in views_of(pipeline).values() for it in pipeline.listeners_feeding(view)}
    listeners = [each for each in pipeline.listeners if each.name not in carried]
    for name in sorted(catalog.children, key=str) if listeners and not catalog.logs_cascades else ():
        if not (
            any(each.watches(name.database, name.table) for each in listeners)
            and (table := catalog.table(name))
        ):
            continue
        for key in table.foreign_keys or ():
            actions = {"DELETE": key.on_delete, "UPDATE": key.on_update}
            cascading = " ".join(f"ON {event} {action}" for event, action in actions.items() if action)
            yield advice(
                f"The foreign key `{key.name}` of {name} has {cascading}. The binlog does not show the rows "
                f"that a change to {key.parent} cascades to, so no listener hears.",
                f"Have the application change the rows of {name.table} itself first. Or use a view.",
            )
