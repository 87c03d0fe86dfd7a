"""Server URLs as people type them: the password may hold `@`, `#` or `/` unescaped."""

import re
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class Address:
    """Prints as host:port, so it is safe in any message."""

    host: str
    port: int
    scheme: str = ""
    path: str = ""
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_url(url: object, default_ports: dict[str, int]) -> Address:
    """Errors never quote the URL: a mistyped one can have its password anywhere."""
    form = f"{next(iter(default_ports))}://user:password@host:port"
    scheme, separator, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
    scheme = scheme.lower()
    if not separator or scheme not in default_ports:
        schemes = " or ".join(f"{name}://" for name in default_ports)
        raise ValueError(f"needs a URL that starts with {schemes}, in the form {form}")
    credentials, _, location = rest.rpartition("@")
    user, has_password, password = credentials.partition(":")
    try:
        parts = urlsplit(f"//{location}")
        host, port = _usable(parts.hostname), parts.port
    except ValueError:
        host = port = None
    if not host or port == 0:
        raise ValueError(f"has no readable host and port; the form is {form}")
    if parts.query or parts.fragment:
        raise ValueError("has options after `?` or `#`; give them as keys of the section instead")
    return Address(
        host=host,
        port=port or default_ports[scheme],
        scheme=scheme,
        path=unquote(parts.path.removeprefix("/")),
        user=unquote(user) or None,
        password=unquote(password) if has_password else None,
    )


def _usable(host: str | None) -> str | None:
    """Sockets refuse a malformed name with an error that no client library expects."""
    return host if host and re.fullmatch(rb"[\w.:%-]+", host.encode("idna")) else None


def parse_host_and_port(text: object) -> Address:
    try:
        parts = urlsplit(f"//{str(text).strip()}")
        if (host := _usable(parts.hostname)) and parts.port is not None and not parts.path:
            return Address(host, parts.port)
    except ValueError:
        pass
    raise ValueError(f"is {text!r}; it needs host:port, such as 127.0.0.1:9180")
