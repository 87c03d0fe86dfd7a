"""The consumer that calls a URL for each key."""

from cdc.apply.backend import Backend, Kind
from cdc.apply.http.spec import HttpConsumerSpec

BACKEND = Backend(__name__, [Kind("consumer", "url", HttpConsumerSpec, "handler:HttpHandler")])
