"""`[view.NAME]` with `index`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr, model_validator

from cdc.config.address import Address
from cdc.config.model import OneOrMore
from cdc.config.settings import Section, url_with
from cdc.config.template import Template
from cdc.config.views import ViewSpec


class ElasticsearchSettings(Section):
    SECTION = "elasticsearch"
    EXAMPLE_URL = "http://127.0.0.1:9200"

    url: Annotated[Address, url_with(http=80, https=443)]
    api_key: SecretStr | None = None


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
    id: Annotated[Template, PlainValidator(Template.parse)] | None = None
    routing: Annotated[Template, PlainValidator(Template.parse)] | None = None

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        self.check_naming("id")
        if self.routing and not self.routing.slots:
            raise ValueError('needs a column in `routing`, as in "{customer_id}"')
        return self

    @property
    def holds_one_row(self) -> bool:
        return True

    def naming(self) -> Template:
        """With no `id`, the key's values joined by `:`. With no key either, the view's name."""
        return self.id or Template.parse(":".join(f"{{{name}}}" for name in self.parameters) or self.name)

    def destination(self) -> str:
        return f"the index `{self.index}`"

    def _entries_depend_on(self) -> tuple[object, ...]:
        templates = (repr(each) for each in (self.id, self.routing) if each)
        return *super()._entries_depend_on(), self.numbers, self.attributes, *templates
