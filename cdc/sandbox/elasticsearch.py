"""One Elasticsearch node, from the archives that Elastic publishes on Maven Central.

That of 5.6 is the whole product. Later ones are the server with its security, but without optional modules:
they have no language analyzers, for example, and from 7 on no `geo_shape` field.
"""

import hashlib
import os
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from cdc.sandbox.maven import artifacts, java_home
from cdc.sandbox.packages import SandboxError, cached, install
from cdc.sandbox.search_node import SearchNode

RELEASES = {"5.6": "5.6.16", "6": "6.8.23", "7": "7.17.29", "8": "8.19.21", "9": "9.5.3"}
LEAST_PRIVILEGES = """\
cdc:
  cluster: [monitor]
  indices: [{names: [cdc_*], privileges: [manage, read, write]}]
"""


class Elasticsearch(SearchNode):
    """`version` is a key of `RELEASES`. `settings` are further lines of elasticsearch.yml.

    `secured`, from 7 on, asks for passwords. `url` is then the account `root`, and `least_url` an account
    with only the privileges that cdc needs, on the indexes `cdc_*`.
    """

    program = "elasticsearch"

    def __init__(self, version: str = "9", *settings: str, secured: bool = False) -> None:
        self.version = version = str(version)
        if version not in RELEASES:
            raise SandboxError(
                f"The sandbox has no Elasticsearch {version}.", f"Ask for one of {', '.join(RELEASES)}."
            )
        self.has_mapping_types = version in ("5.6", "6")
        if secured and self.has_mapping_types:
            raise SandboxError(f"Elasticsearch {version} is built without security.", "Ask for 7 or later.")
        self.java_home = install("jdk-8") if self.has_mapping_types else java_home()
        home = cached(f"elasticsearch-{RELEASES[version]}", lambda folder: _unpack(version, folder))
        security = [] if self.has_mapping_types else [f"xpack.security.enabled: {str(secured).lower()}"]
        super().__init__(version, home, [*security, *settings])
        # 5.6 needs the first, and from 8 on the temporary folder must not hold the configuration.
        for folder in ("config/scripts", "tmp"):
            (self.directory / folder).mkdir()
        self.hand_over()
        self.least_url = self.url
        if secured:
            self.write("config/roles.yml", LEAST_PRIVILEGES)
            self.write("config/users_roles", "superuser:root\ncdc:cdc\n")
            self.write("config/users", _account("root") + _account("cdc"))
            self.url, self.least_url = (self.url.replace("//", f"//{it}:{it}@") for it in ("root", "cdc"))

    def command(self) -> list[str]:
        return [*super().command(), *([f"-Epath.conf={self.directory}/config"] * (self.version == "5.6"))]

    def signal(self, number: int) -> None:
        # From 8 on the server is the child of a launcher, which cannot pass on a freeze.
        for children in Path(f"/proc/{self.pid}/task").glob("*/children"):
            with suppress(FileNotFoundError, ProcessLookupError):
                for child in children.read_text().split():
                    os.kill(int(child), number)
        super().signal(number)

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "JAVA_HOME" if self.has_mapping_types else "ES_JAVA_HOME": str(self.java_home),
            "ES_PATH_CONF": f"{self.directory}/config",
            "ES_JVM_OPTIONS": f"{self.directory}/config/jvm.options",
            "ES_TMPDIR": f"{self.directory}/tmp",
        }


def _account(name: str) -> str:
    """A line of the file `users`. The password is the name."""
    salt, rounds = os.urandom(32), 1000
    key = hashlib.pbkdf2_hmac("sha512", name.encode(), salt, rounds, 32)
    return f"{name}:{{PBKDF2}}{rounds}${b64encode(salt).decode()}${b64encode(key).decode()}\n"


def _unpack(version: str, home: Path) -> None:
    kind = "zip" if version == "5.6" else "integ-test-zip"
    fetched = artifacts(f"org.elasticsearch.distribution.{kind}:elasticsearch:{RELEASES[version]}:zip")
    with ZipFile(next(fetched.glob("elasticsearch-*.zip"))) as archive:
        archive.extractall(home)
    (top,) = home.iterdir()
    for each in top.iterdir():
        each.rename(home / each.name)
    top.rmdir()
    for script in (home / "bin").iterdir():
        script.chmod(0o755)
