"""What every stage does around its work: guard its inputs, read its plan, and turn errors into messages."""

import hashlib
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from iwae.base.errors import DoesNotApply, IwaeError, NotPrunable
from iwae.base.files import content_hash, read_json, read_yaml, write_json
from iwae.base.progress import log
from iwae.pipeline.fingerprints import Fingerprints, own_folder
from iwae.pipeline.imports import LIBRARY

Settings = dict[str, Any]


class Stage:
    """One run of a stage, which notices if its inputs change meanwhile.

    DVC hashes a stage's inputs after it has run, so an edit meanwhile would be recorded against the old result.
    """

    def __init__(self, name: str, *arguments: str) -> None:
        self.name, self.arguments = name, arguments
        self.params = read_yaml(Path("params.yaml"))
        self.inputs = {path: content_hash(path) for path in self._declared_inputs()}
        own_folder(self.params)

    def key(self, *more: str) -> str:
        """Returns a name for this work, made from everything that decides its result."""
        parts = [self.name, *self.arguments, *self.inputs.values(), *more]
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]

    def check_inputs_unchanged(self) -> None:
        _refuse([str(path) for path, before in self.inputs.items() if content_hash(path) != before])
        self.check_code()

    def check_code(self) -> None:
        """Refuses code that differs from its fingerprint, against which DVC would record the result."""
        if (recorded := Path("data/code", self.name)) in self.inputs:
            was, now = (
                set(text.splitlines()) for text in (recorded.read_text(), Fingerprints(self.params).of(self.name))
            )
            _refuse(sorted({line.rpartition(" ")[0] for line in was ^ now}))

    def _declared_inputs(self) -> list[Path]:
        definition = read_yaml(Path("dvc.yaml"))["stages"][self.name]
        loop, key = definition.get("foreach"), next(iter(self.arguments), None)
        variables = {"key": key, "item": loop[key] if isinstance(loop, dict) else key}
        definition = definition.get("do", definition)

        def value(name: re.Match[str]) -> str:
            section, _, inner = name[1].partition(".")
            return str(self.params[section][inner] if inner else variables[section])

        paths = [re.sub(r"\$\{(.+?)\}", value, path) for path in definition.get("deps", ())]
        return [Path(path) for path in paths + ["params.yaml"] * ("params" in definition)]


def run_stage(name: str, *arguments: str) -> None:
    """Calls `main` of the script stages/NAME.py."""
    with errors_as_messages():
        stage = Stage(name, *arguments)
        stage.check_code()
        # By its place, because putting the template's folder on the path would let its `networks` hide the user's.
        spec = importlib.util.spec_from_file_location("stages", LIBRARY["stages"] / "__init__.py")
        assert spec is not None
        sys.modules["stages"] = importlib.util.module_from_spec(spec)
        importlib.import_module(f"stages.{name}").main(stage)
        stage.check_inputs_unchanged()


def plan(name: str) -> Settings:
    """Returns a stage's effective settings, as `plan` wrote them."""
    return read_json(f"data/plan/{name}.json")


def run_if_on(stage: Stage, name: str, analysis: Callable[[Stage, Settings], dict[str, Any]]) -> None:
    """Writes metrics/NAME.json for an analysis that can be off. Its stage always exists, for the report to depend on.

    An analysis imports PyTorch only when it is called, so one that is off returns at once.
    """
    settings = plan(name)
    try:
        metrics = analysis(stage, settings) if settings else {}
    except DoesNotApply as reason:
        log.warning(reason)
        metrics = {"not_pruned" if isinstance(reason, NotPrunable) else "not_run": str(reason)}
    write_json(f"metrics/{name}.json", metrics)


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (IwaeError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        sys.exit(130)  # an exit status of 0 would count as complete


def _refuse(changed: list[str]) -> None:
    if changed:
        raise IwaeError(
            f"{', '.join(changed)} changed while this stage ran, or just before, so its result was not recorded. "
            "Run dvc repro again. If you undo the change first, the stage resumes from its saved work."
        )
