"""HTTP clients that ignore proxy variables, follow no redirect and keep passwords out of URLs."""

import ssl
from collections.abc import Mapping

import httpx

from cdc.config.address import Address
from cdc.config.settings import ServerSettings


def open_client(
    address: Address, tls: ServerSettings, timeout: float, headers: Mapping[str, str]
) -> httpx.Client:
    return httpx.Client(
        base_url=f"{address.scheme}://{address}/{address.path}",
        auth=(address.user, address.password or "") if address.user else None,
        headers=headers,
        timeout=httpx.Timeout(timeout, connect=min(timeout, 5)),
        # Plain HTTP is spared the loading of the CA bundle.
        verify=tls.tls_context(verify=address.scheme == "https"),
        trust_env=False,
    )


def describe_failure(error: httpx.RequestError) -> str:
    if isinstance(error, httpx.ProtocolError):
        # After a colon come the bytes at fault, which may be part of a row.
        return str(error).partition(":")[0] or type(error).__name__
    return str(error) or type(error).__name__


def is_certificate_failure(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
