"""`[view.NAME]` with `file`."""

import re
from pathlib import Path
from typing import Self

from pydantic import model_validator

from cdc.config.model import LocalPath
from cdc.config.template import Template
from cdc.config.views import ViewSpec


class FileViewSpec(ViewSpec):
    file: LocalPath
    template: LocalPath

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        stem = "-".join(f"{{{name}}}" for name in self.parameters) or "index"
        example = f'"pages/{stem}.html"'
        if not re.fullmatch(r"[^.{}]*(\{[^{}]+\}[^{}]*)*\.\w+", self.file.name) or self.file.name[0] == ".":
            raise ValueError(f"needs `file` to end in a name with its key and an extension, as in {example}")
        self.check_naming("file")
        if self.template.parent.resolve() == self.file.parent.resolve():
            raise ValueError(f"has its `template` among its pages; give them a folder, as in {example}")
        return self

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def holds_one_row(self) -> bool:
        return False

    def naming(self) -> Template:
        return Template.parse(self.file.name)

    def destination(self) -> str:
        return f"the folder {self.folder.resolve()}"

    def _entries_depend_on(self) -> tuple[object, ...]:
        return *super()._entries_depend_on(), self.file.name
