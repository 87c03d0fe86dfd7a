"""Keeps what is derived from MySQL equal to MySQL. These names are for plugins: see docs/plugins.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdc.apply.python.errors import Reject, Retry
    from cdc.apply.python.spec import consumer
    from cdc.listeners.python.change import Change
    from cdc.listeners.python.listener import Message, listener

__all__ = ["Change", "Message", "Reject", "Retry", "consumer", "listener"]

# Imported when first asked for, so that `cdc --help` loads none of them.
_MODULES = {
    "Change": "cdc.listeners.python.change",
    "Message": "cdc.listeners.python.listener",
    "listener": "cdc.listeners.python.listener",
    "Reject": "cdc.apply.python.errors",
    "Retry": "cdc.apply.python.errors",
    "consumer": "cdc.apply.python.spec",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for an attribute

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'cdc' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
