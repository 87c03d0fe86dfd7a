"""Templates such as `ad_{position}`. Only names go between the braces, so a template can run nothing."""

import re
from dataclasses import dataclass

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


@dataclass(frozen=True)
class KeyTemplate:
    """Text with one `{name}` in it, where a key goes."""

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

    def key_in(self, text: str) -> str | None:
        """The key that `fill` turns into `text`, if there is one."""
        key = text[len(self.prefix) : len(text) - len(self.suffix)]
        return key if self.fill(key) == text else None
