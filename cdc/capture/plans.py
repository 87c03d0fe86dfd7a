"""Keeps the views' plans in step with DDL, and has a view backfilled when DDL can have changed a value.

A plan is made from today's catalog, and the reader may be behind that. Whatever DDL lies between is still
to come in the log, and is judged by its text. The backfill that it causes makes up for the wrong plan.
"""

import re
from typing import TYPE_CHECKING

from cdc.binlog.statement import Statement
from cdc.capture.gaps import Gaps
from cdc.capture.reader import Reader
from cdc.config.declarations import Pipeline, TablePattern
from cdc.config.views import ViewSpec, views_of
from cdc.listeners.planned import plans_of, real_tables, watches_for, with_watches
from cdc.logs import log
from cdc.mysql.database import Database
from cdc.schema.operations import Alter, Operation, UnknownChange, Write
from cdc.transport.backfills import BackfillRequest

if TYPE_CHECKING:
    from cdc.plan.model import Plan

_DEFINES_A_VIEW = re.compile(r"\b(?:CREATE|ALTER|DROP)\b[^(]{0,400}?\bVIEW\b|\bRENAME\b", re.IGNORECASE)
_DROPS_A_FOREIGN_KEY = re.compile(r"\bDROP\s+(?:FOREIGN|CONSTRAINT)\b", re.IGNORECASE)
_WORD = re.compile(r"`((?:[^`]|``)+)`|([\w$]+)")
_HEAD_CHARACTERS = 10_000


class Plans:
    def __init__(self, declared: Pipeline, database: Database) -> None:
        self._declared, self._database, self._views = declared, database, views_of(declared)
        self._plans = plans_of(self._views, database)
        self.pipeline = with_watches(declared, self._plans)
        self.are_old = False  # capture must start again, with other listeners

    def follow(self, reader: Reader, gaps: Gaps) -> None:
        def review(statement: Statement, operations: list[Operation]) -> None:
            for spec, reason in self._affected(statement, operations):
                reader.router.last_change = None
                gaps.repair([spec], BackfillRequest(reason, True))

        if self._views:
            reader.statements.on_statement = review

    def _affected(self, statement: Statement, operations: list[Operation]) -> list[tuple[ViewSpec, str]]:
        operations = [each for each in operations if not isinstance(each, Write)]
        head, words = statement.sql[:_HEAD_CHARACTERS], set[str]()
        if _DEFINES_A_VIEW.search(head):
            words = {(quoted.replace("``", "`") or word).lower() for quoted, word in _WORD.findall(head)}
        reasons: dict[str, str] = {}
        concerned: dict[str, ViewSpec] = {}
        for name, plan in self._plans.items() if operations or words else ():
            spec = self._views[name]
            for table in (each for each in plan.sql_views + plan.absent if each.table.lower() in words):
                concerned[name] = spec
                if table in plan.sql_views:
                    reasons[name] = f"The SQL view {table} was defined anew."
            for table, columns in plan.columns.items():
                for operation in (it for it in operations if _is_about(it, real_tables(spec, table))):
                    concerned[name] = spec
                    if _may_change_values(operation, columns, statement.sql):
                        reasons[name] = f"{operation.name} was altered."
        for name, plan in plans_of(concerned, self._database).items():
            old, self._plans[name] = self._plans[name], plan
            if self._watches(name, old) != self._watches(name, plan):
                log.info("planned again", view=name)
                self.are_old = True
                reasons.setdefault(name, "What it depends on has changed.")
        return [(self._views[name], reason) for name, reason in reasons.items()]

    def _watches(self, name: str, plan: "Plan") -> list[str]:
        return [each.name for each in watches_for(self._views[name], plan, self._declared)]


def _is_about(operation: Operation, tables: TablePattern) -> bool:
    """Some servers ignore the case of names."""
    tables = TablePattern(tables.database.lower(), tables.table.lower())
    return any(
        tables.matches(name.database.lower(), name.table.lower())
        if name.table
        else tables.matches_database(name.database.lower())
        for name in operation.names
    )


def _may_change_values(operation: Operation, columns: set[str] | None, sql: str) -> bool:
    """Dropping, renaming and truncating are gaps, which are repaired anyway."""
    if not isinstance(operation, Alter):
        return isinstance(operation, UnknownChange)
    edits = operation.edits
    named = [*edits.dropped, *edits.dropped_if_present]
    named += (name for each in edits.columns for name in (each.column.name, each.replaces) if name)
    named += (name for key in edits.keys for name in key.columns)  # its NULLs may become zeros
    return (
        any(columns is None or name.lower() in columns for name in named)
        or edits.convert_to is not None
        or edits.versioned is not None
        or bool(_DROPS_A_FOREIGN_KEY.search(sql))
    )
