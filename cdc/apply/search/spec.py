"""`[view.NAME]` with `index`."""

import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from cdc.apply.views.spec import ViewSpec
from cdc.config.declarations import Pipeline
from cdc.config.model import OneOrMore

if TYPE_CHECKING:
    from cdc.apply.search.target import SearchTarget
    from cdc.apply.views.query import ViewQuery


def _check_index_name(name: str) -> str:
    if name != name.lower() or not re.fullmatch(r"[^\W_][\w.-]*", name) or len(name.encode()) > 200:
        raise ValueError(f"is {name!r}; it needs one name of lower-case letters, digits, `_`, `-` and `.`")
    return name


def _spelt_out(field: object) -> object:
    return {"type": field} if isinstance(field, str) else field


class SearchViewSpec(ViewSpec):
    index: Annotated[str, AfterValidator(_check_index_name)]
    # These three shape an index that the view creates. One that exists gains only the fields that it lacks.
    mapping: dict[str, Annotated[dict[str, Any], BeforeValidator(_spelt_out)]] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    mapping_type: str = Field(default="doc", pattern=r"^\w+$")
    numbers: OneOrMore[str] = ()
    attributes: dict[str, str] = Field(default_factory=dict)

    def destination(self) -> str:
        return f"the index `{self.index}`"

    def _entries_depend_on(self) -> tuple[object, ...]:
        return *super()._entries_depend_on(), self.numbers, self.attributes

    def open_target(self, pipeline: Pipeline, source: "ViewQuery") -> "SearchTarget":
        from cdc.apply.search.target import SearchTarget

        return SearchTarget(self, pipeline.settings.elasticsearch, source)
