"""Builds the package and installs it away from the checkout, with no network."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.project import REPOSITORY


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel_from_sdist(folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=REPOSITORY)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "sdist")
    source = next((folder / "sdist").iterdir())
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    return next(folder.glob("*.whl"))


def install(source, environment):
    venv.create(environment, symlinks=True)
    # Lends this environment's libraries. Its editable cdc, being a .pth file itself, does not come along.
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(environment / "bin/python", "-m", "pip", "install", *offline, source)
    imported = run(environment / "bin/python", "-c", "import cdc; print(cdc.__file__)", cwd=environment)
    assert imported.startswith(str(environment))
    return environment / "bin/cdc"
