"""The state of each view, consumer and listener, and what is wrong with it. Unknown is never healthy."""

from collections.abc import Iterator, Mapping

from cdc.config.declarations import ConsumerSpec, ListenerSpec, Pipeline
from cdc.config.views import ViewSpec
from cdc.ops.status.report import CaptureState, Level, Output, PartState, Problem, Queue, Report
from cdc.transport.dead_letters import DEAD_LETTER_FIX

LEVELS: tuple[Level, ...] = ("critical", "warning", "ok")
SERVER_FIX = "Bring it back, and cdc resumes by itself. `cdc check` tries each server."
_LATE_SECONDS, _VERY_LATE_SECONDS = 5, 60
_LONG_QUEUE = 10_000
_SINK_SERVERS = {"topic": "kafka", "stream": "redis"}
_WELL = ("fresh", "behind", "working", "elsewhere", "on demand")
_NO_TABLE = "A table that it reads does not exist."
_SLOW_FIX = "See that its target answers, and run `cdc check` for a missing index."


def worst(*levels: Level) -> Level:
    return min(levels, key=LEVELS.index)


def lateness(seconds: float | None, leader: str = "MySQL") -> tuple[Level, str] | None:
    """In words that do not change each second, so that the parts which are late make one problem."""
    if seconds is None or seconds <= _LATE_SECONDS:
        return None
    if seconds <= _VERY_LATE_SECONDS:
        return "warning", f"over {_LATE_SECONDS} s behind {leader}"
    return "critical", f"over {_VERY_LATE_SECONDS} s behind {leader}"


def declared_listeners(pipeline: Pipeline) -> list[ListenerSpec]:
    """Without those that only feed a view or a consumer."""
    return [each for each in pipeline.listeners if each.origin.kind == "listener"]


def wait_of(part: PartState, level: Level) -> Problem:
    fix = part.hint or (SERVER_FIX if part.state == "waiting" else "Run `cdc check`, and fix what it names.")
    return Problem(level, [part.name], part.waiting_for or "It is waiting.", fix)


def dead_letter_problem(count: int, parts: list[str]) -> Problem:
    message = "1 dead letter is waiting." if count == 1 else f"The pipeline has {count:,} dead letters."
    return Problem("warning", parts, message, DEAD_LETTER_FIX)


class Outputs:
    """`lags` are those of the local consumers, behind capture."""

    def __init__(self, report: Report, capture: CaptureState, lags: Mapping[str, float]) -> None:
        self._report, self._capture, self._lags = report, capture, lags
        self._parts = {part.name: part for part in report.daemon.parts} if report.daemon else {}
        self._views = {view.name: view for view in report.views}
        self._queues = {queue.name: queue for queue in report.broker.queues if queue.messages is not None}
        self._is_captured = capture.state in ("capturing", "behind", "standby")

    def consumer(self, spec: ConsumerSpec, is_local: bool) -> tuple[Output, list[Problem]]:
        part, view = self._parts.get(spec.name), self._views.get(spec.name)
        queues = [self._queues[name] for name in spec.input_queues() if name in self._queues]
        output = Output(spec.name, spec.origin.kind, "working")
        if view:
            output.state, output.behind_seconds = view.state, view.behind_seconds
            if isinstance(spec, ViewSpec) and not spec.live:
                output.state = "on demand"
        else:
            output.waiting = _messages(queues) + (part.in_hand if part else 0) if queues else None
            if not part or part.state == "standby":
                output.state = "elsewhere"
            elif is_local and self._report.binlog.lag_seconds is not None:
                output.behind_seconds = max(self._lags.get(spec.name, 0), self._report.binlog.lag_seconds)
        problems = [*self._holdups(output, spec, part, queues), *self._dead_letters(spec.name)]
        if part and part.state == "standby":
            output.detail = f"This process stands by: {part.waiting_for}."
        output.backfill = part.backfill if part else None
        return self._settled(output, problems)

    def listener(self, spec: ListenerSpec, read_here: set[str]) -> tuple[Output, list[Problem]]:
        """The queues in `read_here` are judged with their consumers."""
        queues = [self._queues[name] for name in spec.destination_queues if name in self._queues]
        output = Output(spec.name, "listener", "working", behind_seconds=self._report.binlog.lag_seconds)
        output.waiting = _messages(queues) if queues else None
        problems = []
        for sink in self._report.broker.sinks:
            if sink.problem and sink.server == _SINK_SERVERS.get(spec.sink_kind or ""):
                output.state = "waiting"
                problems.append(Problem("critical", [spec.name], sink.problem, SERVER_FIX))
        for queue in (each for each in queues if each.name not in read_here):
            if queue.messages and not queue.consumers:
                fix = "Start its consumer, or take the queue out of the listener and delete it."
                problems.append(Problem("warning", [spec.name], f"Nothing reads `{queue.name}`.", fix))
            elif _messages([queue]) > _LONG_QUEUE:
                message = f"Over {_LONG_QUEUE:,} messages wait in `{queue.name}`."
                problems.append(Problem("warning", [spec.name], message, "Give it more consumers."))
        return self._settled(output, problems)

    def _holdups(
        self, output: Output, spec: ConsumerSpec, part: PartState | None, queues: list[Queue]
    ) -> Iterator[Problem]:
        """Its one cause, if it has any but capture. Sets the state that goes with it."""

        def problem(state: str, level: Level, message: str, fix: str) -> Problem:
            output.state = state
            return Problem(level, [spec.name], message, fix)

        is_unread = bool(queues) and not (part or any(queue.consumers for queue in queues))
        late = lateness(output.behind_seconds)
        if part and part.state in ("waiting", "failed"):
            output.state = part.state
            yield wait_of(part, "critical")
        elif part and part.state == "starting":
            yield problem("starting", "warning", "Starting.", "If this lasts, run `cdc check`.")
        elif part and part.lacks_table and not spec.optional:
            yield problem("waiting", "critical", _NO_TABLE, "Create it. `cdc check` names it.")
        elif part and part.lacks_table and not late:
            output.state, output.detail = "idle", f"{_NO_TABLE} It is optional."
        elif not self._is_captured:
            return
        elif is_unread or output.state == "stopped":
            yield problem("stopped", "critical", "No worker is running.", "Start one: `cdc run --only apply`")
        elif output.state in ("waiting", "failed"):
            message = f"Its worker says that it {'has failed' if output.state == 'failed' else 'is waiting'}."
            fix = "Run `cdc check`, or open the status page of that worker."
            yield problem(output.state, "critical", message, fix)
        elif output.state == "backfilling":
            message = "A backfill is under way, so entries may be missing or old."
            yield problem("backfilling", "warning", message, "Let it finish. `cdc wait` returns when it has.")
        elif output.state == "unknown":
            yield problem("unknown", "warning", "How far it has got is not known.", "Run `cdc check`.")
        elif late and (output.behind_seconds or 0) > (self._report.binlog.lag_seconds or 0):
            yield problem("behind", late[0], f"Falling behind: {late[1]}.", _SLOW_FIX)
        elif (output.waiting or 0) > _LONG_QUEUE:
            yield problem("behind", "warning", f"Over {_LONG_QUEUE:,} messages are waiting.", _SLOW_FIX)

    def _dead_letters(self, name: str) -> Iterator[Problem]:
        view, daemon = self._views.get(name), self._report.daemon
        has_any = view.dead_keys if view else daemon and daemon.dead_lettered.get(name)
        if has_any and (count := self._report.broker.dead_letters):
            yield dead_letter_problem(count, [name])

    def _settled(self, output: Output, problems: list[Problem]) -> tuple[Output, list[Problem]]:
        """Nothing is healthier than the capture that feeds it."""
        output.level = worst(self._capture.level, *(each.level for each in problems))
        if problems:
            output.detail = problems[0].message
        if self._capture.level != "ok" and output.state in _WELL:
            output.state = "waiting" if self._capture.state == "starting" else self._capture.state
        return output, problems


def _messages(queues: list[Queue]) -> int:
    return sum(queue.messages or 0 for queue in queues)
