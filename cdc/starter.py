"""The files that a new project starts from: the repository's own cdc.toml, listeners/ and recipes/."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cdc.errors import CdcError, UsageError

_PACKAGE = Path(__file__).parent
# A wheel carries a copy. A checkout has the originals at its top.
ROOT = _PACKAGE / "starter-files" if (_PACKAGE / "starter-files").is_dir() else _PACKAGE.parent


def recipe_names() -> list[str]:
    return sorted(path.stem for path in ROOT.glob("recipes/*.toml"))


def shop_files() -> dict[Path, bytes]:
    """Each file's place in a project, and its content."""
    return {
        path.relative_to(ROOT): path.read_bytes()
        for path in _files_in([ROOT / "cdc.toml", ROOT / "listeners"])
    }


def recipe_files(name: str) -> dict[Path, bytes]:
    if name not in recipe_names():
        raise UsageError(f"There is no recipe {name!r}.", hint=f"Choose from: {', '.join(recipe_names())}.")
    recipes = ROOT / "recipes"
    sources = _files_in([recipes / f"{name}.toml", recipes / name])
    return {"listeners" / path.relative_to(recipes): path.read_bytes() for path in sources}


def write_if_absent(target: Path, content: bytes, *, is_secret: bool) -> bool:
    if target.exists() or target.is_symlink():
        return False
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch(0o600 if is_secret else 0o666, exist_ok=False)
        target.write_bytes(content)
    except OSError as error:
        raise CdcError(
            f"Cannot write {target}: {error.strerror}.", hint="Name a folder that you can write to."
        ) from error
    return True


def _files_in(places: Iterable[Path]) -> Iterator[Path]:
    for place in places:
        for path in [place, *sorted(place.rglob("*"))]:
            if path.is_file() and path.parent.name != "__pycache__":
                yield path
