"""Judges a report, once for the status page, /status.json and `cdc status`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from cdc.config.declarations import Pipeline
from cdc.errors import CdcError
from cdc.ops.status.errors import cause_of
from cdc.ops.status.outputs import (
    LEVELS,
    SERVER_FIX,
    Outputs,
    dead_letter_problem,
    declared_listeners,
    lateness,
    wait_of,
    worst,
)
from cdc.ops.status.report import CaptureState, Output, PartState, Problem, Report, Verdict
from cdc.transport.choice import Transports
from cdc.worker import CAPTURE

_HEADLINES = {
    "stopped": "Nothing is capturing",
    "waiting": "Capture is held up",
    "unknown": "Capture cannot be measured",
    "starting": "Capture is starting",
    "behind": "Capture is falling behind",
}
_REPLICA_FIX = "Run SHOW REPLICA STATUS there. If it is the primary now, run RESET REPLICA ALL."


def judged(report: Report, pipeline: Pipeline, lags: Mapping[str, float]) -> Report:
    capture, of_capture = _capture(report)
    judge, local = Outputs(report, capture, lags), set[str]()
    with suppress(CdcError):  # a missing section is among the report's problems
        local = {each.name for each in Transports(pipeline).local.consumers}
    read_here = {queue for each in pipeline.consumers for queue in each.input_queues()}
    found = [judge.consumer(each, each.name in local) for each in pipeline.consumers]
    found += (judge.listener(each, read_here) for each in declared_listeners(pipeline))
    # Those with a problem of their own come before those that only wait for capture.
    found.sort(key=lambda each: (LEVELS.index(each[0].level), not each[1], each[0].state == capture.state))
    outputs = [output for output, _ in found]
    own = (problem for _, problems in found for problem in problems)
    problems = _merged([*filter(None, [of_capture]), *own, *_of_the_process(report, pipeline)])
    waits = {cause_of(part.waiting_for) for part in _parts(report) if part.waiting_for}
    return replace(
        report,
        verdict=_verdict(capture, problems, outputs),
        capture=capture,
        problems=problems,
        outputs=outputs,
        errors=[replace(each, is_ongoing=cause_of(each.message) in waits) for each in report.errors],
    )


def _parts(report: Report) -> list[PartState]:
    return report.daemon.parts if report.daemon else []


def _capture(report: Report) -> tuple[CaptureState, Problem | None]:
    binlog = report.binlog
    part = next((each for each in _parts(report) if each.name == CAPTURE), None)
    if part and part.state in ("waiting", "failed"):
        state, problem = "waiting", wait_of(part, "critical")
    elif binlog.problem:
        state, problem = "unknown", Problem("critical", [CAPTURE], binlog.problem, "Run `cdc check`.")
    elif part and part.state == "starting":
        fix = "If this lasts, run `cdc check`."
        state, problem = "starting", Problem("warning", [CAPTURE], "Capture is starting.", fix)
    elif not binlog.capturing:
        message = "No process reads the binlog, so no change gets anywhere."
        fix = "Start one with `cdc run`. If one has exited, its last errors say why."
        state, problem = "stopped", Problem("critical", [CAPTURE], message, fix)
    elif binlog.replica and False in (binlog.replica.is_applying, binlog.replica.is_receiving):
        message = "MySQL is a replica whose replication has stopped, so no change reaches it."
        state, problem = "waiting", Problem("critical", [CAPTURE], message, _REPLICA_FIX)
    elif binlog.replica and (late := lateness(binlog.replica.behind_seconds, "its primary")):
        message = f"MySQL is a replica that is {late[1]}."
        state, problem = "behind", Problem(late[0], [CAPTURE], message, _REPLICA_FIX)
    elif late := lateness(binlog.lag_seconds):
        fix = "A bulk change passes by itself. If the position stands still, run `cdc check`."
        state, problem = "behind", Problem(late[0], [CAPTURE], f"Capture is {late[1]}.", fix)
    elif part and part.state == "standby":
        return CaptureState("standby", "ok", f"This process stands by: {part.waiting_for}."), None
    else:
        return CaptureState("capturing", "ok", f"In {'this' if part else 'another'} process."), None
    return CaptureState(state, problem.level, problem.message), problem


def _of_the_process(report: Report, pipeline: Pipeline) -> Iterator[Problem]:
    if report.broker.problem:
        yield Problem("critical", [], report.broker.problem, SERVER_FIX)
    if report.broker.dead_letters:
        yield dead_letter_problem(report.broker.dead_letters, [])
    if not (daemon := report.daemon):
        if report.binlog.capturing:  # it may hold the lease, and hang
            message = (
                f"No daemon answers at {pipeline.settings.http.listen}, though a process holds the lease."
            )
            yield Problem("warning", [], message, "Run `cdc status` where it runs, or set CDC_HTTP__LISTEN.")
        return
    judged_already = {CAPTURE, *(each.name for each in pipeline.consumers)}
    for part in daemon.parts:
        if part.name not in judged_already and part.state in ("waiting", "failed"):
            yield wait_of(part, "warning")
    if daemon.reload_failed:
        message = "The last reload was refused, so the files on disk are not those that run."
        yield Problem("warning", [], message, "Correct what `cdc check` names, and reload again.")


def _merged(problems: Iterable[Problem]) -> list[Problem]:
    """One for each cause, with all the parts that it holds up."""
    by_cause: dict[str, Problem] = {}
    for each in problems:
        merged = by_cause.setdefault(cause_of(each.message), replace(each, parts=[]))
        merged.level = worst(merged.level, each.level)
        merged.parts += each.parts
    return sorted(by_cause.values(), key=lambda each: LEVELS.index(each.level))


def _verdict(capture: CaptureState, problems: list[Problem], outputs: list[Output]) -> Verdict:
    if not problems:
        return Verdict("ok", "Everything is keeping up")
    level = problems[0].level
    if capture.level == level:
        return Verdict(level, _HEADLINES[capture.state])
    if not (troubled := [each for each in outputs if each.level == level]):
        return Verdict(level, "The pipeline needs attention")
    kinds, states = Counter(each.kind for each in troubled), {each.state for each in troubled}
    subject = " and ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in kinds.items())
    be, need = ("is", "needs") if len(troubled) == 1 else ("are", "need")
    if states in ({"backfilling"}, {"behind"}):
        return Verdict(level, f"{subject} {be} {states.pop()}")
    return Verdict(level, f"{subject} {be} held up" if level == "critical" else f"{subject} {need} attention")
