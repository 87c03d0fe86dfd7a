"""Which model a `[view.NAME]` or `[consumer.NAME]` section calls for: one of its keys tells."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import model_validator

from cdc.apply.files.spec import FileViewSpec
from cdc.apply.http.spec import HttpConsumerSpec
from cdc.apply.redis.spec import DeleteConsumerSpec, PublishConsumerSpec, RedisViewSpec
from cdc.apply.search.spec import SearchViewSpec
from cdc.config.declarations import Declaration
from cdc.config.model import suggestion

Models = Mapping[str, type[Declaration]]

VIEWS: Models = {"redis": RedisViewSpec, "index": SearchViewSpec, "file": FileViewSpec}
CONSUMERS: Models = {"url": HttpConsumerSpec, "delete": DeleteConsumerSpec, "publish": PublishConsumerSpec}


def _chooser(models: Models) -> Callable[[dict[str, Any]], type[Declaration]]:
    class Undecided(Declaration):
        @model_validator(mode="before")
        @classmethod
        def _explain(cls, keys: dict[str, Any]) -> None:
            known = {key for model in models.values() for key in model.model_fields}
            typos = (
                f" It has the unknown key `{key}`. {suggestion(key, known)}" for key in keys.keys() - known
            )
            raise ValueError(f"needs exactly one of `{'`, `'.join(models)}`.{''.join(typos)}")

    def choose(keys: dict[str, Any]) -> type[Declaration]:
        named = [model for key, model in models.items() if key in keys]
        return named[0] if len(named) == 1 else Undecided

    return choose


view_model = _chooser(VIEWS)
consumer_model = _chooser(CONSUMERS)
