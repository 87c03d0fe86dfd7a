"""Who may use the routes of the HTTP port that read through a view, or wait for one."""

import falcon

from cdc.config.address import is_loopback
from cdc.config.settings import HttpSettings


class RefusedError(Exception):
    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text


def authorise(request: falcon.Request, response: falcon.Response, settings: HttpSettings) -> None:
    if settings.token and not settings.accepts(request.auth):
        response.set_header("WWW-Authenticate", "Bearer")
        raise RefusedError(401, "This needs the header `Authorization: Bearer TOKEN`, with [http] token.")
    # The name that was asked for gives away a proxy, or a web page whose domain now leads here.
    if not settings.token and not (is_loopback(request.remote_addr) and is_loopback(request.host)):
        raise RefusedError(403, "Off loopback this needs a token. Set `token` in [http], and in the edge.")
