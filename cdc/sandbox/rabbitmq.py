"""RabbitMQ with the account guest/guest and its management API."""

import subprocess
import time
from pathlib import Path

from cdc.sandbox.packages import SandboxError, install
from cdc.sandbox.server import Server, accepts_connections, free_port

LOOPBACK_DISTRIBUTION = "-kernel inet_dist_use_interface {127,0,0,1}"
# Idle Erlang schedulers otherwise spin, and take the CPU from all else.
NO_BUSY_WAITING = "+sbwt none +sbwtdcpu none +sbwtdio none"
ONE_SCHEDULER = "+S 1:1 +SDcpu 1:1"
_PACKAGE_OF_VERSION = {"3.13": "rabbitmq-3.13", "4": "rabbitmq"}


class RabbitMQ(Server):
    """`settings` are further lines of rabbitmq.conf. `version` is "3.13" or "4"."""

    url_form = "amqp://guest:guest@{host}:{port}/%2F"

    def __init__(self, *settings: str, version: str = "4") -> None:
        self.prefix = _install(version)
        super().__init__("rabbitmq")
        self.management_port = free_port()
        self.epmd_port = free_port()
        self.distribution_port = free_port()
        self.node = f"rabbit{self.port}@localhost"
        self.write("enabled_plugins", "[rabbitmq_management].\n")
        lines = [
            f"listeners.tcp.1 = {self.host}:{self.port}",
            f"management.tcp.ip = {self.host}",
            f"management.tcp.port = {self.management_port}",
            "management_agent.disable_metrics_collector = true",
            "log.console = true",
            "log.file = false",
            *settings,
        ]
        self.write("rabbitmq.conf", "\n".join(lines) + "\n")

    @property
    def management_url(self) -> str:
        return f"http://{self.host}:{self.management_port}"

    def ctl(self, *arguments: str) -> str:
        """Runs rabbitmqctl, which takes about a second."""
        return self.run([f"{self.prefix}/lib/rabbitmq/sbin/rabbitmqctl", "--quiet", *arguments])

    def upgrade(self, version: str) -> None:
        """Restarts as a later version, on the same port and data."""
        prefix = _install(version)
        self.stop()
        self.prefix = prefix
        self.start()

    def command(self) -> list[str]:
        return [f"{self.prefix}/lib/rabbitmq/sbin/rabbitmq-server"]

    def launch(self) -> subprocess.Popen[bytes]:
        # An epmd that Erlang starts for itself detaches, and would outlive the broker.
        epmd = self.spawn([f"{self.prefix}/bin/epmd"])
        while epmd.poll() is None and not accepts_connections(self.epmd_port):
            time.sleep(0.01)
        return super().launch() if epmd.poll() is None else epmd

    def is_ready(self) -> bool:
        return super().is_ready() and accepts_connections(self.management_port)

    def environment(self) -> dict[str, str]:
        inherited = super().environment()
        schedulers = f"{NO_BUSY_WAITING} {ONE_SCHEDULER}" if self.is_frugal else NO_BUSY_WAITING
        return inherited | {
            "PATH": f"{self.prefix}/bin:{inherited['PATH']}",
            "ERL_EPMD_ADDRESS": self.host,
            "ERL_EPMD_PORT": str(self.epmd_port),
            "ERL_FLAGS": f"{schedulers} {LOOPBACK_DISTRIBUTION} -start_epmd false",
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self.distribution_port),
            "RABBITMQ_CONFIG_FILE": f"{self.directory}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.directory}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": f"{self.directory}/data",
            "RABBITMQ_LOG_BASE": f"{self.directory}/logs",
            "RABBITMQ_PID_FILE": f"{self.directory}/pid",
            # Makes the start script become the broker, so that signals reach it.
            "RUNNING_UNDER_SYSTEMD": "true",
        }


def _install(version: str) -> Path:
    if version not in _PACKAGE_OF_VERSION:
        raise SandboxError(f"The sandbox has no RabbitMQ {version}.", "Ask for version 3.13 or 4.")
    return install(_PACKAGE_OF_VERSION[version])
