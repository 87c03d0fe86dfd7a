"""What the daemon tells systemd, as sd_notify(3) describes. Without $NOTIFY_SOCKET it says nothing."""

import os
import socket
import time
from collections.abc import Sequence

from cdc.logs import log
from cdc.worker import Worker

_START_EXTENSION_MICROS = 180_000_000


class Systemd:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._is_ready = False
        self._fed_at = time.monotonic()
        self._status = ""

    def ready(self) -> None:
        self._is_ready = True
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def watch(self, workers: Sequence[Worker]) -> None:
        """Feed the watchdog if every worker has beaten since it was last fed, and say what they wait for."""
        if all(worker.last_beat > self._fed_at for worker in workers):
            self._fed_at = time.monotonic()
            self._send("WATCHDOG=1" if self._is_ready else f"EXTEND_TIMEOUT_USEC={_START_EXTENSION_MICROS}")
        held_up = (
            f"{worker.name}: {worker.waiting_for or worker.state}"
            for worker in workers
            if worker.state != "working"
        )
        # A line break would start another assignment.
        status = " ".join("; ".join(held_up).split()) or "working"
        if status != self._status:
            self._status = status
            self._send(f"STATUS={status}")

    def _send(self, message: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                channel.sendto(message.encode(), self._address)
        except OSError as error:
            log.debug("systemd cannot be notified", reason=str(error))
