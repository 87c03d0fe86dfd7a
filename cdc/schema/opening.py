"""The tables at a reader's starting point: from the stored history, the catalog, or both."""

from contextlib import suppress

import structlog

from cdc.binlog.source import Source
from cdc.errors import FatalError
from cdc.mysql.position import Position
from cdc.schema.dialect import Dialect
from cdc.schema.inventory import Inventory
from cdc.schema.reconstruction import Reconstruction, catch_up
from cdc.schema.recorder import Recollection, Recorder
from cdc.schema.scope import Scope
from cdc.schema.sql.parser import Parser
from cdc.schema.table import Missing, Name, Table

log = structlog.get_logger()


class Opening:
    def __init__(
        self, source: Source, scope: Scope, recorder: Recorder, reconstruction: Reconstruction
    ) -> None:
        self._source, self._scope = source, scope
        self._recorder, self._reconstruction = recorder, reconstruction

    def inventory(self, start: Position, version: int | None) -> Inventory:
        """Leaves the recorder at the version that stands for the result."""
        if resumed := self._recorder.resume(version, start) if version else None:
            inventory = self._completed(self._restored(resumed, start), start)
            if (resumed.head.server, resumed.head.databases) == (
                self._source.server.identity,
                self._scope.databases,
            ):
                return inventory
        else:
            if version:
                log.warning("The stored schema history is missing; asking the server", version=version)
            recalled = self._recalled(start)
            inventory = self._completed(recalled, start)
            if recalled and self._recorder.will_save:
                self._refresh(inventory, start)
        inventory.take_news()
        self._recorder.begin(inventory, start)
        return inventory

    def _recalled(self, start: Position) -> Inventory | None:
        if start == self._source.end():  # where the catalog is exact
            return None
        try:
            stored = self._recorder.recall(start)
            return self._restored(stored, start) if stored else None
        except FatalError as error:  # a damaged document, or the very event that `start` is to get past
            log.warning("The stored schema history is not used", cause=error.message)
            return None

    def _restored(self, stored: Recollection, start: Position) -> Inventory:
        """Its scope is that of the stored history."""
        inventory = Inventory(self._scope.of_databases(stored.head.databases))
        for fact in stored.facts:
            inventory.restore(fact)
        if stored.position < start:
            parser = Parser(inventory.scope, Dialect.of(self._source))
            catch_up(inventory, parser, self._source.statements(stored.position, start))
        return inventory

    def _completed(self, stored: Inventory | None, start: Position) -> Inventory:
        """With the watched databases that the stored history does not cover."""
        stored = stored or Inventory(self._scope.of_databases(()))
        covered = stored.scope
        inventory = Inventory(self._scope)
        if not covered.includes(self._scope):
            inventory = self._reconstruction.inventory(
                start, lambda database: self._scope.watches(database) and not covered.watches(database)
            )
        for database in filter(covered.watches, inventory.databases()):
            inventory.put(Name(database), Missing.ABSENT)
        for fact in stored.facts():
            inventory.restore(fact)
        inventory.take_news()
        return inventory

    def _refresh(self, inventory: Inventory, start: Position) -> None:
        """Setting the position is how an operator makes known the DDL that was kept out of the log."""
        with suppress(FatalError):  # an unreadable event lies ahead; the reader will report it
            current = self._reconstruction.inventory(start, self._scope.watches)
            for name in map(Name._make, current.tables()):
                if isinstance(table := current.table(name), Table):
                    inventory.put(name, table.completed_by(inventory.table(name)))
