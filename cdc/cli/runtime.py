"""Fits the interpreter and the libraries to a daemon that should start quickly and stay small."""

import gc
import os
import sys
import threading
from importlib import import_module, reload
from typing import Any

_M_ARENA_MAX = -8


def tune_runtime() -> None:
    # Rows come by the thousand and form no cycles. By default the collector would look at each many times.
    gc.set_threshold(10_000)
    # NumPy would start a thread on every core, for algebra that nothing here does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # its command line, which loads rich
    _import_without("structlog", "rich")
    _load_cryptography_when_needed()


def share_one_heap() -> None:
    """glibc gives each thread a heap that keeps its peak. Python's threads take turns, so one will do."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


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
