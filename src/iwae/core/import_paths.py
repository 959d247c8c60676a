"""Networks that the user names by import path, in params.yaml or on the command line. Never from a checkpoint."""

import importlib
import inspect
from typing import Any

from iwae.core.errors import IwaeError


def split_import_path(path: str) -> tuple[str, str]:
    module, _, name = path.rpartition(":" if ":" in path else ".")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise IwaeError(f"{path!r} is not an import path. Write it as module:Class, such as example:Encoder.")
    return module, name


def build_by_path(path: str, available: dict[str, Any]) -> Any:
    """Calls the class or function with those of the `available` arguments that it names."""
    module, name = split_import_path(path)
    try:
        factory = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise IwaeError(f"Cannot import {path}: {error}. Check the module's and the class's names.") from None
    parameters = inspect.signature(factory).parameters
    named = [key for key, item in parameters.items() if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    if unknown := [key for key in named if key not in available and parameters[key].default is inspect.Parameter.empty]:
        raise IwaeError(
            f"{path} needs the argument {unknown[0]}. Give it a default; iwae passes {', '.join(available)}."
        )
    return factory(**{key: available[key] for key in named if key in available})
