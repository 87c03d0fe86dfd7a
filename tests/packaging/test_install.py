"""The package works once installed, away from the checkout. No test here uses the network."""

import sys
import tomllib
from importlib.metadata import metadata, packages_distributions

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.packaging.installing import install, run, wheel_from_sdist
from tests.support.project import REPOSITORY
from tests.support.shop import reset_shop_schema

PYPROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
DEPENDENCIES = PYPROJECT["project"]["dependencies"] + EXTRAS["kafka"] + EXTRAS["sandbox"]


def git_url(folder):
    """A repository of the working tree as it is now, committed or not."""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    run(*git, "init", folder)
    run(*git, f"--work-tree={REPOSITORY}", "add", "--all", cwd=folder)
    run(*git, "commit", "--no-verify", "--message=Snapshot", cwd=folder)
    return f"git+file://{folder}"


def contents(folder, *patterns):
    paths = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.suffix != ".pyc"}


@pytest.mark.parametrize("build", [wheel_from_sdist, git_url])
def test_an_installed_cdc_starts_a_project_and_runs_it(build, tmp_path, project, mysql, broker):
    project.command = [install(build(tmp_path / "build"), tmp_path / "environment")]
    (project.path / "cdc.toml").unlink()
    project.cdc("init", check=True)
    assert contents(project.path, "**/*") == contents(REPOSITORY, "cdc.toml", "listeners/**/*")

    project.cdc("init", tmp_path / "pages", "--recipe", "product-page", check=True)
    recipe = "product-page.toml", "product-page/*"
    assert contents(tmp_path / "pages/listeners", *recipe) == contents(REPOSITORY / "recipes", *recipe) != {}

    reset_shop_schema(mysql)
    servers = {"CDC_MYSQL__URL": mysql.url, "CDC_RABBITMQ__URL": broker.url}
    own = {"CDC_NAME": project.name, "CDC_HTTP__LISTEN": project.settings["http"]["listen"]}
    project.start("--only", "capture", env=servers | own)
    mysql.execute("INSERT INTO changgou_business.tb_ad (position) VALUES ('web_index_lb')")
    assert broker.take("ad_update_queue")[0].text == "web_index_lb"


def test_every_library_that_cdc_imports_is_a_dependency():
    graph = grimp.build_graph("cdc", include_external_packages=True, cache_dir=None)
    libraries = {name.partition(".")[0] for name in graph.modules} - {"cdc", *sys.stdlib_module_names}
    libraries -= {"compression"} if sys.version_info < (3, 14) else {"backports"}  # zstd's other home
    declared = {canonicalize_name(Requirement(line).name) for line in DEPENDENCIES}
    providers = packages_distributions()
    undeclared = [name for name in libraries if declared.isdisjoint(map(canonicalize_name, providers[name]))]
    assert undeclared == []


def test_the_lock_file_pins_every_dependency():
    lines = (REPOSITORY / "requirements.lock").read_text().splitlines()
    pins = dict(line.split(" ")[0].split("==") for line in lines if not line.startswith("#"))
    for wanted in map(Requirement, DEPENDENCIES + PYPROJECT["dependency-groups"]["dev"]):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin and wanted.specifier.contains(pin), f"{wanted} is pinned as {pin}: run `make lock`"


@pytest.mark.parametrize("version", ["3.12", "3.13", "3.14", "3.15"])
def test_no_library_shuts_out_a_later_python(version):
    for library in map(Requirement, DEPENDENCIES):
        if not library.marker or (
            library.marker.evaluate() and library.marker.evaluate({"python_version": version})
        ):
            assert version in SpecifierSet(metadata(library.name).get("Requires-Python", "")), library
