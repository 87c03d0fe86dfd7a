"""The report for `cdc status`: the daemon's own if one answers, else measured from here."""

from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException

import msgspec

from cdc.config.declarations import Pipeline
from cdc.config.settings import Settings
from cdc.errors import CdcError
from cdc.load import load_pipeline
from cdc.ops.status.errors import stored_errors
from cdc.ops.status.gauges import Gauges
from cdc.ops.status.report import Error, Report
from cdc.ops.status.verdict import judged

_DAEMON_SECONDS = 5
_SERVER_SECONDS = 12


def fetch_report(settings: Settings) -> Report:
    if (report := _from_daemon(settings)) and report.verdict:
        return report
    now, errors = datetime.now(UTC), stored_errors(settings)
    try:
        pipeline = load_pipeline(settings)
    except CdcError as error:
        # It may be why the daemon is down, and must not hide the rest.
        pipeline = Pipeline(settings, [], [])
        errors.insert(0, Error(now, "configuration", error.message, error.hint))
    if report:  # from a daemon of an earlier release
        return judged(report, pipeline, {})
    with closing(Gauges(pipeline, live_position=lambda: None)) as gauges:
        binlog, broker, views = gauges.take(_SERVER_SECONDS)
    report = Report(
        name=settings.name, time=now, daemon=None, binlog=binlog, broker=broker, views=views, errors=errors
    )
    return judged(report, pipeline, {})


def _from_daemon(settings: Settings) -> Report | None:
    address = settings.http.listen
    connection = HTTPConnection(address.host, address.port, timeout=_DAEMON_SECONDS)
    with closing(connection), suppress(OSError, HTTPException, msgspec.DecodeError):
        connection.request("GET", "/status.json")
        report = msgspec.json.decode(connection.getresponse().read(), type=Report)
        # Another pipeline's daemon may have the port.
        if report.name == settings.name:
            return report
    return None
