"""A fingerprint of the code that each stage imports, the user's own included.

The first stage writes them to data/code/, and each other stage depends on its own file there.
"""

import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.files import files_in
from iwae.base.import_paths import is_import_path, split_import_path
from iwae.pipeline.imports import ANY_MODULE, LIBRARY, Sources, files_of
from iwae.pipeline.paths import PACKAGE

CACHE = Path(".iwae/code.json")
# The keys of params.yaml that may name the user's code, by what the code is for.
OWN_CODE_KEYS = {
    "model": ("network.kind", "network.encoder", "network.decoder", "prior", "data.likelihood"),
    "training": ("objective", "optimizer", "kl_weight"),
    "metrics": ("evaluate.own",),
}
# A stage that imports one of these files runs that kind of the user's code. `plan` looks at all of it.
RUNS_OWN_CODE = {
    "model": PACKAGE / "pipeline/loading.py",
    "training": PACKAGE / "pipeline/training.py",
    "metrics": LIBRARY["stages"] / "evaluate_own.py",
}
DECIDE_NO_RESULT = {PACKAGE / "__init__.py", PACKAGE / "base/progress.py"}
# These import the readers only when they are given a user's raw input. Stages hold prepared data.
READERS_ON_DEMAND = {PACKAGE / "data/inputs.py", PACKAGE / "data/dataset.py"}


def stage_names() -> list[str]:
    return sorted(file.stem for file in LIBRARY["stages"].glob("*.py") if file.stem not in ("__init__", "library"))


def own_code(params: Any, purpose: str) -> dict[str, str]:
    """Returns the import paths in params.yaml that serve this purpose, by their key."""
    return {key: path for key in OWN_CODE_KEYS[purpose] if is_import_path(path := _value_at(params, key))}


def own_folder(params: Any) -> Path:
    """Returns the folder of `network.code`, and lets Python import from it and from the project."""
    code = Path(str(_value_at(params, "network.code") or "networks"))
    folder = code.parent if code.is_file() else code
    sys.path += [place for place in (str(Path.cwd()), str(folder.resolve())) if place not in sys.path]
    return folder


class Fingerprints:
    """The digests of the code that each stage runs.

    For the project in the working directory. `params` is the content of params.yaml.
    """

    def __init__(self, params: Mapping[str, Any], sources: Sources | None = None) -> None:
        self.params, self.sources = params, sources or Sources(CACHE)

    def of(self, stage: str) -> str:
        """Returns a line for each file that the stage depends on, with its digest."""
        files = self.files(stage)
        return "".join(sorted(f"{_label(file)} {self.sources.digest(file)}\n" for file in files))

    def files(self, stage: str) -> set[Path]:
        files = self._closure([LIBRARY["stages"] / f"{stage}.py"])
        purposes = [purpose for purpose, file in RUNS_OWN_CODE.items() if file in files or stage == "plan"]
        files = files.union(*(self.own_files[purpose] for purpose in purposes))
        folders = {file.parent for file in files if file.parent.is_relative_to(PACKAGE)} - {PACKAGE}
        kernels_and_pages = {
            file for own in folders for file in own.iterdir() if file.suffix in (".h", ".cpp", ".html", ".css")
        }
        return (files | kernels_and_pages) - DECIDE_NO_RESULT

    @cached_property
    def own_files(self) -> dict[str, set[Path]]:
        return {purpose: self._own_files(own_code(self.params, purpose).values()) for purpose in OWN_CODE_KEYS}

    def _own_files(self, import_paths: Iterable[str]) -> set[Path]:
        """The modules, all that they import, and the other files in `network.code`, which they may read."""
        folder, modules = own_folder(self.params), {path: split_import_path(path)[0] for path in import_paths}
        installed = {module.partition(".")[0] for module in modules.values()} - {"torch"}
        for path, module in modules.items():
            if (top := module.partition(".")[0]) in installed and not files_of(module, installed=installed):
                raise IwaeError(f"{path} needs a module named {module}. Put {top}.py in {folder}/.")
        files = self._closure(
            [file for module in modules.values() for file in files_of(module, None, installed)], installed
        )
        code = Path(str(_value_at(self.params, "network.code") or folder)).resolve()
        if not any(file.is_relative_to(code) for file in files) or code == Path.cwd().resolve():
            return files
        may_import_any = any(
            ANY_MODULE in self.sources.imports(own) for own in files if not own.is_relative_to(PACKAGE)
        )
        others = [
            file
            for file in files_in(code)
            if not file.name.startswith(".") and (may_import_any or file.suffix != ".py")
        ]
        return files | self._closure(others, installed)

    def _closure(self, start: Iterable[Path], installed: Iterable[str] = ()) -> set[Path]:
        found, waiting = set[Path](), list(start)
        while waiting:
            if (file := waiting.pop()) not in found:
                found.add(file)
                imported = self.sources.imported_files(file, installed)
                waiting += [own for own in imported if file not in READERS_ON_DEMAND or "readers" not in own.parts]
        return found


def _value_at(params: Any, key: str) -> Any:
    for part in key.split("."):
        params = params.get(part) if isinstance(params, Mapping) else None
    return params


def _label(file: Path) -> str:
    """Returns a name for a file that is the same on every machine."""
    for name, folder in (("stages/", LIBRARY["stages"]), ("iwae/", PACKAGE), ("", Path.cwd().resolve())):
        if file.is_relative_to(folder) and (name or "site-packages" not in file.parts):
            return name + file.relative_to(folder).as_posix()
    return file.name
