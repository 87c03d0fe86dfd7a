"""Splits a statement into tokens as the server does, and a cursor over them."""

import re
from collections.abc import Callable, Container, Sequence
from enum import Enum, auto
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from cdc.schema.table import Name, UncertainDdlError

_ANSI_QUOTES = 1 << 2
_MSSQL = 1 << 10
NO_BACKSLASH_ESCAPES = 1 << 20
_LETTER = r"[0-9A-Za-z_$\x80-\U0010ffff]"  # even a space, if it is not ASCII
_ESCAPED = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}


class Kind(Enum):
    WORD = auto()  # a keyword, a bare name, a number or punctuation
    NAME = auto()  # one that cannot be a keyword
    STRING = auto()
    BYTES = auto()  # written in hex or in bits; the text is in hex


class Token(NamedTuple):
    kind: Kind
    text: str
    word: str = ""  # in upper case; empty unless the kind is WORD


_END = Token(Kind.WORD, "")


def tokenize(sql: str, sql_mode: int, mariadb: bool) -> tuple[list[Token], bool]:
    """The tokens, and whether they reach the end of the text.

    Versioned comments are opened: the server logs those that it skipped as plain comments.
    """
    escapes = not sql_mode & NO_BACKSLASH_ESCAPES
    match = _lexer(bool(sql_mode & _ANSI_QUOTES), escapes, mariadb, mariadb and bool(sql_mode & _MSSQL)).match
    tokens: list[Token] = []
    at = 0
    while found := match(sql, at):
        at = found.end()
        if kind := found.lastgroup:
            tokens.append(_token(kind, found[kind], escapes))
    while tokens and tokens[-1].word == ";":
        tokens.pop()
    return tokens, at == len(sql)


@cache
def _lexer(ansi_quotes: bool, escapes: bool, mariadb: bool, brackets: bool) -> re.Pattern[str]:
    def quoted(opener: str, closer: str, escapes: bool = False) -> str:
        inside = rf"[^{closer}\\]++|\\." if escapes else rf"[^{closer}]++"
        return rf"{opener}(?:{inside}|{closer}{closer})*+{closer}"

    strings = [quoted("'", "'", escapes)]
    names = [quoted("`", "`"), *[quoted(r"\[", r"\]")] * brackets]
    (names if ansi_quotes else strings).append(quoted('"', '"', escapes and not ansi_quotes))
    opener = r"/\*M?!(?:[0-9]{5,6})?" if mariadb else r"/\*!(?:[0-9]{6}(?=\s)|[0-9]{5})?"
    after_dot = rf"(?<=(?:{_LETTER}|[`\"])\.)"
    return re.compile(
        rf"""[ \t-\r]+ | {opener} | \*/(?!\*) | /\*.*?\*/ | (?:\#|--(?![!-~\x80-\U0010ffff]))[^\n]*
        | (?P<string> {"|".join(strings)} )
        | (?P<quoted> {"|".join(names)} )
        | (?P<hex> [xX]'[0-9a-fA-F]*' | (?!{after_dot}) 0x[0-9a-fA-F]+ (?!{_LETTER}) )
        | (?P<bits> [bB]'[01]*' | (?!{after_dot}) 0b[01]+ (?!{_LETTER}) )
        | (?P<number> (?!{after_dot}) (?: [0-9]+[eE][-+]?[0-9]+
            | (?: [0-9]+\.[0-9]* | (?<!{_LETTER}|[`"])\.[0-9]+ ) (?:[eE][-+]?[0-9]+)? ) )
        | (?P<qualifier> {_LETTER}++ (?=\.{_LETTER}) )
        | (?P<word> {_LETTER}+ | \\N | (?!/\*)[^'"`] )""",
        re.VERBOSE | re.DOTALL,
    )


def _token(kind: str, text: str, escapes: bool) -> Token:
    if kind == "string":
        return Token(Kind.STRING, _unquoted(text, escapes))
    if kind == "quoted":
        return Token(Kind.NAME, _unquoted(text, escapes=False))
    if kind in ("hex", "bits"):
        digits = text[2:].rstrip("'")
        base, per_byte = (16, 2) if kind == "hex" else (2, 8)
        return Token(Kind.BYTES, int(digits or "0", base).to_bytes(-(-len(digits) // per_byte)).hex())
    if kind == "qualifier" or not text.isascii():
        return Token(Kind.NAME, text)
    return Token(Kind.WORD, text, text.upper())


def _unquoted(text: str, escapes: bool) -> str:
    quote, inside = text[-1], text[1:-1]
    if not (escapes and "\\" in inside):
        return inside.replace(quote * 2, quote)
    return re.sub(
        rf"\\(.)|{quote}{quote}",
        lambda match: _ESCAPED.get(match[1], match[1] or quote),
        inside,
        flags=re.DOTALL,
    )


class TokenCursor:
    """Reads tokens from left to right. What is not as expected raises UncertainDdlError."""

    def __init__(self, tokens: Sequence[Token], qualify: Callable[[str | None, str | None], Name]) -> None:
        self._tokens = tokens
        self._at = 0
        self.qualify = qualify

    def __bool__(self) -> bool:
        return self._at < len(self._tokens)

    def peek(self, ahead: int = 0) -> Token:
        at = self._at + ahead
        return self._tokens[at] if at < len(self._tokens) else _END

    @property
    def word(self) -> str:
        return self.peek().word

    def take(self) -> Token:
        if not self:
            raise UncertainDdlError
        self._at += 1
        return self._tokens[self._at - 1]

    def sees(self, phrase: str) -> bool:
        return all(self.peek(ahead).word == word for ahead, word in enumerate(phrase.split()))

    def accept(self, *phrases: str) -> bool:
        """Steps over the first of these that comes next."""
        word = self.word
        for phrase in phrases if word else ():
            if phrase == word or (phrase.startswith(word) and self.sees(phrase)):
                self._at += phrase.count(" ") + 1
                return True
        return False

    def expect(self, *phrases: str) -> None:
        if not self.accept(*phrases):
            raise UncertainDdlError

    def holds(self, word: str) -> bool:
        """As a keyword, at any depth in what is left."""
        pairs = pairwise([_END, *self._tokens[self._at :]])
        return any(token.word == word and before.word != "." for before, token in pairs)

    def name(self) -> str:
        return self.take().text

    def table(self) -> Name:
        self.accept(".")
        first = self._identifier()
        return self.qualify(first, self._identifier()) if self.accept(".") else self.qualify(None, first)

    def _identifier(self) -> str:
        """Names of tables are logged, so a value must never pass for one."""
        if self.peek().kind in (Kind.STRING, Kind.BYTES):
            raise UncertainDdlError
        return self.name()

    def skip(self) -> None:
        """One token, a name with dots in it, or all within a pair of parentheses."""
        depth = 0
        while True:
            word = self.take().word
            depth += (word == "(") - (word == ")")
            if depth <= 0 and word != "." and self.word != ".":
                return

    def group(self) -> "TokenCursor":
        """What lies within the parentheses that come next."""
        if self.word != "(":
            raise UncertainDdlError
        start = self._at
        self.skip()
        return TokenCursor(self._tokens[start + 1 : self._at - 1], self.qualify)

    def until(self, words: Container[str] = (), phrases: Sequence[str] = ()) -> "TokenCursor":
        """What lies before the first of these outside parentheses, or else all that is left."""
        start = self._at
        while self and self.word not in words and not any(map(self.sees, phrases)):
            self.skip()
        return TokenCursor(self._tokens[start : self._at], self.qualify)

    def split(self) -> list["TokenCursor"]:
        """What is left, cut at each comma outside parentheses."""
        parts = []
        while self:
            parts.append(self.until((",",)))
            self.accept(",")
        return parts
