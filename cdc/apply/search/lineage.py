"""Where each value of a document comes from in the query.

Inside JSON, the server no longer says whether a time was a TIMESTAMP, so its column has to be found.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.scope import Scope, traverse_scope

Definition = exp.Expr | str  # of a column: an expression in the query, or the type that a table declares
Outputs = list[tuple[str, list[Definition]]]  # a UNION defines each column once in each branch

_PASS_ON_THEIR_ARGUMENT = (
    exp.Alias, exp.Paren, exp.Subquery, exp.Min, exp.Max, exp.AnyValue, exp.Window, exp.Order, exp.Limit,
    exp.FirstValue, exp.LastValue,
)  # fmt: skip
_ARRAYS = ("JSON_ARRAY", "JSON_ARRAYAGG")
_MERGES = ("JSON_MERGE", "JSON_MERGE_PATCH", "JSON_MERGE_PRESERVE")


class ValueOrigin(NamedTuple):
    path: str  # in the document. `*` stands for a name that comes from a row.
    node: exp.Expr
    type: str  # as declared, such as "timestamp(3)". Empty unless the node is a table's column.
    is_in_json: bool

    @property
    def base_type(self) -> str:
        return self.type.partition("(")[0].partition(" ")[0]


class Lineage:
    def __init__(self, tree: exp.Expr | None, types_in: Callable[[str, str], dict[str, str]]) -> None:
        """`types_in(database, table)` gives the declared type of each column."""
        self._tree = tree
        self._types_in = types_in
        self._visiting: set[int] = set()  # a recursive query refers to itself
        try:
            self._scopes = {id(scope.expression): scope for scope in traverse_scope(tree)} if tree else {}
            for scope in self._scopes.values():
                _ = scope.selected_sources
        except OptimizeError:
            self._scopes = {}

    def selected(self) -> dict[str, list[exp.Expr]]:
        """The expressions for each column, by its name in lower case. A `*` is spelt out."""
        outputs = self._outputs(self._tree) if self._tree else []
        return {name: [each for each in found if isinstance(each, exp.Expr)] for name, found in outputs}

    def origins(self, node: exp.Expr, path: str, is_in_json: bool = False) -> Iterator[ValueOrigin]:
        """The expressions whose values can reach this path, or one below it, unchanged."""
        if isinstance(node, exp.Column):
            yield from self._column_origins(node, path, is_in_json)
        elif isinstance(node, exp.JSONObject | exp.JSONObjectAgg):
            for pair in node.expressions:
                if isinstance(pair, exp.JSONKeyValue):
                    name = pair.this.name if pair.this.is_string else "*"
                    yield from self.origins(pair.expression, f"{path}.{name}", True)
        elif parts := self._passed_on(node):
            for part in parts:
                yield from self.origins(part, path, is_in_json or function_name(node) in _ARRAYS)
        elif not isinstance(node, exp.Null):
            yield ValueOrigin(path, node, "", is_in_json)

    def _passed_on(self, node: exp.Expr) -> list[exp.Expr]:
        if isinstance(node, _PASS_ON_THEIR_ARGUMENT) or (isinstance(node, exp.Cast) and node.is_type("json")):
            return [node.this]
        if isinstance(node, exp.Query):
            return [
                each for _, found in self._outputs(node)[:1] for each in found if not isinstance(each, str)
            ]
        if isinstance(node, exp.If):
            return list(filter(None, (node.args["true"], node.args.get("false"))))
        if isinstance(node, exp.Case):
            return list(filter(None, (*node.args["ifs"], node.args.get("default"))))
        # One that compares a time with the clock must have both in the same zone.
        is_choice = isinstance(node, exp.Greatest | exp.Least) and not node.find(
            exp.Anonymous, exp.CurrentTimestamp, exp.CurrentDate
        )
        if is_choice or isinstance(node, exp.Coalesce):
            return [node.this, *node.expressions]
        if isinstance(node, exp.Distinct) or function_name(node) in _ARRAYS + _MERGES:
            return node.expressions
        return []

    def _column_origins(self, column: exp.Column, path: str, is_in_json: bool) -> list[ValueOrigin]:
        if id(column) in self._visiting:
            return []
        self._visiting.add(id(column))
        _, definitions = self.source_of(column)
        inner = [
            each for found in definitions if not isinstance(found, str) for each in self.origins(found, path)
        ]
        self._visiting.remove(id(column))
        # A derived table's own columns may be compared or joined on, so only JSON is followed into it.
        if within_json := [each for each in inner if each.is_in_json]:
            return within_json
        types = [each for each in definitions if isinstance(each, str)] + [each.type for each in inner]
        agree = len({each.partition("(")[0] for each in types}) == 1
        return [ValueOrigin(path, column, types[0] if agree else "", is_in_json)]

    def source_of(self, column: exp.Column) -> tuple[str, list[Definition]]:
        """The name of its table in the query, and how that defines it."""
        scope = self._scopes.get(id(column.parent_select))
        while scope:
            for alias, outputs in self._sources(scope, column.table):
                if found := dict(outputs).get(column.name.lower()):
                    return alias, found
            scope = scope.parent
        return "", []

    def _sources(self, scope: Scope, only: str) -> Iterator[tuple[str, Outputs]]:
        for alias, (_, source) in scope.selected_sources.items():
            if only and only != alias:
                continue
            if isinstance(source, Scope):
                outputs = self._outputs(source.expression)
                renamed = zip(source.outer_columns, outputs, strict=False)
                yield alias, [(name.lower(), found) for name, (_, found) in renamed] or outputs
            elif isinstance(source, exp.Table) and source.db:
                types = self._types_in(source.db, source.name)
                yield alias, [(name.lower(), [kind]) for name, kind in types.items()]

    def _outputs(self, query: exp.Expr) -> Outputs:
        query = query.unnest()
        if id(query) in self._visiting:
            return []
        self._visiting.add(id(query))
        outputs: Outputs = []
        if isinstance(query, exp.SetOperation):
            outputs, other = self._outputs(query.this), self._outputs(query.expression)
            if len(outputs) == len(other):
                outputs = [(name, own + more) for (name, own), (_, more) in zip(outputs, other, strict=True)]
        elif isinstance(query, exp.Select) and (scope := self._scopes.get(id(query))):
            for item in query.expressions:
                if item.is_star and isinstance(item, exp.Star | exp.Column):
                    outputs += self._spelt_out(scope, item.text("table"))
                else:
                    outputs.append((item.output_name.lower(), [item]))
        self._visiting.remove(id(query))
        return outputs

    def _spelt_out(self, scope: Scope, only: str) -> Iterator[tuple[str, list[Definition]]]:
        for alias, outputs in self._sources(scope, only):
            for name, _ in outputs:
                column = exp.column(name, alias, quoted=True)
                column.parent = scope.expression
                yield name, [column]


def function_name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.upper()
    return node.sql_name() if isinstance(node, exp.Func) else ""


def span_of(node: exp.Expr) -> tuple[int, int] | None:
    """The offsets of a column's name in the query, if it is written there."""
    if not isinstance(node, exp.Column) or "start" not in node.this.meta:
        return None
    return node.parts[0].meta["start"], node.this.meta["end"] + 1
