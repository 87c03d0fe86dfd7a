"""Consumers that call a URL: for each key, or with a table's changes in the body."""

from cdc.apply.backend import Backend, Kind
from cdc.apply.http.spec import HttpConsumerSpec, WebhookSpec

BACKEND = Backend(
    __name__,
    [
        Kind("consumer", "url", HttpConsumerSpec, "handler:HttpHandler"),
        Kind("consumer", "url", WebhookSpec, "webhook:WebhookHandler", only_with="table"),
    ],
)
