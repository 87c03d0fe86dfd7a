"""Turns a user's SQL for one key into SQL for many.

sqlglot only finds places in the text and judges its form. The server gets the user's own words, with
each comparison `column = :name` replaced.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from cdc.config.names import TablePattern
from cdc.config.sql_text import PARAMETER, SHARD, found_in, rewritten
from cdc.mysql.database import quote_name
from cdc.plan.catalog import ANY_DATABASE, ANY_TABLE

logging.getLogger("sqlglot").setLevel(logging.CRITICAL)  # what it cannot read is reported by us

KEY, CLOCK = "CDC_KEY", "CDC_CLOCK"  # functions that stand for `:name` and for NOW() and its kin
CLOCK_CALL = (
    r"(?<![.@])(?:(?P<function>NOW|SYSDATE|CURDATE|CURTIME|UNIX_TIMESTAMP)(?=\s*\(\s*\d?\s*\))"
    r"|(?P<keyword>(?:CURRENT_|UTC_|LOCAL)TIME(?:STAMP)?|(?:CURRENT|UTC)_DATE)\b)"
    r"(?:\s*\(\s*(?P<digits>\d?)\s*\))?"
)
_KEY_ALIAS = "cdc_key"
_BEFORE_A_CONDITION = {"WHERE", "AND", "OR", "ON", "HAVING", "("}
_BINDING_MORE_TIGHTLY = {"COLLATE", "DIV", "MOD", "LIKE", "IN", "IS", "BETWEEN", "REGEXP", "RLIKE", "NOT"}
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


class _Use(NamedTuple):
    """Of `:name`."""

    part: int  # of the key
    own_span: tuple[int, int]
    span: tuple[int, int]  # of the whole comparison, if it is in one
    column: str | None


def with_any_shard(sql: str) -> str:
    """`{table}` and `{database}` become names that SQL can parse."""

    def stand_in(found: re.Match[str]) -> str:
        parts = (ANY_DATABASE, ANY_TABLE) if found["name"].lower() == "table" else (ANY_DATABASE,)
        return f"'{'.'.join(parts)}'" if found["quote"] in ("'", '"') else quote_name(*parts)

    return rewritten(sql, SHARD, stand_in)


def marked_tree(sql: str) -> exp.Expr:
    """With calls of `KEY` and `CLOCK`. Raises ValueError, whose text follows "the query"."""
    if found_in(sql, r"/\*M?!"):
        raise ValueError("has SQL inside a /*! comment */")
    sql = rewritten(sql, PARAMETER, lambda found: f" {KEY}('{found['name'].lower()}')")
    sql = rewritten(
        sql,
        CLOCK_CALL,
        lambda it: f"{CLOCK}('{(it['function'] or it['keyword']).upper()}', {it['digits'] or 0})",
    )
    try:
        return next(filter(None, sqlglot.parse(sql, dialect="mysql")))
    except sqlglot.ParseError as error:
        near = f" near `{error.errors[0]['highlight']}`" if error.errors else ""
        raise ValueError(f"has SQL that cdc cannot parse{near}") from None
    except Exception:  # its builders of functions raise whatever odd arguments cause
        raise ValueError("has SQL that cdc cannot parse") from None


def is_call(node: exp.Expr, *names: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.upper() in names


def own_nodes(select: exp.Expr) -> Iterator[exp.Expr]:
    """Those that are in no subquery."""
    return select.walk(prune=lambda node: node is not select and isinstance(node, exp.Query))


def is_aggregated(select: exp.Select) -> bool:
    # A function that sqlglot does not know may be an aggregate, and those of JSON have no common class.
    return any(
        isinstance(node, exp.AggFunc)
        or type(node).__name__.endswith("Agg")
        or (isinstance(node, exp.Anonymous) and node.name.upper().endswith(_AGGREGATE_ENDINGS))
        for node in own_nodes(select)
    )


class KeyedSql:
    """SQL that holds `column = :name` for each of the names. Raises ValueError if it does not."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        try:
            tokens = sqlglot.tokenize(text, "mysql")
        except sqlglot.TokenError:
            raise ValueError("has a quote or comment that is not closed") from None
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        if any(token.token_type == TokenType.SEMICOLON for token in tokens):
            raise ValueError("holds several statements; it needs one")
        self._tokens, self.names = tokens, [name.lower() for name in names]
        self._text = text[: tokens[-1].end + 1] if tokens else ""
        colons = [number for number, token in enumerate(tokens) if token.token_type == TokenType.COLON]
        self._uses = list(map(self._use_at, colons))
        for part, name in enumerate(names):
            if not (uses := [use for use in self._uses if use.part == part]):
                raise ValueError(f"never uses `:{name}`; it needs a condition such as `{name} = :{name}`")
            if not any(use.column for use in uses):
                raise ValueError(
                    f"needs `:{name}` in the form `column = :{name}`, with no function around either"
                )

    def where(
        self, condition: Callable[[int, str], str], value: Callable[[int], str] = lambda _: "NULL"
    ) -> str:
        """Each comparison becomes `condition(part, column)`, and any other use of a name `value(part)`."""
        return self.spliced(
            (*use.span, condition(use.part, use.column) if use.column else f"({value(use.part)})")
            for use in self._uses
        )

    def spliced(self, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
        """The text, or the part of it that holds all these edits."""
        text = self._text[:end]
        for first, last, replacement in sorted(edits, reverse=True):
            text = f"{text[:first]}{replacement}{text[last:]}"
        return text[start:]

    def _use_at(self, colon: int) -> _Use:
        tokens = self._tokens
        found = self._word(colon + 1)
        if found.lower() not in self.names:
            allowed = " and ".join(f"`:{name}`" for name in self.names) or "none"
            raise ValueError(
                f"uses `:{found and tokens[colon + 1].text}`; the values that it can use: {allowed}"
            )
        part, own = self.names.index(found.lower()), (tokens[colon].start, tokens[colon + 1].end + 1)
        first, last = colon - 2, colon + 3
        while self._word(first - 1) == ".":
            first -= 2
        while self._word(last + 1) == ".":
            last += 2
        if self._word(colon - 1) == "=" and self._is_name(colon - 2) and self._is_condition(first, colon + 1):
            start = tokens[first].start
            return _Use(part, own, (start, own[1]), self._text[start : tokens[colon - 2].end + 1])
        if self._word(colon + 2) == "=" and self._is_name(last) and self._is_condition(colon, last):
            end = tokens[last].end + 1
            return _Use(part, own, (own[0], end), self._text[tokens[colon + 3].start : end])
        return _Use(part, own, own, None)

    def _word(self, place: int) -> str:
        return self._tokens[place].text.upper() if 0 <= place < len(self._tokens) else ""

    def _is_name(self, place: int) -> bool:
        kind = self._tokens[place].token_type if self._word(place) else TokenType.NUMBER
        is_word = self._word(place)[:1].isalpha() or self._word(place)[:1] in "_$"
        return kind == TokenType.IDENTIFIER or (is_word and kind not in (TokenType.STRING, TokenType.NUMBER))

    def _is_condition(self, first: int, last: int) -> bool:
        """Only a keyword or a closing bracket may follow: `id = :id + 1` is not a comparison with the key."""
        following = self._word(last + 1)
        ends = following in ("", ")", ",") or (
            following[0].isalpha() and following not in _BINDING_MORE_TIGHTLY
        )
        return ends and (first == 0 or self._word(first - 1) in _BEFORE_A_CONDITION)


class Query(KeyedSql):
    """A SELECT. Most can be asked about many keys at once; one with a LIMIT, say, cannot."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        super().__init__(text, names)
        if self._word(0) not in ("SELECT", "WITH", "("):
            raise ValueError("needs to be a SELECT")
        self._from = self._outermost(TokenType.FROM)
        self._group_by = self._outermost(TokenType.GROUP_BY)
        self._uses.sort()
        parsed = _parsed(self.where(lambda _, column: f"{column} = :{_KEY_ALIAS}"))
        # Each with the name that the query calls it by. Empty if sqlglot cannot read the query.
        named = parsed.find_all(exp.Table) if parsed else ()
        self.tables = [(each.alias_or_name, TablePattern(each.db, each.name)) for each in named if each.db]
        self.takes_many = False
        self.key_column: tuple[TablePattern, str] | None = None  # if it is sure that the key is just this
        self.place_of_key: int | None = None  # where in its rows it selects that, unless it merges rows
        if isinstance(parsed, exp.Select) and 0 < len(names) == len(self._uses):
            self.takes_many = self._keeps_keys_apart(parsed)
            if self.takes_many and len(names) == 1:
                self._find_key(parsed)

    def for_many(
        self, condition: Callable[[list[str]], str], key_of: Callable[[list[str]], list[str]] | None
    ) -> str:
        """The rows of all keys that meet `condition(columns)`, each with `key_of(columns)` as last values."""
        assert self._from
        columns = [use.column or "" for use in self._uses]
        edits = [(*use.span, "TRUE" if use.part else condition(columns)) for use in self._uses]
        if key_of:
            aliases = [f"{_KEY_ALIAS}_{part}" for part in range(len(columns))]
            added = "".join(
                f", {key} AS {alias}" for key, alias in zip(key_of(columns), aliases, strict=True)
            )
            edits.append((self._from.start, self._from.start, f"{added} "))
            if group := self._group_by:
                edits.append((group.end + 1, group.end + 1, f" {', '.join([*columns, *aliases])}, "))
        return self.spliced(edits)

    def for_no_key(self) -> str:
        """For the names and types of its columns."""
        if self.names:
            return self.where(lambda _, column: f"{column} IN (NULL)")
        limit = self._outermost(TokenType.LIMIT)
        return f"{self._text[: limit.start if limit else None]}\nLIMIT 0"

    def syntax_tree(self) -> exp.Expr | None:
        """Its identifiers know their offsets in the text. None if sqlglot cannot read the query."""
        spans = (use.own_span for use in self._uses)
        return _parsed(self.spliced((start, end, "0".ljust(end - start)) for start, end in spans))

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

    def _find_key(self, select: exp.Select) -> None:
        placeholder = select.find(exp.Placeholder)
        compared = placeholder and placeholder.parent and placeholder.parent.this
        tables = [each for each in select.find_all(exp.Table) if each.parent_select is select]
        if not isinstance(compared, exp.Column):
            return
        if len(tables := [each for each in tables if compared.table in ("", each.alias_or_name)]) == 1:
            self.key_column = TablePattern(tables[0].db, tables[0].name), compared.name.lower()
        if not (self._group_by or select.args.get("distinct")):
            counted = enumerate(takewhile(lambda each: not each.is_star, select.expressions))
            self.place_of_key = next((place for place, each in counted if each.unalias() == compared), None)

    def _outermost(self, kind: TokenType) -> Token | None:
        depth = 0
        for token in self._tokens:
            depth += _nesting(token)
            if token.token_type == kind and not depth:
                return token
        return None

    def _keeps_keys_apart(self, select: exp.Select) -> bool:
        """Whether each row belongs to one key, and is the same whichever other keys are asked about."""
        if not self._from or select.args.get("limit"):
            return False
        for placeholder in select.find_all(exp.Placeholder):
            clause = placeholder.parent and placeholder.parent.parent
            while isinstance(clause, exp.And | exp.Paren):
                clause = clause.parent
            if clause is None or clause is not select.args.get("where"):
                return False
        if any(isinstance(node, exp.Window | exp.Rollup | exp.Parameter) for node in own_nodes(select)):
            return False
        return bool(self._group_by) or not is_aggregated(select)


def _parsed(text: str) -> exp.Expr | None:
    try:
        return sqlglot.parse_one(text, dialect="mysql")
    except Exception:  # as in `marked_tree`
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
