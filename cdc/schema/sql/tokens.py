"""sqlglot's tokenizer, fitted to how the server reads a statement, and a cursor over the tokens."""

import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from cdc.schema.table import Name, Uncertain

if TYPE_CHECKING:
    from sqlglot.tokens import Tokenizer

_ANSI_QUOTES = 1 << 2
_NO_BACKSLASH_ESCAPES = 1 << 20
_VERSION = re.compile(r"^\d{5,6}")
# To MySQL these are letters, and to sqlglot spaces. They pass through it disguised as surrogates.
_WIDE_SPACES = [0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
_DISGUISE = {space: 0xD800 + index for index, space in enumerate(_WIDE_SPACES)}
_REVEAL = {surrogate: space for space, surrogate in _DISGUISE.items()}


class Kind(Enum):
    WORD = auto()  # a keyword, a bare name, a number or punctuation
    QUOTED_NAME = auto()
    STRING = auto()
    HEX = auto()
    BITS = auto()


class Token(NamedTuple):
    kind: Kind
    text: str
    word: str  # in upper case; empty unless the kind is WORD


_KINDS = {
    "IDENTIFIER": Kind.QUOTED_NAME,
    "STRING": Kind.STRING,
    "NATIONAL_STRING": Kind.STRING,
    "HEX_STRING": Kind.HEX,
    "BIT_STRING": Kind.BITS,
}
_END = Token(Kind.WORD, "", "")


def tokenize(sql: str, sql_mode: int, mariadb: bool) -> tuple[list[Token], bool]:
    """The tokens, and whether they reach the end of the text.

    Versioned comments are opened: the server logs those that it skipped as plain comments.
    """
    from sqlglot.errors import TokenError

    kind = _tokenizer_class(bool(sql_mode & _ANSI_QUOTES), not sql_mode & _NO_BACKSLASH_ESCAPES, mariadb)
    tokenizer = kind("mysql")
    whole = False
    with suppress(TokenError):
        tokenizer.tokenize(sql if sql.isascii() else sql.translate(_DISGUISE))
        whole = True
    tokens: list[Token] = []
    opener_end = star_end = -2
    for found in tokenizer.tokens:
        text = found.text if found.text.isascii() else found.text.translate(_REVEAL)
        name = found.token_type.name
        if name in _KINDS:
            tokens.append(Token(_KINDS[name], text, ""))
        elif name == "BLOCK_START":
            opener_end = found.end
        elif text == "/" and found.start == star_end + 1:
            tokens.pop()
        elif text := _VERSION.sub("", text) if found.start == opener_end + 1 else text:
            tokens.append(Token(Kind.WORD, text, text.upper()))
            star_end = found.end if text == "*" else -2
    while tokens and tokens[-1].word == ";":
        tokens.pop()
    return tokens, whole


@cache
def _tokenizer_class(ansi_quotes: bool, backslash_escapes: bool, mariadb: bool) -> "type[Tokenizer]":
    from sqlglot import TokenType
    from sqlglot.dialects.mysql import MySQL

    quotes = ["'"] if ansi_quotes else ["'", '"']
    settings = {
        "QUOTES": quotes,
        "IDENTIFIERS": ["`", '"'] if ansi_quotes else ["`"],
        "STRING_ESCAPES": [*quotes, "\\"] if backslash_escapes else quotes,
        # No other keywords: most of sqlglot's are names to MySQL, and some swallow the rest of the text.
        "KEYWORDS": dict.fromkeys(["/*!", "/*M!"] if mariadb else ["/*!"], TokenType.BLOCK_START),
    }
    return type("Tokenizer", (MySQL.Tokenizer,), settings)


class Cursor:
    """Reads tokens from left to right. What is not as expected raises Uncertain."""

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
            raise Uncertain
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
            raise Uncertain

    def holds(self, word: str) -> bool:
        """At any depth in what is left."""
        return any(token.word == word for token in self._tokens[self._at :])

    def name(self) -> str:
        return self.take().text

    def table(self) -> Name:
        self.accept(".")
        first = self.name()
        return self.qualify(first, self.name()) if self.accept(".") else self.qualify(None, first)

    def skip(self) -> None:
        """One token, or all within a pair of parentheses."""
        depth = 0
        while True:
            word = self.take().word
            depth += (word == "(") - (word == ")")
            if depth <= 0:
                return

    def group(self) -> "Cursor":
        """What lies within the parentheses that come next."""
        if self.word != "(":
            raise Uncertain
        start = self._at
        self.skip()
        return Cursor(self._tokens[start + 1 : self._at - 1], self.qualify)

    def until(self, words: Container[str] = (), phrases: Sequence[str] = ()) -> "Cursor":
        """What lies before the first of these outside parentheses, or else all that is left."""
        start = self._at
        while self and self.word not in words and not any(map(self.sees, phrases)):
            self.skip()
        return Cursor(self._tokens[start : self._at], self.qualify)

    def split(self) -> list["Cursor"]:
        """What is left, cut at each comma outside parentheses."""
        parts = []
        while self:
            parts.append(self.until((",",)))
            self.accept(",")
        return parts
