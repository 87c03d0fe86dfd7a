"""Turns a user's SQL for one key into SQL for many.

sqlglot only finds places in the text and judges its form. The server gets the user's own words, with
the comparison `column = :name` replaced.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from cdc.config.names import TablePattern

_KEY_ALIAS = "cdc_key"
_BEFORE_A_CONDITION = {"WHERE", "AND", "OR", "ON", "HAVING", "("}
_SELECT_OPTIONS = ("ALL", "DISTINCT", "DISTINCTROW", "HIGH_PRIORITY", "STRAIGHT_JOIN", "/*+")
_AFTER_A_SELECT_LIST = {
    TokenType.FROM,
    TokenType.WHERE,
    TokenType.UNION,
    TokenType.EXCEPT,
    TokenType.INTERSECT,
}
_AGGREGATE_ENDINGS = ("AGG", "STD", "COLLECT", "_POP", "_SAMP")

Edit = tuple[int, int, str]  # the text between two offsets, and what takes its place


@dataclass(frozen=True)
class _Comparison:
    start: int
    colon: int
    end: int
    column: str


class KeyedSql:
    """SQL that holds `column = :name` at least once. Raises ValueError if it does not."""

    def __init__(self, text: str, name: str) -> None:
        try:
            tokens = sqlglot.tokenize(text, "mysql")
        except sqlglot.TokenError:
            raise ValueError("has a quote or comment that is not closed") from None
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        if any(token.token_type == TokenType.SEMICOLON for token in tokens):
            raise ValueError("holds several statements; it needs one")
        self._tokens = tokens
        self._text = text[: tokens[-1].end + 1] if tokens else ""
        colons = [number for number, token in enumerate(tokens) if token.token_type == TokenType.COLON]
        self._comparisons = [self._comparison_at(colon, name) for colon in colons]
        if not colons:
            raise ValueError(f"never uses `:{name}`; it needs a condition such as `{name} = :{name}`")

    def where(self, condition: Callable[[str], str]) -> str:
        """The text, with each comparison replaced by `condition(column)`."""
        return self.spliced([(each.start, each.end, condition(each.column)) for each in self._comparisons])

    def spliced(self, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
        """The text, or the part of it that holds all these edits."""
        text = self._text[:end]
        for first, last, replacement in sorted(edits, reverse=True):
            text = f"{text[:first]}{replacement}{text[last:]}"
        return text[start:]

    def _comparison_at(self, colon: int, name: str) -> _Comparison:
        tokens = self._tokens
        found = tokens[colon + 1].text if colon + 1 < len(tokens) else ""
        if found.lower() != name.lower():
            raise ValueError(f"uses `:{found}`; the only value that it can use is `:{name}`")
        first = colon - 2
        while first >= 2 and tokens[first - 1].token_type == TokenType.DOT:
            first -= 2
        starts_condition = first == 0 or (first > 0 and tokens[first - 1].text.upper() in _BEFORE_A_CONDITION)
        # Only a keyword or a closing bracket may follow: `id = :id + 1` is not a comparison with the key.
        ends_condition = all(
            token.text == ")" or token.text[:1].isalpha() for token in tokens[colon + 2 : colon + 3]
        )
        if not (starts_condition and ends_condition) or tokens[colon - 1].token_type != TokenType.EQ:
            raise ValueError(f"needs each `:{name}` in the form `column = :{name}`, with no quotes around it")
        start = tokens[first].start
        column = self._text[start : tokens[colon - 2].end + 1]
        return _Comparison(start, tokens[colon].start, tokens[colon + 1].end + 1, column)


class Query(KeyedSql):
    """A SELECT. Most can be asked about many keys at once; one with a LIMIT, say, cannot."""

    def __init__(self, text: str, name: str) -> None:
        super().__init__(text, name)
        if self._tokens[0].text.upper() not in ("SELECT", "WITH", "("):
            raise ValueError("needs to be a SELECT")
        self._from = self._outermost(TokenType.FROM)
        self._group_by = self._outermost(TokenType.GROUP_BY)
        parsed = _parsed(self.where(lambda column: f"{column} = :{_KEY_ALIAS}"))
        self._select = parsed if isinstance(parsed, exp.Select) else None
        # Each with the name that the query calls it by. Empty if sqlglot cannot read the query.
        named = parsed.find_all(exp.Table) if parsed else ()
        self.tables = [(each.alias_or_name, TablePattern(each.db, each.name)) for each in named if each.db]
        self.takes_many = len(self._comparisons) == 1 and self._keeps_keys_apart()

    def compares(self, database: str, table: str, column: str) -> bool:
        """Whether it is sure that the key is compared with this very column."""
        compared = self._compared_column()
        if not (self._select and compared and compared.name.lower() == column.lower()):
            return False
        return any(
            (each.db, each.name) == (database, table) and compared.table in ("", each.alias_or_name)
            for each in self._select.find_all(exp.Table)
            if each.parent_select is self._select
        )

    def place_of_key(self) -> int | None:
        """Where in its rows it selects the compared column itself, unless it merges rows."""
        select, compared = self._select, self._compared_column()
        if not (select and compared) or self._group_by or select.args.get("distinct"):
            return None
        counted = takewhile(lambda each: not each.is_star, select.expressions)
        return next((place for place, each in enumerate(counted) if each.unalias() == compared), None)

    def for_many(self, condition: Callable[[str], str], key_of: Callable[[str], str]) -> str:
        """The rows of all keys that meet `condition(column)`, each with `key_of(column)` as a last value."""
        assert self._from
        (comparison,) = self._comparisons
        column = comparison.column
        edits = [
            (self._from.start, self._from.start, f", {key_of(column)} AS {_KEY_ALIAS} "),
            (comparison.start, comparison.end, condition(column)),
        ]
        if self._group_by:
            edits.append((self._group_by.end + 1, self._group_by.end + 1, f" {column}, {_KEY_ALIAS}, "))
        return self.spliced(edits)

    def for_no_key(self) -> str:
        """For the names and types of its columns."""
        return self.where(lambda column: f"{column} IN (NULL)")

    def syntax_tree(self) -> exp.Expr | None:
        """Its identifiers know their offsets in the text. None if sqlglot cannot read the query."""
        values = [(each.colon, each.end, "0".ljust(each.end - each.colon)) for each in self._comparisons]
        return _parsed(self.spliced(values))

    def end_of_list(self, item: exp.Expr) -> int:
        """The offset at which the SELECT that lists this item of `syntax_tree` can take another."""
        return self._listed_with(item)[-1][-1].end + 1

    def span_of(self, item: exp.Expr) -> tuple[int, int]:
        """The offsets of an item that a SELECT of `syntax_tree` lists, without its alias."""
        tokens = self._listed_with(item)[item.index or 0]
        if isinstance(item, exp.Alias):
            del tokens[-2 if tokens[-2].token_type == TokenType.ALIAS else -1 :]
        while (word := tokens[0].text.upper()) in _SELECT_OPTIONS or (word[:4] == "SQL_" and tokens[1:]):
            del tokens[0]
        return tokens[0].start, tokens[-1].end + 1

    def _listed_with(self, item: exp.Expr) -> list[list[Token]]:
        """The tokens of each item of its SELECT. Raises LookupError if they cannot be told."""
        selects = sorted(item.root().find_all(exp.Select), key=lambda each: (_start_of(each), each.depth))
        starts = [place for place, token in enumerate(self._tokens) if token.token_type == TokenType.SELECT]
        if len(selects) != len(starts):
            raise LookupError
        start = {id(select): start for select, start in zip(selects, starts, strict=True)}[id(item.parent)]
        items: list[list[Token]] = [[]]
        depth = 0
        for token in self._tokens[start + 1 :]:
            depth += _nesting(token)
            if depth < 0 or (not depth and token.token_type in _AFTER_A_SELECT_LIST):
                break
            if not depth and token.token_type == TokenType.COMMA:
                items.append([])
            else:
                items[-1].append(token)
        return items

    def _compared_column(self) -> exp.Column | None:
        placeholder = self._select and self._select.find(exp.Placeholder)
        compared = placeholder and placeholder.parent and placeholder.parent.this
        return compared if isinstance(compared, exp.Column) else None

    def _outermost(self, kind: TokenType) -> Token | None:
        depth = 0
        for token in self._tokens:
            depth += _nesting(token)
            if token.token_type == kind and not depth:
                return token
        return None

    def _keeps_keys_apart(self) -> bool:
        """Whether each row belongs to one key, and is the same whichever other keys are asked about."""
        select = self._select
        if not (select and self._from) or select.args.get("limit"):
            return False
        placeholder = select.find(exp.Placeholder)
        clause = placeholder and placeholder.parent and placeholder.parent.parent
        while isinstance(clause, exp.And | exp.Paren):
            clause = clause.parent
        if clause is None or clause is not select.args.get("where"):
            return False
        own = list(select.walk(prune=lambda node: node is not select and isinstance(node, exp.Query)))
        if any(isinstance(node, exp.Window | exp.Rollup | exp.Parameter) for node in own):
            return False
        # A function that sqlglot does not know may be an aggregate, and those of JSON have no common class.
        return bool(self._group_by) or not any(
            isinstance(node, exp.AggFunc)
            or type(node).__name__.endswith("Agg")
            or (isinstance(node, exp.Anonymous) and node.name.upper().endswith(_AGGREGATE_ENDINGS))
            for node in own
        )


def _parsed(text: str) -> exp.Expr | None:
    try:
        return sqlglot.parse_one(text, dialect="mysql")
    except sqlglot.ParseError:
        return None


def _nesting(token: Token) -> int:
    return (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)


def _start_of(select: exp.Select) -> int:
    """The offset of the first name or value after its SELECT."""
    nodes = select.walk(prune=lambda node: isinstance(node, exp.With) and node.parent is select)
    offsets = [node.meta["start"] for node in nodes if "start" in node.meta]
    if not offsets:
        raise LookupError
    return int(min(offsets))
