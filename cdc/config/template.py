"""Templates such as `ad_{position}`. Only names go between the braces, so a template can run nothing."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cdc.config.spelling import SPELLINGS

_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]|[^{}]+")


def split_template(template: str) -> tuple[list[tuple[str, str]], str]:
    """Each name with the text before it, and the text after the last."""
    fields, text = [], ""
    for part in _PART.finditer(template):
        if part[1]:
            fields.append((text, part[1].strip()))
            text = ""
        elif part[0] in ("{", "}"):
            raise ValueError(f"has a lone `{part[0]}`; write {{name}} for a value, and double a plain brace")
        else:
            text += part[0][0] if part[0] in ("{{", "}}") else part[0]
    return fields, text


class Slot(NamedTuple):
    """`{name}` or `{name:spelling}`."""

    name: str
    spelling: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Slot":
        """A column's own name may hold a colon."""
        name, _, spelling = text.rpartition(":")
        is_spelt = name and spelling.strip().lower() in SPELLINGS
        return cls(name.strip(), spelling.strip().lower()) if is_spelt else cls(text)


@dataclass(frozen=True)
class Template:
    texts: tuple[str, ...]  # before each slot, and after the last
    slots: tuple[Slot, ...]

    @classmethod
    def parse(cls, text: object) -> "Template":
        if not isinstance(text, str) or not text:
            raise ValueError('needs text in quotes, such as "film:{id}"')
        fields, ending = split_template(text)
        return cls((*(before for before, _ in fields), ending), tuple(Slot.parse(name) for _, name in fields))

    @property
    def prefix(self) -> str:
        return self.texts[0]

    def pattern(self, mark: str) -> str:
        """With that in place of each slot."""
        return mark.join(self.texts)

    def could_make(self, text: str) -> bool:
        return bool(self._any_values.fullmatch(text))

    @cached_property
    def _any_values(self) -> re.Pattern[str]:
        # The first place of each text in the middle is as good as any, so nothing is tried twice.
        middle = "".join(f"(?>.*?{re.escape(text)})" for text in self.texts[1:-1])
        last = f".*{re.escape(self.texts[-1])}" if self.slots else ""
        return re.compile(f"{re.escape(self.prefix)}{middle}{last}", re.DOTALL)


@dataclass(frozen=True)
class KeyTemplate:
    """Text with one `{name}` in it, where a message goes."""

    prefix: str
    name: str
    suffix: str

    @classmethod
    def parse(cls, text: object) -> "KeyTemplate":
        fields, suffix = split_template(text) if isinstance(text, str) else ([], "")
        if len(fields) != 1:
            raise ValueError("needs text with exactly one {name} in it; a brace itself is written {{ or }}")
        return cls(*fields[0], suffix)

    def fill(self, key: str) -> str:
        return f"{self.prefix}{key}{self.suffix}"
