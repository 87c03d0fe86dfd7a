"""Takes a query apart: each use of a table, the columns that it reads, and the equalities that bind it.

A row can bear on the result only if it is part of some combination of rows that meets the conditions of its
block, and of each block around that. So the optional side of an outer join and each subquery get a block
of their own. Any condition may be left out, which only makes more rows count. None may be made up.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from sqlglot import exp

from cdc.config.names import TablePattern
from cdc.plan.catalog import Column, Table
from cdc.plan.sql import CLOCK, KEY, is_aggregated, is_call, marked_tree, own_nodes

MOST_ALTERNATIVES = 32
_MOST_SOURCES = 1000


class UnreadableQueryError(Exception):
    """The text follows "the query"."""


class Variable(NamedTuple):
    owner: "Occurrence | Derived | None"  # None for a part of the key
    name: str  # in lower case


Equality = tuple[Variable, Variable]
Alternatives = list[list["Equality | Block"]]  # one of them holds. A block holds if it has rows.


@dataclass(eq=False)
class Block:
    parent: "Block | None"
    conditions: list[Alternatives] = field(default_factory=list)
    branch: "Branch | None" = None  # if it is the outermost block of one


@dataclass(eq=False)
class Occurrence:
    name: TablePattern  # it may stand for a shard
    table: Table
    alias: str
    block: Block
    read: set[str] = field(default_factory=set)
    is_under_star: bool = False


@dataclass(eq=False)
class Output:
    """Its expression is visited only if something uses it."""

    name: str
    visit: Callable[[], Variable | None]
    is_kept: bool = True  # a row of the result has the value that some row of the input has
    is_separate: bool = True  # a row of the input bears only on rows of the result that have its value
    variable: Variable | None = None  # if it is just that
    is_used: bool = False

    def use(self) -> None:
        if not self.is_used:
            self.is_used, self.variable = True, self.visit()


@dataclass(eq=False)
class Branch:
    """One SELECT of a UNION, or the only one."""

    derived: "Derived"
    block: Block
    outputs: list[Output]
    merges_rows: bool  # so a result may have either of two spellings that MySQL equates
    always_has_a_row: bool
    is_plain: bool  # each row of its result is one combination of input rows, whatever others there are


@dataclass(eq=False)
class Derived:
    """The result of a subquery, a CTE, an SQL view or the whole query. With no branches, it is unknown."""

    block: Block
    names: list[str] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    sql_view: Table | None = None
    is_itself: bool = False  # a recursive CTE's own earlier rows

    def use(self, place: int) -> Variable:
        for branch in self.branches:
            for output in branch.outputs[place : place + 1]:
                output.use()
        return Variable(self, self.names[place])

    def use_all(self) -> None:
        for branch in self.branches:
            for output in branch.outputs:
                output.use()


class _Source(NamedTuple):
    alias: str
    relation: Occurrence | Derived
    database: str = ""

    @property
    def names(self) -> list[str]:
        return self.relation.names if isinstance(self.relation, Derived) else [*self.relation.table.columns]

    def use(self, name: str) -> Variable:
        if isinstance(self.relation, Derived):
            return self.relation.use(self.relation.names.index(name))
        self.relation.read.add(name)
        return Variable(self.relation, name)


class _Cte(NamedTuple):
    node: exp.CTE
    scope: "_Scope"
    is_being_read: bool = False


class _Scope(NamedTuple):
    outer: "_Scope | None"
    sources: list[_Source]
    ctes: dict[str, _Cte]
    database: str  # of a name that has none, which only an SQL view may hold


class ClockComparison(NamedTuple):
    """A value of a row, beside one that moves with the clock."""

    value: exp.Expr
    columns: dict[int, Variable]  # by the `id` of each column in `value`
    moment: exp.Expr


class Analysis:
    """Raises `UnreadableQueryError`, and whatever `table_of` raises."""

    def __init__(self, sql: str, table_of: Callable[[TablePattern], Table]) -> None:
        self.occurrences: list[Occurrence] = []
        self.compared: list[Equality] = []  # a column and a part of the key, wherever they are equated
        self.unqualified: set[str] = set()  # names that a new column could take over
        self.functions: list[str] = []  # stored ones
        self.clock_comparisons: list[ClockComparison] = []
        self.other_clocks: list[exp.Expr] = []
        self._table_of, self._sources_made = table_of, 0
        try:
            self.result = self._derived(_tree(sql), _Scope(None, [], {}, ""), Block(None))
            self.result.use_all()
        except RecursionError:
            raise UnreadableQueryError("is nested too deeply") from None

    def _derived(
        self, query: exp.Expr, scope: _Scope, block: Block, names: list[str] | None = None
    ) -> Derived:
        derived = Derived(block)
        derived.branches = list(self._branches(query, scope, derived))
        own = names or [output.name for output in derived.branches[0].outputs]
        derived.names = [name.lower() for name in own]
        for branch in derived.branches:
            if len(branch.outputs) != len(own):  # as under `*` with USING, so places mean nothing
                derived.use_all()
                for output in branch.outputs:
                    output.is_kept = output.is_separate = False
        return derived

    def _branches(self, query: exp.Expr, scope: _Scope, derived: Derived) -> Iterator[Branch]:
        scope = _with_ctes(query, scope)
        if isinstance(query, exp.Select):
            branches = [self._select(query, scope, derived)]
        elif isinstance(query, exp.SetOperation | exp.Subquery):
            parts = filter(None, (query.this, query.args.get("expression")))
            branches = [branch for part in parts for branch in self._branches(part, scope, derived)]
            if order := query.args.get("order"):
                self._visit(order, scope, derived.block)
        else:
            raise UnreadableQueryError(f"has a {query.key.upper()} where cdc knows only a SELECT")
        is_limited = bool(query.args.get("limit") or query.args.get("offset"))
        compares_rows = bool(query.args.get("distinct")) or isinstance(query, exp.Except | exp.Intersect)
        for branch in branches:
            branch.merges_rows |= compares_rows
            branch.is_plain &= not (is_limited or compares_rows)
            for output in branch.outputs:
                output.is_separate &= not is_limited
                if compares_rows or query.args.get("order"):
                    output.use()
        yield from branches

    def _select(self, select: exp.Select, outer: _Scope, derived: Derived) -> Branch:
        block = Block(derived.block)
        scope = _Scope(outer, [], outer.ctes, outer.database)
        if first := select.args.get("from_"):
            self._joined(first.this, select.args.get("joins") or [], scope, block)
        if where := select.args.get("where"):
            self._require(where.this, scope, block)
        group = select.args.get("group")
        always_has_a_row = not group and is_aggregated(select)
        has_window = any(isinstance(node, exp.Window) for node in own_nodes(select))
        is_summed_up = always_has_a_row or bool(group and group.find(exp.Rollup))
        # What such a SELECT lists is worked out even if no row meets its conditions.
        after = derived.block if always_has_a_row else block
        outputs = [each for item in select.expressions for each in self._outputs(item, scope, after)]
        is_plain = not (group or always_has_a_row or has_window or select.args.get("having"))
        branch = block.branch = Branch(derived, block, outputs, bool(group), always_has_a_row, is_plain)
        for name, clause in select.args.items():
            if name not in ("expressions", "from_", "joins", "where", "with_"):
                for node in clause if isinstance(clause, list) else [clause]:
                    if isinstance(node, exp.Expr):
                        self._visit(node, scope, after)
        if not is_plain:
            for output in outputs:
                output.use()
        grouped = self._grouped(group, outputs, scope) if group else set()
        for output in outputs:
            output.is_kept = not is_summed_up and (not group or output.variable in grouped)
            output.is_separate = output.is_kept and not has_window
        return branch

    def _grouped(self, group: exp.Group, outputs: list[Output], scope: _Scope) -> set[Variable | None]:
        found: set[Variable | None] = set()
        for item in group.expressions:
            if item.is_int:
                found |= {output.variable for output in outputs[int(item.name) - 1 : int(item.name)]}
            elif isinstance(item, exp.Column):
                named = (output.variable for output in outputs if output.name.lower() == item.name.lower())
                found.add(self._column(item, scope) or next(named, None))
        return found - {None}

    def _outputs(self, item: exp.Expr, scope: _Scope, block: Block) -> Iterator[Output]:
        if not (item.is_star and isinstance(item, exp.Star | exp.Column)):
            yield Output(item.output_name, lambda: self._visit(item.unalias(), scope, block))
            return
        for source in _sources_called(item, scope)[0]:
            hidden = set()
            if isinstance(occurrence := source.relation, Occurrence):
                occurrence.is_under_star = True
                hidden = {name for name, column in occurrence.table.columns.items() if column.is_invisible}
            for name in (name for name in source.names if name not in hidden):
                yield Output(name, lambda source=source, name=name: source.use(name))  # type: ignore[misc]

    def _joined(self, first: exp.Expr, joins: list[exp.Join], scope: _Scope, block: Block) -> list[_Source]:
        """Adds their sources to the scope, and returns them."""
        if not joins:
            return self._operand(first, scope, block)
        # A comma binds less tightly than any JOIN.
        if commas := [place for place, join in enumerate(joins) if _is_comma(join)]:
            before = self._joined(first, joins[: commas[-1]], scope, block)
            return before + self._joined(joins[commas[-1]].this, joins[commas[-1] + 1 :], scope, block)
        *earlier, join = joins
        if join.side not in ("", "LEFT", "RIGHT"):
            raise UnreadableQueryError(f"has a {join.side} JOIN")
        inner = Block(block) if join.side else block
        left = self._joined(first, earlier, scope, inner if join.side == "RIGHT" else block)
        right = self._operand(join.this, scope, inner if join.side == "LEFT" else block)
        if on := join.args.get("on"):
            self._require(on, scope._replace(sources=left + right), inner)
        shared = [name.name.lower() for name in join.args.get("using") or ()]
        if join.method == "NATURAL":
            shared = [name for one in left for name in one.names if any(name in it.names for it in right)]
            for source in left + right:
                if isinstance(source.relation, Occurrence):
                    source.relation.is_under_star = True
        for name in shared:
            ones, others = ([each.use(name) for each in side if name in each.names] for side in (left, right))
            if ones and others:
                inner.conditions.append([[(_coalesced(ones), _coalesced(others))]])
        return left + right

    def _operand(self, node: exp.Expr, scope: _Scope, block: Block) -> list[_Source]:
        if joins := node.args.get("joins"):
            alone = node.copy()
            alone.set("joins", None)
            return self._joined(alone, joins, scope, block)
        if isinstance(node, exp.Subquery) and not node.alias:  # brackets around a join
            return self._operand(node.this, scope, block)
        self._sources_made += 1
        if self._sources_made > _MOST_SOURCES:
            raise UnreadableQueryError(f"reads tables in over {_MOST_SOURCES} places")
        source = _Source(node.alias_or_name, self._relation(node, scope, block), node.text("db"))
        scope.sources.append(source)
        return [source]

    def _relation(self, node: exp.Expr, scope: _Scope, block: Block) -> Occurrence | Derived:
        if isinstance(node, exp.Lateral | exp.Subquery):
            seen = scope if isinstance(node, exp.Lateral) else scope._replace(sources=[])
            query = node.this if isinstance(node, exp.Lateral) else node
            return self._derived(
                query, seen._replace(sources=[*seen.sources]), block, node.alias_column_names
            )
        if not isinstance(node, exp.Table):
            raise UnreadableQueryError(f"reads from a {node.key.upper()}")
        if isinstance(node.this, exp.JSONTable):
            self._visit(node.this, scope, block)
            return Derived(block, [each.name.lower() for each in node.this.find_all(exp.JSONColumnDef)])
        if not node.db and (cte := scope.ctes.get(node.name.lower())):
            return self._cte(cte, block)
        if not node.db and node.name.lower() == "dual":
            return Derived(block)
        if node.args.get("when") or node.args.get("version") or not isinstance(node.this, exp.Identifier):
            raise UnreadableQueryError(f"reads `{node.name}` in a way that cdc does not know")
        name = TablePattern(node.db or scope.database, node.name)
        table = self._table_of(name)
        if table.definition:
            names = [column.name for column in table.columns.values()]
            derived = self._derived(
                _tree(table.definition), _Scope(None, [], {}, name.database), block, names
            )
            derived.sql_view = table
            return derived
        self.occurrences.append(Occurrence(name, table, node.alias, block))
        return self.occurrences[-1]

    def _cte(self, cte: _Cte, block: Block) -> Derived:
        node, name = cte.node, cte.node.alias.lower()
        if cte.is_being_read:
            first = node.this.find(exp.Select, bfs=False)
            return Derived(
                block,
                [each.lower() for each in node.alias_column_names or first.named_selects],
                is_itself=True,
            )
        mentions = (each for each in node.find_all(exp.Table) if not each.db and each.name.lower() == name)
        is_recursive = bool(node.parent and node.parent.args.get("recursive") and next(mentions, None))
        itself = {name: cte._replace(is_being_read=True)} if is_recursive else {}
        scope = cte.scope._replace(ctes=cte.scope.ctes | itself)
        derived = self._derived(node.this, scope, block, node.alias_column_names)
        if is_recursive:
            derived.use_all()
            for output in (output for branch in derived.branches for output in branch.outputs):
                output.is_separate = False
        return derived

    def _require(self, condition: exp.Expr, scope: _Scope, block: Block) -> None:
        condition = condition.unnest() if isinstance(condition, exp.Paren) else condition
        if isinstance(condition, exp.And):
            for part in condition.flatten(unnest=False):
                self._require(part, scope, block)
        elif all(alternatives := self._alternatives(condition, scope, block)):
            block.conditions.append(alternatives)

    def _alternatives(self, node: exp.Expr, scope: _Scope, block: Block) -> Alternatives:
        """What must hold if the condition is true."""
        if isinstance(node, exp.Paren):
            return self._alternatives(node.this, scope, block)
        if isinstance(node, exp.And | exp.Or):
            ones, others = (self._alternatives(side, scope, block) for side in (node.this, node.expression))
            both = [one + other for one, other in product(ones, others)]
            found = ones + others if isinstance(node, exp.Or) else both
            return found if len(found) <= MOST_ALTERNATIVES and all(found) else [[]]
        if isinstance(node, exp.EQ) and not _has_clock(node):
            return [[*self._equalities(node, scope, block)]]
        if isinstance(node, exp.In) and node.args.get("query"):
            values = [self._visit(each, scope, block) for each in _members(node.this)]
            derived = self._derived(node.args["query"], scope, own := Block(block))
            derived.use_all()
            derived.names = [f"{place}" for place in range(len(derived.names))]
            pairs: list[Equality | Block] = [
                (value, Variable(derived, name))
                for value, name in zip(values, derived.names, strict=False)
                if value
            ]
            own.conditions.append([pairs])
            return [[*pairs, *_having_rows(derived)]]
        if isinstance(node, exp.Exists):
            return [[*_having_rows(self._derived(node.this, scope, block))]]
        self._visit(node, scope, block)
        return [[]]

    def _equalities(self, node: exp.EQ, scope: _Scope, block: Block) -> Iterator[Equality]:
        sides = (
            [self._visit(each, scope, block) for each in _members(side)]
            for side in (node.this, node.expression)
        )
        for one, other in zip(*sides, strict=False):
            if one and other:
                if not (one.owner and other.owner):
                    self.compared.append((one, other) if one.owner else (other, one))
                yield one, other

    def _visit(self, node: exp.Expr, scope: _Scope, block: Block) -> Variable | None:
        """Notes all that the expression reads. Returns the column or key that it is, if it is just that."""
        if isinstance(node, exp.Paren):
            return self._visit(node.this, scope, block)
        if isinstance(node, exp.Column) and not node.is_star:
            return self._column(node, scope)
        if is_call(node, KEY):
            return Variable(None, node.expressions[0].name)
        if is_call(node, CLOCK):
            self.other_clocks.append(node)
        elif isinstance(node, exp.Query):
            self._derived(node, scope, block).use_all()
        elif isinstance(node, exp.Exists):
            self._derived(node.this, scope, block)
        elif isinstance(node, exp.EQ) and not _has_clock(node):
            list(self._equalities(node, scope, block))
        elif node.is_string:  # under ANSI_QUOTES it may be a name
            self._column(exp.column(node.name), scope)
        elif not self._is_clock_comparison(node, scope):
            if isinstance(node, exp.Anonymous) and _is_stored(node):
                self.functions.append(node.name)
            for child in node.iter_expressions():
                self._visit(child, scope, block)
        return None

    def _is_clock_comparison(self, node: exp.Expr, scope: _Scope) -> bool:
        if isinstance(node, exp.Between):
            pairs = [(node.this, node.args["low"]), (node.this, node.args["high"])]
        elif isinstance(node, exp.EQ | exp.NEQ | exp.LT | exp.LTE | exp.GT | exp.GTE):
            pairs = [(node.this, node.expression)]
        else:
            return False
        if not _has_clock(node) or node.find(exp.Query):
            return False
        found = []
        for pair in pairs:
            value, moment = sorted(pair, key=_has_clock)
            columns = {id(each): self._column(each, scope) for each in value.find_all(exp.Column)}
            if not (is_arithmetic(value) and is_arithmetic(moment) and all(columns.values())):
                return False
            if not _has_clock(moment):
                for column in moment.find_all(exp.Column):
                    self._column(column, scope)
            elif _has_clock(value) or moment.find(exp.Column) or not columns or len(_clocks(moment)) > 1:
                return False
            else:
                found.append(ClockComparison(value, {key: it for key, it in columns.items() if it}, moment))
        self.clock_comparisons += found
        return True

    def _column(self, node: exp.Column, scope: _Scope) -> Variable | None:
        name = node.name.lower()
        if not node.table:
            self.unqualified.add(name)
        for sources in _sources_called(node, scope):
            if found := [each.use(name) for each in sources if name in each.names]:
                return _coalesced(found)
        return None


_ARITHMETIC = (
    exp.Column, exp.Identifier, exp.Literal, exp.Paren, exp.Add, exp.Sub, exp.Mul, exp.Neg, exp.Interval,
    exp.Var, exp.DateAdd, exp.DateSub, exp.TimestampAdd, exp.TsOrDsToDate, exp.Coalesce, exp.Cast,
)  # fmt: skip


def is_arithmetic(expression: exp.Expr) -> bool:
    """sqlglot prints these as they were meant, and none turns back as the clock goes on."""
    return all(
        isinstance(node, _ARITHMETIC)
        or is_call(node, CLOCK, "UNIX_TIMESTAMP", "ADDDATE", "SUBDATE")
        or (isinstance(node, exp.DataType) and node.is_type("date", "datetime"))
        for node in expression.walk()
    )


def base_column(variable: Variable) -> tuple[Occurrence, Column] | None:
    """The table's column that it is, through any derived tables that merely hand it on."""
    owner, name = variable
    if isinstance(owner, Derived) and len(owner.branches) == 1:
        outputs = dict(zip(owner.names, owner.branches[0].outputs, strict=False))
        inner = outputs[name].variable if name in outputs and outputs[name].is_kept else None
        return base_column(inner) if inner else None
    return (owner, owner.table.columns[name]) if isinstance(owner, Occurrence) else None


def holders(variable: Variable) -> list[tuple[Occurrence | Derived, TablePattern, Column]] | None:
    """Columns of tables or SQL views that between them have all its values. None if it is computed."""
    owner, name = variable
    if isinstance(owner, Occurrence):
        return [(owner, owner.name, owner.table.columns[name])]
    if not owner or owner.is_itself:
        return []
    outputs = [dict(zip(owner.names, branch.outputs, strict=False)).get(name) for branch in owner.branches]
    inner = [holders(each.variable) if each and each.variable else None for each in outputs]
    if inner and None not in inner:
        return [holder for each in inner for holder in each or ()]
    return [(owner, owner.sql_view.name, owner.sql_view.columns[name])] if owner.sql_view else None


def _tree(sql: str) -> exp.Expr:
    try:
        return marked_tree(sql)
    except ValueError as error:
        raise UnreadableQueryError(str(error)) from None


def _with_ctes(query: exp.Expr, scope: _Scope) -> _Scope:
    for node in query.args["with_"].expressions if query.args.get("with_") else ():
        scope = scope._replace(ctes=scope.ctes | {node.alias.lower(): _Cte(node, scope)})
    return scope


def _having_rows(derived: Derived) -> list[Block]:
    return [
        each.block for each in derived.branches if len(derived.branches) == 1 and not each.always_has_a_row
    ]


def _sources_called(node: exp.Expr, innermost: _Scope) -> list[list[_Source]]:
    """Those that a column's qualifier fits, scope by scope. Only some servers ignore its case."""
    table, database = node.text("table"), node.text("db").lower()
    scopes: list[list[_Source]] = []
    scope: _Scope | None = innermost
    while scope:
        scopes.append([each for each in scope.sources if database in ("", each.database.lower())])
        scope = scope.outer
    exact = [[each for each in sources if table in ("", each.alias)] for sources in scopes]
    if any(exact):
        return exact
    return [[each for each in sources if each.alias.lower() == table.lower()] for sources in scopes]


def _coalesced(columns: list[Variable]) -> Variable:
    """Under USING, a name stands for the column of the side that always has a row."""
    return min(columns, key=lambda each: _depth(each.owner.block) if each.owner else 0)


def _is_comma(join: exp.Join) -> bool:
    return not any(join.args.get(key) for key in ("kind", "side", "method", "on", "using"))


def _is_stored(call: exp.Anonymous) -> bool:
    """With no default database, a query must qualify one. An SQL view's definition quotes it."""
    return isinstance(call.parent, exp.Dot) or bool(
        isinstance(call.this, exp.Identifier) and call.this.quoted
    )


def _members(node: exp.Expr) -> list[exp.Expr]:
    return node.expressions if isinstance(node, exp.Tuple) else [node]


def _clocks(node: exp.Expr) -> list[exp.Expr]:
    return [each for each in node.walk() if is_call(each, CLOCK)]


def _has_clock(node: exp.Expr) -> bool:
    return bool(_clocks(node))


def _depth(block: Block) -> int:
    return 1 + _depth(block.parent) if block.parent else 0
