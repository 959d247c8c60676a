"""Code that the user names by import path, in params.yaml or on the command line. Never from a checkpoint."""

import importlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from iwae.base.errors import IwaeError


def split_import_path(path: str) -> tuple[str, str]:
    module, _, name = path.rpartition(":" if ":" in path else ".")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise IwaeError(f"{path!r} is not an import path. Write it as module:Class, such as example:Encoder.")
    return module, name


def is_import_path(value: Any) -> bool:
    """Whether a value names the user's code, as module:Class does, and no built-in choice."""
    return isinstance(value, str) and (":" in value or "." in value)


def import_by_path(path: str) -> Any:
    module, name = split_import_path(path)
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise IwaeError(f"Cannot import {path}: {error}. Check the module's and the class's names.") from None


def build_by_path(path: str, available: dict[str, Any]) -> Any:
    """Calls the class or function with those of the `available` arguments that it names."""
    factory = import_by_path(path)
    parameters = inspect.signature(factory).parameters
    named = [key for key, item in parameters.items() if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    if unknown := [key for key in named if key not in available and parameters[key].default is inspect.Parameter.empty]:
        raise IwaeError(
            f"{path} needs the argument {unknown[0]}. Give it a default, or set own.{unknown[0]} in params.yaml. "
            f"iwae passes {', '.join(available)}."
        )
    return factory(**{key: available[key] for key in named if key in available})


def own_values_for(code: Any, own: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the user's own hyperparameters that this class or function names in its signature."""
    parameters = inspect.signature(code).parameters if own else {}
    return {name: value for name, value in own.items() if name in parameters}


def with_own_values(code: Any, own: Mapping[str, Any]) -> Any:
    return partial(code, **values) if (values := own_values_for(code, own)) else code


def name_of(part: Any) -> str:
    """Returns the name of a user's function, class or object, for records. Nothing is imported from it."""
    part = getattr(part, "func", part)
    return getattr(part, "__name__", type(part).__name__)


def label(stored: Any) -> str:
    """Returns a stored setting as text. A user's code is stored as {"own": NAME}."""
    return stored["own"] if isinstance(stored, dict) else str(stored)
