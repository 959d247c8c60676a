"""Importance-weighted autoencoders. The public names are listed in `iwae.exports` and load on first use."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    exports = import_module("iwae.exports").EXPORTS
    if name == "__all__":
        return sorted(exports)
    if name not in exports:
        raise AttributeError(f"module 'iwae' has no attribute {name!r}")
    return getattr(import_module(exports[name]), name)


def __dir__() -> list[str]:
    return __getattr__("__all__")
