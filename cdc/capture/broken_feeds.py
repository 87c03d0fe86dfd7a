"""Keeps capture going when a consumer's own listener no longer fits its table.

Nothing can repair a consumer, so each transaction that it misses becomes a dead letter. Any other listener
stops capture: its messages go to programs that rely on their order, and that cannot see the dead letters.
"""

from functools import partial

from cdc.binlog.source import Source
from cdc.binlog.table_schema import TableSchema
from cdc.binlog.transactions import Transaction
from cdc.capture import metrics
from cdc.capture.gaps import Gaps
from cdc.capture.reader import Reader
from cdc.capture.requirements import binding_problems, listed_table_problems, raise_first
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.errors import ConfigError
from cdc.listeners.binding import Binding
from cdc.listeners.change import Event, RowChange
from cdc.listeners.filters import operation_filters
from cdc.listeners.sender import OrderedRecord, Sender, by_event
from cdc.schema.history import History
from cdc.transport.dead_letters import DeadLetter


class _StandIn(Binding):
    """Takes the changes of a listener that cannot be bound, and reads none of their columns."""

    def __init__(self, listener: ListenerSpec, schema: TableSchema, send: Sender) -> None:
        self.listener, self.schema, self.send = listener, schema, send
        self.shown = TableSchema(schema.database, schema.table, ())
        self.filters, self.requires = operation_filters(listener), None
        self.needed = self.wanted = frozenset()


class BrokenFeeds:
    def __init__(self, source: Source, history: History, gaps: Gaps, reader: Reader) -> None:
        self._source, self._history, self._gaps, self._reader = source, history, gaps, reader
        self._lacking_tables: set[str] = set()  # listeners whose list of columns named a missing table
        self._last_letter: dict[tuple[str, str, str], tuple[str, int]] = {}

    def contain(self, pipeline: Pipeline) -> None:
        """From now on the reader passes over broken feeds. Reports those that are broken already."""
        self._reader.tables.bind, self._reader.statements.on_altered = self._bind, self._review
        for listener in pipeline.listeners:
            if listener.is_contained and any(listed_table_problems(listener, self._source)):
                self._lacking_tables.add(listener.name)
        for table in self._history.tables():
            for listener in self._judged_by_schema(*table):
                for problem in binding_problems(listener, *table, self._source, self._history):
                    self._gaps.in_feed(listener, problem, None)

    def _bind(self, listener: ListenerSpec, schema: TableSchema) -> Binding:
        try:
            if listener.name in self._lacking_tables:
                raise_first(listed_table_problems(listener, self._source))
            return Binding(listener, schema)
        except ConfigError as problem:
            if not listener.is_contained:
                raise
            return _StandIn(listener, schema, partial(self._pass_over, listener, schema, problem))

    def _review(self, database: str, table: str, transaction: Transaction) -> None:
        """After DDL, so that a broken feed shows at once and not only at the table's next change."""
        if not (schema := self._history.schema(database, table)):
            return
        for listener in self._judged_by_schema(database, table):
            try:
                Binding(listener, schema)
            except ConfigError as problem:
                self._gaps.in_feed(listener, problem, transaction)

    def _judged_by_schema(self, database: str, table: str) -> list[ListenerSpec]:
        # A wildcard also matches a migration's scratch tables, so it is judged by rows alone.
        listeners = self._reader.tables.listeners_of(database, table)
        return [each for each in listeners if each.origin.kind == "consumer" and not each.has_only_wildcards]

    def _pass_over(
        self, listener: ListenerSpec, schema: TableSchema, problem: ConfigError, changes: list[RowChange]
    ) -> list[OrderedRecord]:
        self._gaps.in_feed(listener, problem, changes[0].event.transaction)
        sent, feed = [], (listener.name, schema.database, schema.table)
        for event, _ in by_event(changes):
            # One letter stands for a whole transaction. Its first event is offered again if a batch fails.
            ids, order = self._last_letter.get(feed, ("", 0))
            if event.ids != ids or event.order == order:
                self._last_letter[feed] = event.ids, event.order
                letter = self._letter(listener, schema, problem, event)
                sent.append(OrderedRecord(event.order, letter.as_record(listener.origin.pipeline)))
        metrics.DEAD_LETTERS.inc(len(sent))
        return sent

    def _letter(
        self, listener: ListenerSpec, schema: TableSchema, problem: ConfigError, event: Event
    ) -> DeadLetter:
        return DeadLetter(
            source=listener.name,
            reason=problem.message,
            message_id=event.ids,  # what the ids of all its messages start with
            position=event.transaction.position_text,
            server=self._source.server.identity,
            gtid=event.transaction.gtid,
            table=str(schema),
        )
