"""What a Python consumer raises, and whether it tells of an outage or of an item at fault."""

import errno
import socket
import ssl
from collections.abc import Iterator


class Retry(Exception):
    """The target is away or busy: try again, for as long as it takes. Literal text is logged."""


class Reject(Exception):
    """An item can never succeed: dead-letter it, with this text as the reason."""


_LONGEST_CHAIN = 20
_NETWORK_ERRORS = (ConnectionError, TimeoutError, socket.gaierror, socket.herror, ssl.SSLError)
# The network or the machine, whatever the item was. Python has no class for these.
_ERROR_NUMBERS = {
    errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENOTCONN,
    errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM,
    errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE,
}  # fmt: skip
# Client libraries' own classes. Their cause can mislead: a Unix socket that is gone is a FileNotFoundError.
_CLIENT_ERRORS = {"ConnectionError", "ConnectError", "Timeout", "SMTPConnectError", "SMTPServerDisconnected"}
_BUSY_OR_AWAY = {401, 407, 408, 425, 429, 502, 503, 504}


def is_outage(error: BaseException) -> bool:
    for cause in _chain(error):
        if isinstance(cause, Reject):
            return False
        if isinstance(cause, BaseExceptionGroup):
            return any(map(is_outage, cause.exceptions))
        if status := _http_status(cause):
            return status in _BUSY_OR_AWAY
        if (
            isinstance(cause, (Retry, *_NETWORK_ERRORS))
            or (isinstance(cause, OSError) and cause.errno in _ERROR_NUMBERS)
            or any(kind.__name__ in _CLIENT_ERRORS for kind in type(cause).__mro__)
        ):
            return True
    return False


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Client libraries raise errors of their own, but from the socket's."""
    for _ in range(_LONGEST_CHAIN):
        yield error
        cause = error.__cause__ or error.__context__ or getattr(error, "reason", None)  # urllib's
        if not isinstance(cause, BaseException):
            return
        error = cause


def _http_status(error: BaseException) -> int | None:
    """Where urllib and aiohttp keep it, or requests and httpx."""
    status = getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) and 300 <= status < 600 else None
