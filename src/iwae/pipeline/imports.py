"""Which files a piece of code depends on, found from its source without running it, and a digest of each.

A digest leaves out comments, docstrings and layout, so only an edit that can change a result changes it.
"""

import ast
import functools
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from iwae.base.errors import IwaeError
from iwae.base.files import read_json, write_json
from iwae.pipeline.paths import PACKAGE, TEMPLATE

LIBRARY = {"iwae": PACKAGE, "stages": TEMPLATE / "stages"}
ANY_MODULE = "*"  # stands for an import whose name is only known when the code runs
CPP_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|\w+|\+\+|--|[^\s\\])', re.DOTALL)


class Sources:
    """Parses each file once. What it finds is kept in `cache` by the file's content, since every stage asks again."""

    def __init__(self, cache: Path | None = None) -> None:
        self.cache, self.used = cache, dict[Path, str]()
        self.library_imports: dict[Path, set[Path]] = {}
        self.known: dict[str, tuple[str, list[str]]] = {}
        with suppress(IwaeError):
            self.known = read_json(cache) if cache else {}

    def digest(self, file: Path) -> str:
        return self._parsed(file)[0]

    def imports(self, file: Path) -> list[str]:
        """Returns the dotted names that a file imports, also inside functions."""
        return self._parsed(file)[1]

    def imported_files(self, file: Path, installed: Iterable[str] = ()) -> set[Path]:
        """Returns the library's and the user's files among them, and those of the `installed` packages."""
        if file not in self.library_imports:
            is_ours = any(map(file.is_relative_to, LIBRARY.values()))
            names = [name for name in self.imports(file) if not is_ours or name.partition(".")[0] in LIBRARY]
            found = {own for name in names for own in files_of(name, file, installed)} - {file}
            if not is_ours:
                return found
            self.library_imports[file] = found
        return self.library_imports[file]

    def save(self) -> None:
        if self.cache is not None:
            write_json(self.cache, {key: self.known[key] for key in self.used.values()})

    def _parsed(self, file: Path) -> tuple[str, list[str]]:
        if file not in self.used:
            content = file.read_bytes()
            self.used[file] = key = hashlib.sha256(content).hexdigest() + file.suffix
            if key not in self.known:
                essence, names = _essence(content, file)
                self.known[key] = hashlib.sha256(essence).hexdigest()[:32], names
        return self.known[self.used[file]]


def files_of(name: str, importer: Path | None = None, installed: Iterable[str] = ()) -> list[Path]:
    """Returns the files that importing this dotted name runs. None for Python's own or another installed package."""
    level = len(name) - len(name.lstrip("."))
    top, *parts = name.lstrip(".").split(".")
    if level and importer is not None:
        places, parts = [importer.parents[level - 1]], [top, *parts]
    elif top in LIBRARY:
        places, parts = [LIBRARY[top]], (_public_names().get(name, name) if top == "iwae" else name).split(".")[1:]
    else:
        places = _places_of(top, is_wanted=top in installed)
    return [file for place in places for file in _files_along(place, parts)]


def _files_along(place: Path, parts: list[str]) -> Iterator[Path]:
    """The file of a package or module, and those of the submodules that the rest of a dotted name leads to."""
    if place.is_dir():
        yield from filter(Path.is_file, [place / "__init__.py"])
        if parts and parts[0]:
            module = place / f"{parts[0]}.py"
            yield from _files_along(module if module.is_file() else place / parts[0], parts[1:])
    elif place.is_file():
        yield place


def _places_of(top: str, is_wanted: bool) -> list[Path]:
    if top in sys.stdlib_module_names or not top.isidentifier() or (spec := importlib.util.find_spec(top)) is None:
        return []
    places = [Path(place).resolve() for place in spec.submodule_search_locations or [spec.origin or ""]]
    return [place for place in places if is_wanted or {"site-packages", "dist-packages"}.isdisjoint(place.parts)]


@functools.cache
def _public_names() -> dict[str, str]:
    """From a name such as iwae.Model to the module that `iwae/__init__.py` loads for it."""
    pairs = re.findall(r"from (\S+) import (\w+)", (PACKAGE / "__init__.pyi").read_text())
    return {f"iwae.{name}": f"iwae{module}" for module, name in pairs}


def _essence(content: bytes, file: Path) -> tuple[bytes, list[str]]:
    if file.suffix in (".h", ".cpp"):
        return " ".join(filter(None, CPP_TOKEN.findall(content.decode(errors="replace")))).encode(), []
    if file.suffix != ".py":
        return content, []
    try:
        tree = ast.parse(content, file)
    except (SyntaxError, ValueError) as error:
        raise IwaeError(f"{file} is not valid Python: {error}. Correct it.") from None
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _does_nothing(line)]
    return ast.unparse(tree).encode(), sorted(set(_imported_names(tree)))


def _does_nothing(line: ast.AST) -> bool:
    return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))


def _imported_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ("." * node.level + ".".join(filter(None, [node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "iwae":
            yield f"iwae.{node.attr}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            first = node.args[0] if node.args else None
            yield first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else ANY_MODULE
