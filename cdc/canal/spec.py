"""`[canal.NAME]`. The name is the destination that clients ask for."""

from typing import Annotated, Self

from pydantic import Field, SecretStr, model_validator

from cdc.config.address import Address
from cdc.config.declarations import CanalOptions, ConsumerSpec, ListenerSpec, Selection
from cdc.config.settings import HostAndPort


class CanalSpec(ConsumerSpec, Selection, CanalOptions):
    listen: HostAndPort = Address("127.0.0.1", 11111)
    user: str | None = None
    password: Annotated[SecretStr, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if not (self.listen.is_loopback or self.password):
            raise ValueError(
                f"listens on {self.listen}, which other machines can reach, so it needs `password`"
            )
        if self.user is not None and not self.password:
            raise ValueError("has `user` and no `password`")
        return self

    def input_queues(self) -> list[str]:
        return [self.private_queue()]

    def own_listeners(self) -> list[ListenerSpec]:
        from cdc.canal.event_feed import EventFeed

        keys = self.given((*Selection.model_fields, *CanalOptions.model_fields))
        return [self.own_listener(EventFeed, "changes", queue=self.private_queue(), **keys)]
