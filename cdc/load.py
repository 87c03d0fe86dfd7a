"""Reads cdc.toml into settings, and every listener file into one pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cdc.backends import BACKENDS, model_for
from cdc.config.declarations import ConsumerSpec, Declaration, ListenerSpec, Origin, Pipeline
from cdc.config.model import read_toml, suggestion, validate
from cdc.config.settings import Settings, read_settings, settings_model
from cdc.errors import ConfigError
from cdc.listeners.python.plugins import Declared, forget_files, import_plugin, installed_plugins, run_file
from cdc.transport import choice

_KINDS = ("listener", "view", "consumer", "canal")
SETTINGS_MODEL = settings_model([*choice.SECTIONS, *(each.settings for each in BACKENDS if each.settings)])


class _Problems:
    """Loading goes on past a mistake, so that one pass names them all."""

    def __init__(self) -> None:
        self.found: dict[str, str | None] = {}

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.found[error.message] = error.hint

    def raise_any(self) -> None:
        if len(self.found) == 1:
            raise ConfigError(*self.found.popitem())
        if self.found:
            raise ConfigError("\n".join(f"{text} {hint or ''}".strip() for text, hint in self.found.items()))


def load_settings(file: Path | None = None) -> Settings:
    return read_settings(SETTINGS_MODEL, file)


def load_pipeline(settings: Settings) -> Pipeline:
    """Plugin files are run again on every call."""
    problems = _Problems()
    files = {file.resolve(): file for file in _files(settings, problems)}.values()
    plugins = [file for file in files if file.suffix.lower() == ".py"]
    declarations: list[Declaration] = []
    for file in files:
        if file not in plugins:
            with problems.noting():
                declarations += _read_toml_file(file, settings.name, problems)
    for declared in _run_plugins(plugins, problems):
        with problems.noting():
            declarations.append(declared.checked(settings.name))
    listeners = [each for each in declarations if isinstance(each, ListenerSpec)]
    consumers = [each for each in declarations if isinstance(each, ConsumerSpec)]
    _refuse_repeated_names(listeners, problems)
    _refuse_repeated_names(consumers, problems)
    for consumer in consumers:
        with problems.noting():
            listeners += consumer.own_listeners()
    problems.raise_any()
    return Pipeline(settings, listeners, consumers)


def _files(settings: Settings, problems: _Problems) -> Iterator[Path]:
    for path in settings.listeners:
        with problems.noting():
            if path.is_dir():
                # Editors and archivers leave hidden copies beside the real files.
                visible = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
                yield from (file for file in visible if file.suffix.lower() in (".toml", ".py"))
            elif path.exists():
                yield path
            else:
                raise ConfigError(
                    f"`listeners` names {path}, which does not exist.",
                    "Correct the path in cdc.toml, or run `cdc init` for an example.",
                )


def _read_toml_file(file: Path, pipeline: str, problems: _Problems) -> Iterator[Declaration]:
    for kind, sections in read_toml(file).items():
        if kind not in _KINDS:
            raise ConfigError(f"{file}: `{kind}` is not a kind of declaration. {suggestion(kind, _KINDS)}")
        if not isinstance(sections, dict) or not all(isinstance(keys, dict) for keys in sections.values()):
            raise ConfigError(f"{file}: a {kind} has no name.", f"Start each with a line [{kind}.NAME].")
        for name, keys in sections.items():
            with problems.noting():
                origin = Origin(pipeline, kind, name, file)
                origin.check_name()
                model = ListenerSpec if kind == "listener" else model_for(kind, keys)
                yield validate(model, keys | {"origin": origin}, file, f"{kind}.{name}")


def _run_plugins(files: list[Path], problems: _Problems) -> list[Declared]:
    found: list[Declared] = []
    forget_files()
    for file in files:
        with problems.noting():
            found += run_file(file)
    for entry in installed_plugins():
        with problems.noting():
            found += import_plugin(entry)
    return list({id(declared): declared for declared in found}.values())


def _refuse_repeated_names(
    declarations: list[ListenerSpec] | list[ConsumerSpec], problems: _Problems
) -> None:
    first: dict[str, Declaration] = {}
    for declaration in declarations:
        other = first.setdefault(declaration.name, declaration)
        with problems.noting():
            if other is not declaration:
                raise declaration.error(
                    f"has the same name as one in {other.origin.place}.", "Rename either."
                )
