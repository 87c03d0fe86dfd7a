"""The entry point, and the one place that turns an error into text and an exit code."""

import atexit
import gc
import io
import os
import sys
import threading
from importlib import import_module, reload
from typing import Any

import click

from cdc.cli.options import config_option
from cdc.cli.terminal import show_error
from cdc.errors import CdcError, Stopped

# A command's module imports what it needs inside the command, so that help appears at once.
_COMMANDS = (
    "init", "demo", "check", "run", "status", "wait", "tail", "replay", "position", "sync", "verify",
    "explain", "dead",
)  # fmt: skip
_INTERRUPTED = 130


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    commands={name: import_module(f"cdc.cli.{name}").command for name in _COMMANDS},
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@config_option
@click.version_option(package_name="binlog-cdc", prog_name="cdc")
def cdc() -> None:
    """Keep RabbitMQ, Redis and Elasticsearch equal to MySQL, from its binlog.

    \b
    Examples:
      cdc init      write cdc.toml and listeners/
      cdc check     test them against your servers
      cdc run       start the daemon
      cdc status    see how far it has got
    """
    tune_runtime()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's characters
    try:
        sys.exit(cdc.main(prog_name="cdc", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except CdcError as error:
        show_error(error)
        sys.exit(error.exit_code)
    except OSError as error:
        # Such as a full disk under the output. Click has already ended quietly on a closed pipe.
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
    except (click.Abort, Stopped):
        sys.exit(_INTERRUPTED)


def tune_runtime() -> None:
    """Fits the interpreter and the libraries to a daemon that should start quickly and stay small."""
    # Rows come by the thousand and form no cycles. By default the collector would look at each many times.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)  # the last collection would take a sixth of a short command's time
    # NumPy would start a thread on every core, for algebra that nothing here does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # its command line, which loads rich
    _import_without("structlog", "rich")
    _load_cryptography_when_needed()


def _import_without(library: str, optional: str) -> None:
    """The library loads the other if it is installed."""
    if optional not in sys.modules:
        sys.modules[optional] = None  # type: ignore[assignment]
        try:
            import_module(library)
        finally:
            del sys.modules[optional]


def _load_cryptography_when_needed() -> None:
    """It takes 8 MB, and is needed only without TLS, for a password that the server has not cached."""
    _import_without("pymysql", "cryptography")
    logins: Any = import_module("pymysql._auth")
    one_at_a_time = threading.Lock()

    def load_and_encrypt(*arguments: bytes) -> Any:
        with one_at_a_time:
            reload(logins)  # which also puts the real function back
        return logins.sha2_rsa_encrypt(*arguments)

    logins.sha2_rsa_encrypt = load_and_encrypt
