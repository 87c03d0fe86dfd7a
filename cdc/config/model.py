"""Reading TOML into checked models, with errors that name the file, the key and the nearest valid word."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import durationpy
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from cdc.errors import ConfigError

MAX_CHARACTERS = 1 << 20
_MAX_DEPTH = 32  # of a key's dotted parts, and of brackets
_MAX_CONTAINERS = 50_000
_MAX_WORD_CHARACTERS = 1000

# No branch can fail once it has begun, so a text is read once. tomllib refuses a string with no end.
_TOKEN = re.compile(
    r"""
      "{3} (?: [^"\\]++ | \\. | "(?!"") )*+ "{0,5}
    | '{3} (?: [^']++ | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n]++ | \\. )*+ "?
    | ' [^'\n]*+ '?
    | \# [^\n]*+
    | (?P<word> [\w-]++ )
    | (?P<mark> [][{}.=,\n] )
    """,
    re.VERBOSE | re.DOTALL,
)


class TooLargeError(ValueError):
    """Its text follows the name of the file or key."""


def parse_toml(text: str) -> dict[str, Any]:
    if len(text) > MAX_CHARACTERS:
        raise TooLargeError(f"is over the limit of {MAX_CHARACTERS} characters")
    _check_limits(text)
    return tomllib.loads(text)


def _check_limits(text: str) -> None:
    """tomllib's time and memory grow with the square of a key's parts, and it keeps about a kilobyte for
    each table and list. So a file of a few kilobytes could otherwise take gigabytes.
    """
    dots = depth = containers = 0
    for token in _TOKEN.finditer(text):
        if mark := token["mark"]:
            depth += (mark in "[{") - (mark in "]}")
            # Each dot of a key or a header makes a table.
            containers += (mark in "[{") + dots * (mark in "=]")
            dots = dots + 1 if mark == "." else 0
        if dots >= _MAX_DEPTH:
            problem = f"has a key of over {_MAX_DEPTH} dotted parts"
        elif depth > _MAX_DEPTH:
            problem = f"nests lists or tables too deeply (the limit is {_MAX_DEPTH})"
        elif containers > _MAX_CONTAINERS:
            problem = f"has over {_MAX_CONTAINERS} tables and lists"
        elif len(token["word"] or "") > _MAX_WORD_CHARACTERS:
            problem = f"has a key or number of over {_MAX_WORD_CHARACTERS} characters"
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise TooLargeError(f"{problem}, at line {line}")


T = TypeVar("T")
M = TypeVar("M", bound="Model")

_MOST_UNKNOWN_KEYS = 20  # that one message names
_KINDS_FOUND = {
    str: "text", int: "a number", float: "a fraction", bool: "true or false", list: "a list", dict: "a table",
}  # fmt: skip
# By pydantic's name for the error.
_KINDS_NEEDED = {
    **dict.fromkeys(("string_type", "path_type"), 'text in "quotes"'),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    **dict.fromkeys(("model_type", "dict_type"), "a table of keys and values"),
    **dict.fromkeys(("byte_size", "byte_size_unit"), 'a size, such as "16MiB"'),
}


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid word, or else lists some."""
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean `{by_lower_case[nearest[0]]}`?"
    return f"Choose from: {', '.join([*by_lower_case.values()][:30])}." if by_lower_case else ""


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            keys = {field.alias or name: field for name, field in cls.model_fields.items()}
            offered = [key for key, field in keys.items() if not field.exclude]
            if unknown := [key for key in data if key not in keys][:_MOST_UNKNOWN_KEYS]:
                raise ValueError(
                    " ".join(f"has the unknown key `{key}`. {suggestion(key, offered)}" for key in unknown)
                )
        return data


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def as_seconds(value: object) -> float:
    text = str(value).strip()
    if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", text):
        return float(text)
    # The library would also take a sign, and `mm` for months.
    if re.fullmatch(r"([0-9]{1,6}(\.[0-9]+)?(ms|[smhdw]) ?){1,6}", text):
        return durationpy.from_str(text.replace(" ", "")).total_seconds()
    raise ValueError(f'is {value!r}; it needs a duration, such as "250ms", "1h30m" or "7d"')


def _check_path(value: object) -> object:
    if isinstance(value, str) and not (value.strip() and value.isprintable()):
        raise ValueError(f"is {value!r}; it needs a path, with / between folders")
    return value


def _from_own_folder(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / os.path.expanduser(path)  # noqa: PTH111 (never raises)


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
Seconds = Annotated[float, BeforeValidator(as_seconds), Field(gt=0)]
LocalPath = Annotated[Path, BeforeValidator(_check_path), AfterValidator(_from_own_folder)]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        return parse_toml(text)
    except TooLargeError as error:
        raise ConfigError(f"{path} {error}.", "Shorten that, or split the file.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text, which TOML needs.", "Save it as UTF-8.") from None
    except ValueError as error:
        hint = 'Each line is a [section] or key = value, with text in straight "quotes".'
        raise ConfigError(
            f"{path} is not valid TOML: {error}.{_stray_character(text, error)}", hint
        ) from None


def _stray_character(text: str, error: ValueError) -> str:
    """Names what pasting or an input method leaves, and the eye misses. The line may hold a password."""
    if place := re.search(r"at line (\d+), column (\d+)", str(error)):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if found == "`" or not (found.isascii() or found.isalnum()):
            return f" The character there is {unicodedata.name(found, ascii(found))}."
    return ""


def validate(model: type[M], data: dict[str, Any], file: Path, section: str = "") -> M:
    """Check `data`, which stands under `section` in `file`. Relative paths start at the file."""
    try:
        return model.model_validate(data, context={"folder": file.absolute().parent})
    except ValidationError as error:
        places: dict[object, int] = {(key,): place for place, key in enumerate(data)}
        found = sorted(error.errors(), key=lambda each: places.get(each["loc"][:1], len(places)))
        # A list whose only item was refused is also "too short".
        spoilt = {problem["loc"][:-1] for problem in found}
        causes = (each for each in found if not (each["type"] == "too_short" and each["loc"] in spoilt))
        problems = dict.fromkeys(_describe(problem, section) for problem in causes)
        raise ConfigError("\n".join(f"{file}: {problem}" for problem in problems)) from None


def _describe(problem: ErrorDetails, section: str) -> str:
    key = ".".join(part for part in (section, *problem["loc"]) if part and isinstance(part, str))
    subject = f"`{key}`" if key else "the top level"
    if problem["type"] == "value_error":
        sentence = f"{subject} {problem['ctx']['error']}"
        return sentence if sentence.endswith((".", "?")) else f"{sentence}."
    if problem["type"] == "missing":
        return f"{subject} is missing."
    if problem["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        return f"{subject} is {problem['input']!r}. {suggestion(str(problem['input']), choices)}"
    if problem["type"] in ("too_short", "string_too_short"):
        return f"{subject} is empty."
    # The value itself may be a secret, so only its kind is given.
    found = _KINDS_FOUND.get(type(problem["input"]), "a date or time")
    if needed := _KINDS_NEEDED.get(problem["type"]):
        return f"{subject} is {found}; it needs {needed}."
    return f"{subject} {problem['msg'].removeprefix('Input ').removeprefix('String ')}."
