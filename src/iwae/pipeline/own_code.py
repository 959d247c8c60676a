"""The user's code that params.yaml names by import path."""

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.fingerprints import fingerprint
from iwae.base.import_paths import is_import_path, split_import_path


def watch_code(values: Iterable[Any], code: Path) -> dict[str, Any]:
    """For a stage's plan: where to import from, and fingerprints that change it when that code is edited."""
    if not (paths := list(filter(is_import_path, values))):
        return {}
    folder = str(code if code.is_dir() else code.parent)
    sys.path.append(folder)
    return {"folder": folder, "code": [fingerprint(_source_of(path, code, folder)) for path in paths]}


def _source_of(import_path: str, code: Path, folder: str) -> Path:
    """It must be where DVC watches it, unless it is an installed package."""
    module = split_import_path(import_path)[0].partition(".")[0]
    if (spec := importlib.util.find_spec(module)) is None:
        raise IwaeError(f"{import_path} needs a module named {module}. Put {module}.py in {folder}/.")
    source = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).resolve()
    if source.is_relative_to(code.resolve()):
        return code
    if module == "torch":  # whose gigabytes need no reading
        return source / "version.py"
    if module == "iwae" or {"site-packages", "dist-packages"} & set(source.parts):
        return source
    raise IwaeError(
        f"{source} lies outside network.code ({code}), so DVC would not see your edits to it. "
        f"Move it there, or set network.code to its path."
    )
