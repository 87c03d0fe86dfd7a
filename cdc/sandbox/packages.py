"""Installs the sandbox's programs from conda-forge, once, into a cache that this user's processes share."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from cdc.errors import CdcError

CHANNEL = "conda-forge"
# OpenSearch does not start on the newest JDK, which its package would otherwise pull in.
PACKAGES = {
    "mysql-5.7": ["mysql=5.7"],
    "mysql-8.0": ["mysql-server=8.0"],
    "mysql-8.4": ["mysql-server=8.4"],
    "mysql-9": ["mysql-server=9"],
    "rabbitmq": ["rabbitmq-server=4"],
    "rabbitmq-3.13": ["rabbitmq-server=3.13"],
    "redis": ["redis-server=8"],
    "valkey": ["valkey-server"],
    "opensearch-2": ["opensearch=2", "openjdk=21"],
    "opensearch-3": ["opensearch=3", "openjdk=21"],
    "jdk": ["openjdk=21"],
    "jdk-8": ["openjdk=8"],
    "jdk-11": ["openjdk=11"],  # the Maxwell on Maven Central needs Nashorn
    "maven": ["maven", "openjdk=21"],
}


class SandboxError(CdcError):
    """A sandbox server could not be installed or started."""


def cache_directory() -> Path:
    if chosen := os.environ.get("BINLOG_CDC_CACHE"):
        return Path(chosen).absolute()
    # Root's servers run as `nobody`, who cannot enter root's home.
    if os.geteuid() == 0:
        return Path("/var/cache/binlog-cdc")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "binlog-cdc"


def is_cached(name: str) -> bool:
    return (cache_directory() / f"{name}.complete").exists() and (cache_directory() / name).is_dir()


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder `name`, which `build` fills unless an earlier call, in any process, finished it."""
    folder = cache_directory() / name
    if is_cached(name):
        return folder
    umask = os.umask(0o022)  # readable by `nobody`, writable by this user alone
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not is_cached(name):
                marker = Path(f"{folder}.complete")
                marker.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                build(folder)
                marker.touch()
    except OSError as error:
        raise SandboxError(
            f"Cannot prepare {folder}: {error}.",
            hint="Set BINLOG_CDC_CACHE to a folder of your own with 3 GB free.",
        ) from error
    finally:
        os.umask(umask)
    return folder


def install(name: str) -> Path:
    """The prefix that holds `PACKAGES[name]`. Only the first call on a machine uses the network."""
    return cached(name, lambda prefix: asyncio.run(_download(PACKAGES[name], prefix)))


async def _download(specs: list[str], prefix: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise SandboxError(
            "The sandbox installs its servers with py-rattler, which is not installed.",
            hint="Install binlog-cdc with its `sandbox` extra, or run: pip install py-rattler",
        ) from error
    try:
        records = await rattler.solve(
            [CHANNEL],
            specs,
            gateway=rattler.Gateway(cache_dir=cache_directory() / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache_directory() / "downloads", show_progress=False)
    except Exception as error:  # rattler's errors share no narrower base
        raise SandboxError(
            f"Cannot install {' and '.join(specs)} from {CHANNEL}: {error}",
            hint="The first start downloads the servers. Check the network and try again.",
        ) from error
