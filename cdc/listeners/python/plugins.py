"""Users' plugins: loading them, finding their decorated functions, and what may be said when one fails."""

import inspect
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

from cdc.config.declarations import Declaration, Origin
from cdc.config.model import validate
from cdc.errors import ConfigError

F = TypeVar("F", bound=Callable[..., object])

_DECLARED = "__cdc_declared__"
ENTRY_POINT_GROUP = "cdc.plugins"
_PACKAGE_PREFIX = "cdc_listeners_"


class Declared(NamedTuple):
    """A decorator's keys. They are checked when the pipeline is loaded, as a TOML section's are."""

    kind: str
    name: str
    model: type[Declaration]
    keys: dict[str, Any]
    file: Path
    line: int

    def checked(self, pipeline: str) -> Declaration:
        origin = Origin(pipeline, self.kind, self.name, self.file, self.line)
        origin.check_name()
        return validate(
            self.model, self.keys | {"origin": origin}, Path(origin.place), f"{self.kind}.{self.name}"
        )


def declaring(kind: str, model: type[Declaration], keys: dict[str, Any]) -> Callable[[F], F]:
    """A decorator that leaves its function as it is, so that tests and other code can still call it."""

    def declare(function: F) -> F:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"a {kind} cannot be `async`", "Declare it with a plain `def`.")
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise ConfigError(f"a {kind} takes one argument") from None
        given = {key: value for key, value in keys.items() if value is not None}
        name = str(given.pop("name", getattr(function, "__name__", "")))
        caller = sys._getframe(1)
        file = Path(caller.f_code.co_filename)
        declared = Declared(kind, name, model, given | {"function": function}, file, caller.f_lineno)
        # With the module being run, not under the function's name there: a second one may take that name.
        _running_module(caller).setdefault(_DECLARED, []).append(declared)
        vars(function)[_DECLARED] = [declared, *declared_by(function)]
        return function

    return declare


def declared_by(owner: ModuleType | Callable[..., object]) -> list[Declared]:
    found: list[Declared] = getattr(owner, "__dict__", {}).get(_DECLARED, [])
    return found


def _running_module(frame: FrameType) -> dict[str, Any]:
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return frame.f_globals


def failing_line(error: BaseException, file: Path) -> str:
    """The deepest line that the error passed in this file, or in one beside it."""
    steps = traceback.walk_tb(error.__traceback__)
    places = [(Path(frame.f_code.co_filename), line) for frame, line in steps]
    own = [f"{path}:{line}" for path, line in places if path.parent == file.parent]
    return own[-1] if own else str(file)


def without_data(error: BaseException) -> str:
    """The error's type, and its text only if that stands in the source: other text may quote a row."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    text = error.name if isinstance(error, NameError | AttributeError) else next(iter(error.args), None)
    is_literal = isinstance(text, str) and text in (*frame.f_code.co_consts, *frame.f_code.co_names)
    return f"{type(error).__name__}({text!r})" if is_literal else type(error).__name__


class _FromSource(SourceFileLoader):
    """Cached bytecode would hide an edit made within a second that keeps the file's size."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def forget_files() -> None:
    for name in [name for name in list(sys.modules) if name.startswith(_PACKAGE_PREFIX)]:
        del sys.modules[name]


def run_file(file: Path) -> list[Declared]:
    """Its folder is a package, so files can import one another with `from . import`."""
    file = file.absolute()
    name = f"{_package(file.parent)}.{file.stem.replace('.', '_')}"
    if name not in sys.modules:  # as it is if a file before it has imported it
        loader = _FromSource(name, str(file))
        spec = spec_from_file_location(name, file, loader=loader)
        assert spec
        module = sys.modules[name] = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise _broken(error, file) from None
    return _declared_in(sys.modules[name])


def installed_plugins() -> list[EntryPoint]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)


def import_plugin(entry: EntryPoint) -> list[Declared]:
    """Python imports a package once, so a new release of one takes a restart."""
    try:
        import_module(entry.module)
    except (Exception, SystemExit) as error:
        problem = _broken(error, _first_module_in(error) or Path(entry.module))
        raise ConfigError(
            f"The installed plugin `{entry.name}` cannot be loaded. {problem.message}",
            "Install a release of it that works, or uninstall it.",
        ) from None
    modules = [each for name, each in sys.modules.copy().items() if f"{name}.".startswith(f"{entry.module}.")]
    return [declared for module in modules for declared in _declared_in(module)]


def _declared_in(module: ModuleType) -> list[Declared]:
    """With the functions that it imports. One declaration can thus be found several times."""
    functions = [value for value in vars(module).values() if isinstance(value, FunctionType)]
    return [*declared_by(module), *(each for function in functions for each in declared_by(function))]


def _broken(error: BaseException, file: Path) -> ConfigError:
    place, problem = failing_line(error, file), f"{type(error).__name__}: {error}"
    hint = None
    if isinstance(error, SyntaxError):
        place, problem = f"{error.filename or file}:{error.lineno or 1}", f"SyntaxError: {error.msg}"
        if any(sign in error.msg for sign in ("(unicode error)", "Non-UTF-8", "null bytes")):
            hint = "Save it as UTF-8."
    elif isinstance(error, ConfigError):
        problem, hint = error.message, error.hint
    elif isinstance(error, ModuleNotFoundError):
        is_beside = (file.parent / f"{error.name}.py").exists()
        hint = f"Write `from . import {error.name}`." if is_beside else f"Install it for {sys.executable}."
    elif isinstance(error, TypeError) and "takes 0 positional arguments" in problem:
        hint = 'The decorator takes keys, as in @listener(table="shop.tb_ad", queue="ads").'
    return ConfigError(f"{place}: {problem.rstrip('.')}.", hint)


def _first_module_in(error: BaseException) -> Path | None:
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((Path(code.co_filename) for code in codes if code.co_name == "<module>"), None)


def _package(folder: Path) -> str:
    name = f"{_PACKAGE_PREFIX}{crc32(bytes(folder)):08x}"
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.path_importer_cache[str(folder)] = FileFinder(str(folder), (_FromSource, [".py"]))
        sys.modules[name] = module_from_spec(spec)
    return name
