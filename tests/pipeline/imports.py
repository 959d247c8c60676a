"""Which files a module imports, lazy imports included."""

import ast
import functools

from tests.helpers import ROOT

LIBRARY = ROOT / "src/iwae"
# Reached only with a user's raw input. Stages after `prepare` hold prepared splits.
NEVER_TAKEN = {(LIBRARY / "data" / name, LIBRARY / "data/readers/matching.py") for name in ("inputs.py", "splits.py")}


def files_of(module):
    """The module's file, and those of the packages above it."""
    parts = module.split(".")
    base = ROOT / "src" if parts[0] == "iwae" else ROOT
    stems = (
        [base.joinpath(*parts[: length + 1]) for length in range(len(parts))] if parts[0] in ("iwae", "stages") else []
    )
    return {file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()}


@functools.cache
def imported_by(file):
    modules = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules |= {f"{node.module}.{alias.name}" for alias in node.names}
    found = {path for module in modules for path in files_of(module)}
    return {path for path in found if path.stat().st_size and (file, path) not in NEVER_TAKEN} - {file}


def closure(files):
    more = files.union(*map(imported_by, files))
    return files if more == files else closure(more)
