"""`cdc.toml`, overridden by systemd credentials and then by the environment."""

import hmac
import os
import re
import ssl
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    create_model,
    model_validator,
)

from cdc.config.address import Address, parse_host_and_port, parse_url
from cdc.config.model import (
    LocalPath,
    Model,
    OneOrMore,
    Seconds,
    TooLargeError,
    parse_toml,
    read_toml,
    validate,
)
from cdc.errors import ConfigError

S = TypeVar("S")

_DEFAULT_FILE = Path("cdc.toml")
_TOP_LEVEL_KEYS = ("name", "listeners", "state_dir", "state_table", "transport")


def url_with(**default_ports: int) -> PlainValidator:
    return PlainValidator(lambda url: parse_url(url, default_ports))


def _list_from_variable(value: object) -> object:
    """An environment variable holds a list as it would be written in the file."""
    if not (isinstance(value, str) and re.match(r"""\[\s*["']""", value)):
        return value
    try:
        return parse_toml(f"list = {value}")["list"]
    except TooLargeError:
        raise
    except ValueError:
        raise ValueError('is not a list as TOML writes one, such as ["a", "b"]') from None


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}", name):
        raise ValueError(f"is {name!r}; it needs up to 48 ASCII letters, digits, `_` and `-`")
    return name


Several = Annotated[OneOrMore[S], BeforeValidator(_list_from_variable)]
HostAndPort = Annotated[Address, PlainValidator(parse_host_and_port)]


class ServerSettings(Model):
    password: SecretStr | None = None
    ca_file: LocalPath | None = None
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None

    def _with_password(self, address: Address) -> Address:
        return replace(address, password=self.password.get_secret_value()) if self.password else address

    def tls_context(self, verify: bool = True) -> ssl.SSLContext:
        try:
            if verify:
                context = ssl.create_default_context(cafile=self.ca_file)
            else:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            files = ", ".join(str(file) for file in (self.ca_file, self.cert_file, self.key_file) if file)
            raise ConfigError(
                f"The TLS files ({files}) cannot be loaded: {error.strerror}.",
                "ca_file, cert_file and key_file must be readable PEM files.",
            ) from None
        return context


class Section(ServerSettings):
    """A server's section of cdc.toml. Transports and targets bring their own."""

    SECTION: ClassVar[str]
    EXAMPLE_URL: ClassVar[str]

    url: Any

    @property
    def address(self) -> Address:
        return self._with_password(self.url)

    def certificate_error(self, server: str) -> ConfigError:
        fix = f"Set `ca_file` in [{self.SECTION}], and use a host name that the certificate has."
        return ConfigError(f"The certificate of {server} cannot be verified.", fix)


SectionT = TypeVar("SectionT", bound=Section)


class MySQLSettings(Section):
    SECTION = "mysql"
    EXAMPLE_URL = "mysql://cdc:secret@127.0.0.1:3306"

    url: Annotated[Address, url_with(mysql=3306, mariadb=3306)]
    tls: Literal["off", "preferred", "required", "verified"] | None = None
    server_id: int | None = Field(default=None, gt=0, lt=1 << 32)
    max_connections: int = Field(default=20, ge=14, le=1000)

    @property
    def tls_mode(self) -> str:
        return self.tls or ("verified" if self.ca_file else "preferred")


class HttpSettings(Model):
    listen: HostAndPort = Address("127.0.0.1", 9180)
    token: SecretStr | None = None
    unknown_keys_per_second: float = Field(default=20, gt=0)

    def accepts(self, authorization: str | None) -> bool:
        """Whether that header has `Bearer` and the token."""
        scheme, _, given = (authorization or "").partition(" ")
        if not self.token or scheme.lower() != "bearer":
            return False
        # WSGI hands a header's bytes over as Latin-1.
        return hmac.compare_digest(given.strip().encode("latin-1"), self.token.get_secret_value().encode())


class VerifySettings(Model):
    every: Seconds | None = None
    repair: bool = False


class LogSettings(Model):
    level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())
    ] = "info"
    format: Literal["auto", "text", "json"] = "auto"


class Settings(Model):
    name: Annotated[str, AfterValidator(_check_name)] = "cdc"
    listeners: Several[LocalPath] = Field(default=(Path("listeners"),), validate_default=True)
    state_dir: LocalPath = Field(default=Path("state"), validate_default=True)
    state_table: str | None = None
    transport: Literal["local", "rabbitmq"] | None = None
    mysql_section: MySQLSettings | None = Field(default=None, alias="mysql")
    http: HttpSettings = Field(default_factory=HttpSettings)
    verify: VerifySettings = Field(default_factory=VerifySettings)
    log: LogSettings = Field(default_factory=LogSettings)

    @model_validator(mode="after")
    def _check_state_table(self) -> Self:
        if self.state_table is not None and not all(self.state_table.partition(".")):
            raise ValueError(f"has state_table = {self.state_table!r}; it needs database.table")
        return self

    @property
    def mysql(self) -> MySQLSettings:
        return self.section(MySQLSettings)

    def has(self, kind: type[Section]) -> bool:
        return getattr(self, f"{kind.SECTION}_section") is not None

    def section(self, kind: type[SectionT]) -> SectionT:
        name = kind.SECTION
        if isinstance(section := getattr(self, f"{name}_section"), kind):
            return section
        raise ConfigError(
            f"This command needs [{name}], and the configuration has none.",
            f'Add [{name}] with url = "{kind.EXAMPLE_URL}" to cdc.toml (`cdc init` writes one), '
            f"or set CDC_{name.upper()}__URL.",
        )

    @cached_property
    def replica_server_id(self) -> int:
        # The upper half of the range keeps clear of the small ids that people give real replicas.
        return self.mysql.server_id or zlib.crc32(self.name.encode()) | 1 << 31


def settings_model(sections: Iterable[type[Section]]) -> type[Settings]:
    fields: dict[str, Any] = {
        f"{each.SECTION}_section": (each | None, Field(default=None, alias=each.SECTION)) for each in sections
    }
    return create_model("Settings", __base__=Settings, **fields)


def read_settings(model: type[Settings], file: Path | None) -> Settings:
    """Without a named file, a missing `cdc.toml` is fine: the environment may say everything."""
    overrides = _credentials() | _variables(model)
    has_file = file or _DEFAULT_FILE.exists()
    if not (has_file or overrides):
        raise ConfigError(
            f"There is no cdc.toml in {Path.cwd()}.",
            "Go to its folder, name it with --config or CDC_CONFIG, or write one with `cdc init`.",
        )
    data = read_toml(file or _DEFAULT_FILE) if has_file else {}
    if systemd_folder := os.environ.get("STATE_DIRECTORY"):
        # Only a default: overruling the file would hide the checkpoint that it points to.
        data.setdefault("state_dir", systemd_folder.split(":")[0])
    for name, value in overrides.items():
        _set(data, name, value)
    try:
        return validate(model, data, file or _DEFAULT_FILE)
    except ConfigError as error:
        also = f"These also set keys: {', '.join(overrides)}." if overrides else None
        error.hint = _misplaced(data) or also
        raise


def _misplaced(data: dict[str, Any]) -> str | None:
    if data.keys() & {"listener", "view", "consumer"}:
        return (
            "Listeners, views and consumers go in files of their own, in the folder that `listeners` names."
        )
    in_sections = {key for section in data.values() if isinstance(section, dict) for key in section}
    if keys := in_sections.intersection(_TOP_LEVEL_KEYS):
        return f"Move `{min(keys)}` to the top of the file, above the first [section]."
    return None


def _credentials() -> dict[str, str]:
    if not (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
        return {}
    try:
        # When systemd loads a whole folder, it puts a name and `_` before that of each file.
        named = ((re.fullmatch(r"(?:[a-z]+_)?(CDC_\w+)", file.name), file) for file in Path(folder).iterdir())
        return {name[1]: file.read_text("utf-8-sig").rstrip("\r\n") for name, file in named if name}
    except OSError as error:
        raise ConfigError(f"The credential {error.filename} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"A credential in {folder} is not UTF-8 text.") from None


def _variables(model: type[Settings]) -> dict[str, str]:
    # An empty one counts as unset, which is what a template with nothing to fill in leaves behind.
    ours = {name: value for name, value in os.environ.items() if name.startswith("CDC_") and value}
    sections = "|".join(field.alias for field in model.model_fields.values() if field.alias).upper()
    for name in ours:
        if slip := re.fullmatch(rf"(CDC_(?:{sections}|HTTP))_(URL|PASSWORD|LISTEN)", name):
            raise ConfigError(f"{name} sets nothing.", f"Use two underscores: {slip[1]}__{slip[2]}.")
    # Other programs use the prefix too (Kubernetes adds CDC_PORT for a service named cdc).
    return {
        name: value for name, value in ours.items() if "__" in name or name[4:].lower() in _TOP_LEVEL_KEYS
    }


def _set(data: dict[str, Any], variable: str, text: str) -> None:
    *sections, key = variable.removeprefix("CDC_").lower().split("__")
    for section in sections:
        if not isinstance(data.get(section), dict):
            data[section] = {}
        data = data[section]
    data[key] = text
