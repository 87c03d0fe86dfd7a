"""Fetches Java programs from Maven Central, once, into the sandbox's cache."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from filelock import FileLock

from cdc.sandbox.packages import SandboxError, cache_directory, cached, install

# Halves the CPU time of a JVM's start, at some cost in top speed.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-AlwaysPreTouch")
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_COORDINATES = ("groupId", "artifactId", "version", "type")


def java_home() -> Path:
    return install("jdk") / "lib/jvm"


def artifacts(*coordinates: str) -> Path:
    """A folder with these, each `group:artifact:version` or that and `:zip`, and all that they run on."""
    digest = hashlib.sha256(" ".join(coordinates).encode()).hexdigest()[:8]
    return cached(f"{coordinates[0].split(':')[1]}-{digest}", lambda folder: _copy(coordinates, folder))


def _copy(coordinates: tuple[str, ...], folder: Path) -> None:
    project = Element("project")
    SubElement(project, "modelVersion").text = "4.0.0"
    _describe(project, "cdc:sandbox:1")
    dependencies = SubElement(project, "dependencies")
    for each in coordinates:
        _describe(SubElement(dependencies, "dependency"), each)
    folder.mkdir()
    ElementTree(project).write(pom := folder / "pom.xml")
    repository = cache_directory() / "maven-repository"
    options = [f"-Dmaven.repo.local={repository}", f"-DoutputDirectory={folder}"]
    # The machine's own Maven knows its mirrors and certificates.
    own = shutil.which("mvn")
    mvn = own or install("maven") / "bin/mvn"
    environment = None if own else os.environ | {"JAVA_HOME": str(java_home())}
    # Two runs of Maven that fetch the same file can damage their repository.
    with FileLock(f"{repository}.lock"):
        command = [mvn, "--batch-mode", "--quiet", "--file", pom, *options, _COPY]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(
            f"Cannot fetch {' and '.join(coordinates)} from Maven Central: {done.stdout[:1500]}",
            hint="The first start downloads the servers. Check the network and try again.",
        )


def _describe(element: Element, coordinates: str) -> None:
    for name, value in zip(_COORDINATES, coordinates.split(":"), strict=False):
        SubElement(element, name).text = value
