"""Gives dead letters another try: a consumer's goes back to its queue, a listener's is read again."""

from contextlib import closing
from dataclasses import replace

from cdc.binlog.gtid import parse_gtid
from cdc.binlog.locate import position_of_gtid, usable_position
from cdc.binlog.source import Source
from cdc.broker.dead_letters import DeadLetter
from cdc.broker.link import Connection
from cdc.broker.publisher import Publisher
from cdc.capture.replay import names_transaction, replay
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError
from cdc.mysql.position import Position
from cdc.record import Destination, Record


def retry(letter: DeadLetter, pipeline: Pipeline, link: Connection) -> None:
    """Returns once the broker has confirmed the message. Only then may the letter be removed."""
    if letter.queue:
        destination = Destination(letter.queue, "queue", letter.content_type or "text/plain")
        with closing(Publisher(link)) as publisher:
            publisher.publish_and_wait([Record(destination, letter.body, letter.message_id or letter.id)])
        return
    listeners = [listener for listener in pipeline.listeners if listener.name == letter.source]
    if not (listeners and letter.position):
        raise CdcError(f"There is no listener `{letter.source}` to send it.")
    with Source(pipeline.settings.mysql) as source:
        start = _locate(letter, Position.parse(letter.position), source)
        sent = replay(
            replace(pipeline, listeners=listeners, consumers=[]),
            source,
            start,
            source.end(),
            only_id=letter.message_id,
        )
    # A mended consumer may well want none of a transaction's changes.
    if not (sent.messages or names_transaction(letter.message_id)):
        raise CdcError(f"`{letter.source}` no longer makes that message.")


def _locate(letter: DeadLetter, position: Position, source: Source) -> Position:
    if letter.server == source.server.identity:
        return usable_position(source, position)
    if not letter.gtid:
        raise CdcError(f"Its change is in the log of another server, {letter.server}.")
    return position_of_gtid(source, parse_gtid(letter.gtid))
