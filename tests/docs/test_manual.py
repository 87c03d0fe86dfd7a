"""The manual says only what the product takes, and leaves out no key, option or page."""

import re
import shlex
import tomllib
from copy import deepcopy
from typing import get_args

import click
import pytest
import tomli_w

from cdc.cli.main import cdc
from cdc.config.model import Model, validate
from cdc.load import SETTINGS_MODEL, load_pipeline
from tests.docs.pages import PAGES, blocks, prose
from tests.support.project import REPOSITORY

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
SETTINGS = {field.alias or name: field for name, field in SETTINGS_MODEL.model_fields.items()}
STARTER = tomllib.loads((REPOSITORY / "cdc.toml").read_text())


def merged(base, changes):
    result = deepcopy(base)
    for key, value in changes.items():
        result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


@each_page
def test_toml_blocks_load(page, tmp_path):
    """A block may leave out the servers' URLs, or add to a declaration that its page has shown."""
    shown = {}
    for language, text in blocks(page):
        if language != "toml":
            continue
        data = tomllib.loads(text)
        own = {key: data.pop(key) for key in SETTINGS.keys() & data.keys()}
        settings = validate(
            SETTINGS_MODEL, merged(STARTER, own | {"listeners": "block.toml"}), tmp_path / page.name
        )
        for kind, sections in data.items():
            for name, keys in sections.items():
                is_addition = not keys.keys() & {"query", "table", "queues", "queue", "listen"}
                shown[kind, name] = sections[name] = (
                    merged(shown.get((kind, name), {}), keys) if is_addition else keys
                )
        (tmp_path / "block.toml").write_text(tomli_w.dumps(data))
        load_pipeline(settings)


def command_lines(page):
    """Each with whether it stands in a block, where it must be whole."""
    for language, text in blocks(page):
        if language in ("sh", "console", "bash", ""):
            lines = text.replace("\\\n", " ")
            for line in re.findall(r"(?:^|^\$ |&& |bin/)(?:\w+=\S+ )*cdc (.+)", lines, re.MULTILINE):
                yield re.split(r" [|>&]", line)[0], True
    for line in re.findall(r"`cdc ([^`]+)`", prose(page)):
        yield re.sub(r"\[.*?\](\.\.\.)?|\\?\|\S+|…|\.\.\.", "", line), False


def parse(command, arguments):
    with command.make_context(command.name, list(arguments)) as context:
        if isinstance(command, click.Group) and context._protected_args:
            _, subcommand, rest = command.resolve_command(context, [*context._protected_args, *context.args])
            parse(subcommand, rest)


@each_page
def test_command_lines_parse(page):
    for line, is_whole in command_lines(page):
        try:
            parse(cdc, shlex.split(line, comments=True))
        except click.exceptions.Exit:
            pass  # --help or --version
        except click.UsageError as error:
            # A sentence may name a command or option without its value.
            names_nothing = isinstance(error, click.NoSuchOption) or "No such command" in error.message
            assert not (is_whole or names_nothing), f"cdc {line}: {error.format_message()}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_shows_the_status_page_and_links_every_page():
    readme = PAGES[0].read_text()
    wanted = ["status-page.png", *(page.name for page in PAGES[1:])]
    assert [name for name in wanted if f"(docs/{name}" not in readme] == []


def test_every_configuration_key_is_documented_and_no_other():
    keys = set()
    for name, field in SETTINGS.items():
        kinds = (field.annotation, *get_args(field.annotation))
        section = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Model)), None)
        keys.update(section.model_fields if section else [name])
    first_cells = re.findall(r"^\| (`.*?) \|", prose(REPOSITORY / "docs/configuration.md"), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(first_cells))) == keys


def test_every_command_and_option_is_documented():
    def words(command):
        yield from (max(each.opts, key=len) for each in command.params if isinstance(each, click.Option))
        for name, subcommand in getattr(command, "commands", {}).items():
            yield from (name, *words(subcommand))

    manual = (REPOSITORY / "docs/commands.md").read_text()
    assert [word for word in words(cdc) if word not in manual] == []
