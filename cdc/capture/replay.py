"""`cdc replay`: publishes a past range again. It never writes the daemon's state."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from cdc.binlog.source import Source
from cdc.broker.link import Connection
from cdc.broker.topology import Topology
from cdc.capture.broken_feeds import BrokenFeeds
from cdc.capture.gaps import Gaps
from cdc.capture.reader import Reader, open_history
from cdc.capture.requirements import queues_in_use
from cdc.capture.window import PublishWindow
from cdc.config.declarations import Pipeline
from cdc.errors import FatalError
from cdc.mysql.position import Position
from cdc.record import REPLAY_HEADER, Record
from cdc.state.checkpoint import Checkpoint, load_checkpoint
from cdc.state.store import open_store
from cdc.worker import Worker


@dataclass
class Replayed:
    rows: int = 0
    messages: Counter[str] = field(default_factory=Counter)  # by queue or exchange


def names_transaction(message_id: str | None) -> bool:
    """Such an id has no row's number. It stands for all of a transaction's changes to one table."""
    return bool(message_id and message_id.endswith("/"))


class _Tally:
    def __init__(self, window: PublishWindow | None, only_id: str | None) -> None:
        self.result = Replayed()
        self._window, self._only_id = window, only_id

    def send(self, messages: list[Record], commit_micros: int | None) -> None:
        if self._only_id:
            is_wanted = str.startswith if names_transaction(self._only_id) else str.__eq__
            messages = [message for message in messages if is_wanted(message.id, self._only_id)]
        self.result.messages.update(message.destination.name for message in messages)
        if self._window and messages:
            self._window.send(messages, commit_micros)

    def keep_waiting(self) -> None:
        if self._window:
            self._window.keep_waiting()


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
        window, gaps = None, Gaps(pipeline, worker)
        if not dry_run:
            link = resources.enter_context(Connection(settings.rabbitmq, "replay"))
            created = Topology(link, pipeline).declare()
            window = PublishWindow(link, worker, settings.name, source.server.identity, {REPLAY_HEADER: True})
            # The daemon will find such a queue in place, and never know that it was gone.
            gaps.in_queues(queues_in_use(pipeline.listeners, stored).intersection(created) if stored else ())
            if repairs := gaps.take_repairs():
                window.send(repairs, None)
        tally = _Tally(window, only_id)
        reader = resources.enter_context(Reader(pipeline, source, history, checkpoint, gaps, tally, end=end))
        if only_id:
            # Change by change, as when it was parked; the broker alone judges its size now.
            reader.batch.limit_bodies(-1, lambda message, *_: message)
        else:
            BrokenFeeds(source, history, gaps, reader).contain(pipeline)
            if window:
                reader.batch.limit_bodies(settings.rabbitmq.max_message_size, window.park)
        try:
            while not (reader.has_ended or (only_id and _has_passed(reader, start))):
                reader.read(timeout=1)
                on_progress(min(reader.position, end))
        except FatalError:
            if window:
                window.drain()  # the error names its position as the place that the replay reached
            if not (only_id and _has_passed(reader, start)):
                raise
        if window:
            window.drain()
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
