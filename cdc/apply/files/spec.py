"""`[view.NAME]` with `file`."""

import re
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import model_validator

from cdc.apply.views.spec import ViewSpec
from cdc.config.model import LocalPath
from cdc.config.template import KeyTemplate


class FileViewSpec(ViewSpec):
    file: LocalPath
    template: LocalPath

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        example = f'"pages/{{{self.key}}}.html"'
        if not re.fullmatch(rf"[^.{{}}]*\{{{re.escape(self.key)}\}}[^{{}}]*\.\w+", self.file.name, re.I):
            raise ValueError(f"needs `file` to end in a name with its key and an extension, as in {example}")
        if self.template.parent.resolve() == self.file.parent.resolve():
            raise ValueError(f"has its `template` among its pages; give them a folder, as in {example}")
        return self

    @property
    def folder(self) -> Path:
        return self.file.parent

    @cached_property
    def file_name(self) -> KeyTemplate:
        return KeyTemplate.parse(self.file.name)

    def destination(self) -> str:
        return f"the folder {self.folder.resolve()}"

    def _entries_depend_on(self) -> tuple[object, ...]:
        return *super()._entries_depend_on(), self.file.name
