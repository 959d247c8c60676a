"""A stage's declared inputs, and their fingerprints."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from iwae.base.errors import IwaeError


def read_yaml(path: Path) -> Any:
    """As YAML 1.2, which DVC writes: `1e-05` is a number and `no` is text."""
    try:
        return YAML(typ="safe", pure=True).load(path)
    except (YAMLError, OSError) as error:
        raise IwaeError(f"Cannot read {path}: {error}") from None


def declared_inputs(stage: str, item: str | None) -> list[Path]:
    definition = read_yaml(Path("dvc.yaml"))["stages"][stage]
    loop = definition.get("foreach")
    variables = {"key": item, "item": loop[item] if isinstance(loop, dict) else item}
    definition = definition.get("do", definition)

    def value(name: re.Match[str]) -> str:
        if name[1] in variables:
            return str(variables[name[1]])
        section, key = name[1].split(".")
        return str(read_yaml(Path("params.yaml"))[section][key])

    paths = [re.sub(r"\$\{(.+?)\}", value, path) for path in definition["deps"]]
    return [Path(path) for path in paths + ["params.yaml"] * ("params" in definition)]
