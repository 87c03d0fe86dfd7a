"""A view's Jinja template, with those that it includes or extends."""

import traceback
import weakref
from collections.abc import Iterator, Sequence
from decimal import Decimal

import jinja2
from jinja2 import meta, nodes

from cdc.apply.files.spec import FileViewSpec
from cdc.apply.views.query_result import Row
from cdc.apply.views.target import InvalidEntryError
from cdc.config.model import suggestion


class Page:
    """The template sees `rows`, and the columns of the first row by name."""

    def __init__(self, spec: FileViewSpec) -> None:
        self._spec = spec
        self.sources: dict[str, str] = {}
        self._environment = jinja2.Environment(
            loader=jinja2.DictLoader(self.sources),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=_printed,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self._trees = list(self._read(spec.template.name))
        self._template = self._environment.get_template(spec.template.name)

    def check(self, fields: Sequence[str]) -> None:
        """Raise if the template names what the query does not select."""
        if "rows" in fields:
            raise self._spec.error("selects a column named `rows`.", "Rename it with AS.")
        # What one template sets, another that it includes may use.
        names = (name for tree in self._trees for name in tree.find_all(nodes.Name))
        known = {"rows", "loop", *fields, *(name.name for name in names if name.ctx != "load")}
        for tree in self._trees:
            if unknown := sorted(meta.find_undeclared_variables(tree) - known):
                raise self._spec.error(
                    f"has a template that uses `{unknown[0]}`, which its query does not select.",
                    suggestion(unknown[0], ["rows", *fields]),
                )

    def render(self, rows: list[Row]) -> bytes | None:
        try:
            return self._template.render(rows[0], rows=rows).encode() if rows else None
        except Exception as error:  # an expression in a template can raise anything
            # Its text can quote a row. Jinja's frames carry the template's own line numbers.
            steps = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in steps if frame.f_code.co_filename == "<template>"]
            place = f" at line {lines[-1]}" if lines else ""
            raise InvalidEntryError(
                f"the template {self._spec.template.name} failed{place}: {type(error).__name__}"
            ) from None

    def _read(self, name: str) -> Iterator[nodes.Template]:
        spec = self._spec
        path = spec.template.parent / name
        try:
            self.sources[name] = path.read_text(encoding="utf-8-sig")
            tree = self._environment.parse(self.sources[name])
            self._environment.get_template(name)
        except OSError as error:
            raise spec.error(f"cannot read the template {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise spec.error(f"has the template {path}, which is not UTF-8.", "Save it as UTF-8.") from None
        except jinja2.TemplateSyntaxError as error:
            raise spec.error(f"has a mistake in {path}, line {error.lineno}: {error.message}") from None
        yield tree
        for other in meta.find_referenced_templates(tree):
            if other is None:
                raise spec.error(f"has {path} choose a template by a value.", "Give its name in quotes.")
            if other not in self.sources:
                yield from self._read(other)


_pages: dict[int, Page] = {}


def page_of(spec: FileViewSpec) -> Page:
    """Read once for each load of the declaration, so that all of a process's workers write the same pages."""
    if id(spec) not in _pages:
        _pages[id(spec)] = Page(spec.model_copy())
        weakref.finalize(spec, _pages.pop, id(spec), None)
    return _pages[id(spec)]


def _printed(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value:f}"  # `str` would give 0.00000000 as 0E-8
    return "" if value is None else value
