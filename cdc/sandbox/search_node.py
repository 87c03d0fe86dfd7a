"""What Elasticsearch and OpenSearch share: one node, whose configuration and data are in its own folder."""

import shutil
from pathlib import Path

import httpx

from cdc.sandbox.maven import QUICK_START
from cdc.sandbox.server import Server, free_port

# Stock options that fix the heap or the collector, or that write into the shared installation.
REPLACED_OPTIONS = ("-Xms", "-Xmx", "G1", "ConcMarkSweep", "CMS", "PreTouch", "GC", ".log", "HeapDump")


class SearchNode(Server):
    """`home` is the installation, and `program` the name of its start script."""

    program: str

    def __init__(
        self, version: object, home: Path, settings: list[str], heap: str = "512m", quick_start: bool = True
    ) -> None:
        super().__init__(f"{self.program}-{version}")
        self.home = home
        (home / "plugins").mkdir(exist_ok=True)
        shutil.copytree(home / "config", self.directory / "config")
        stock = (home / "config/jvm.options").read_text().splitlines()
        kept = [line for line in stock if not any(option in line for option in REPLACED_OPTIONS)]
        java = [*kept, f"-Xms{heap}", f"-Xmx{heap}", *(QUICK_START if quick_start else ())]
        self.write("config/jvm.options", "\n".join(java) + "\n")
        transport_port = "transport.tcp.port" if version == "5.6" else "transport.port"
        lines = [
            "discovery.type: single-node",
            f"network.host: {self.host}",
            f"http.port: {self.port}",
            f"{transport_port}: {free_port()}",
            f"path.data: {self.directory}/data",
            f"path.logs: {self.directory}/logs",
            "cluster.routing.allocation.disk.threshold_enabled: false",
            *settings,
        ]
        self.write(f"config/{self.program}.yml", "\n".join(lines) + "\n")

    def command(self) -> list[str]:
        return [f"{self.home}/bin/{self.program}"]

    def is_ready(self) -> bool:
        if not super().is_ready():
            return False
        try:
            health = f"{self.url}/_cluster/health?wait_for_status=yellow&timeout=2s"
            # Plain HTTP: loading the CA bundle would cost more than the request.
            return httpx.get(health, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False
