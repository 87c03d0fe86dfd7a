"""Publishes a past range again, for `cdc replay` and for a listener's dead letters. It never writes state."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from cdc.binlog.gtid import parse_gtid
from cdc.binlog.source import Source, position_of_gtid, usable_position
from cdc.capture.broken_feeds import BrokenFeeds
from cdc.capture.gaps import Gaps
from cdc.capture.reader import Reader, open_history
from cdc.capture.requirements import queues_in_use
from cdc.capture.window import PublishWindow
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, FatalError
from cdc.mysql.position import Position
from cdc.record import REPLAY_HEADER, Destination, Record
from cdc.state.checkpoint import Checkpoint, load_checkpoint
from cdc.state.store import open_store
from cdc.transport.choice import Transports
from cdc.transport.dead_letters import DeadLetter
from cdc.transport.sinks import Sinks
from cdc.worker import Worker


@dataclass
class Replayed:
    rows: int = 0
    messages: Counter[str] = field(default_factory=Counter)  # by destination


def names_transaction(message_id: str | None) -> bool:
    """Such an id has no row's number. It stands for all of a transaction's changes to one table."""
    return bool(message_id and message_id.endswith("/"))


class _Tally:
    def __init__(self, only_id: str | None) -> None:
        self.result = Replayed()
        self.windows: dict[bool, PublishWindow] = {}  # by whether it is the local transport's
        self.local_queues: Collection[str] = ()
        self._only_id = only_id

    def send(self, records: list[Record], commit_micros: int | None) -> None:
        if self._only_id:
            is_wanted = str.startswith if names_transaction(self._only_id) else str.__eq__
            records = [record for record in records if is_wanted(record.id, self._only_id)]
        self.result.messages.update(record.destination.name for record in records)
        self.publish(records, commit_micros)

    def publish(self, records: list[Record], commit_micros: int | None) -> None:
        for is_local, window in self.windows.items():
            if some := [each for each in records if self._is_local(each.destination) == is_local]:
                window.send(some, commit_micros)

    def _is_local(self, destination: Destination) -> bool:
        return destination.kind == "queue" and destination.name in self.local_queues

    def keep_waiting(self) -> None:
        for window in self.windows.values():
            window.keep_waiting()

    def drain(self) -> None:
        for window in self.windows.values():
            window.drain()


def replay(
    pipeline: Pipeline,
    source: Source,
    start: Position,
    end: Position,
    *,
    dry_run: bool = False,
    only_id: str | None = None,
    on_progress: Callable[[Position], None] = lambda position: None,
) -> Replayed:
    """Sends the transactions that begin from `start` and before `end`, and waits for the confirms."""
    settings, worker = pipeline.settings, Worker("replay")
    store = open_store(settings, source.database.query)
    stored = load_checkpoint(store)
    checkpoint = Checkpoint(
        position=start, server=source.server.identity, listeners=stored.listeners if stored else ()
    )
    history = open_history(pipeline, source, store, checkpoint)
    with ExitStack() as resources:
        tally, gaps = _Tally(only_id), Gaps(pipeline, worker)
        if not dry_run:
            transports = Transports(pipeline)
            tally.local_queues = transports.local_queues
            sinks = resources.enter_context(Sinks(pipeline))
            for is_local in (True, False):
                transport = resources.enter_context(transports.connect("replay", is_local))
                tally.windows[is_local] = PublishWindow(
                    transport, sinks, worker, source.server.identity, ((REPLAY_HEADER, True),)
                )
            created = transport.topology.declare()
            # The daemon will find such a queue in place, and never know that it was gone.
            gaps.in_queues(queues_in_use(pipeline.listeners, stored).intersection(created) if stored else ())
            tally.publish(gaps.take_repairs(), None)
        reader = resources.enter_context(Reader(pipeline, source, history, checkpoint, gaps, tally, end=end))
        if only_id:
            # Change by change, as when it was dead-lettered; the broker alone judges its size now.
            reader.batch.limit_bodies(-1, lambda record, *_: record)
        else:
            BrokenFeeds(source, history, gaps, reader).contain(pipeline)
            if not dry_run:
                reader.batch.limit_bodies(transport.max_record_bytes, tally.windows[False].dead_letter)
                reader.batch.sink_limit = sinks.limit_of
        try:
            while not (reader.has_ended or (only_id and _has_passed(reader, start))):
                reader.read(timeout=1)
                on_progress(min(reader.position, end))
        except FatalError:
            tally.drain()  # the error names its position as the place that the replay reached
            if not (only_id and _has_passed(reader, start)):
                raise
        tally.drain()
    tally.result.rows = reader.decoding.rows
    return tally.result


def _has_passed(reader: Reader, begin: Position) -> bool:
    """Whether the transaction that begins there has been sent. An XA transaction commits later."""
    progress = reader.progress()
    return bool(
        progress
        and begin < progress.position
        and all(each.position != begin for each in progress.prepared.values())
    )


def retry(letter: DeadLetter, pipeline: Pipeline) -> None:
    """Reads a listener's change again. Only once this has returned may the letter be removed."""
    listeners = [listener for listener in pipeline.listeners if listener.name == letter.source]
    if not (listeners and letter.position):
        raise CdcError(f"There is no listener `{letter.source}` to send it.")
    owners = [
        each
        for each in pipeline.consumers
        if each.name == letter.source.partition(".")[0] and listeners[0].is_contained
    ]
    with Source(pipeline.settings.mysql) as source:
        start = _locate(letter, Position.parse(letter.position), source)
        sent = replay(
            replace(pipeline, listeners=listeners, consumers=owners),
            source,
            start,
            source.end(),
            only_id=letter.message_id,
        )
    # A corrected consumer may well want none of a transaction's changes.
    if not (sent.messages or names_transaction(letter.message_id)):
        raise CdcError(f"`{letter.source}` no longer makes that message.")


def _locate(letter: DeadLetter, position: Position, source: Source) -> Position:
    if letter.server == source.server.identity:
        return usable_position(source, position)
    if not letter.gtid:
        raise CdcError(f"Its change is in the log of another server, {letter.server}.")
    return position_of_gtid(source, parse_gtid(letter.gtid))
