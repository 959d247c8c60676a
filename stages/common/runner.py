"""What every stage does around its work: guard its inputs, and turn errors into messages."""

import gc
import hashlib
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.files import read_json
from iwae.base.fingerprints import files_in, fingerprint
from stages import STARTED
from stages.common.inputs import declared_inputs


class Stage:
    def __init__(self, name: str, arguments: list[str], since: int = STARTED) -> None:
        self.name, self.arguments = name, arguments
        self.inputs = {path: fingerprint(path) for path in declared_inputs(name, arguments[0] if arguments else None)}
        now = time.time_ns()  # imports ran before the fingerprints were taken
        self._refuse([path for path in self.inputs if any(since < f.stat().st_mtime_ns <= now for f in files_in(path))])

    def key(self, *more: str) -> str:
        """Names this work by everything that decides its result."""
        return hashlib.sha256(
            "\0".join([self.name, *self.arguments, *self.inputs.values(), *more]).encode()
        ).hexdigest()[:24]

    def check_inputs_unchanged(self) -> None:
        """DVC hashes the inputs after the stage, so it would record the new ones against the old result."""
        self._refuse([path for path, before in self.inputs.items() if fingerprint(path) != before])

    def _refuse(self, changed: list[Path]) -> None:
        if changed:
            raise IwaeError(
                f"{', '.join(map(str, changed))} changed while this stage ran, so its result was not recorded. "
                "Run dvc repro again. If you undo the change first, the stage resumes from its saved work."
            )


def plan(name: str) -> dict[str, Any]:
    """A stage's effective settings, as `plan` wrote them."""
    return read_json(f"data/plan/{name}.json")


def run_stage(file: str, work: Callable[[Stage], None]) -> None:
    with errors_as_messages():
        stage = Stage(Path(file).stem, sys.argv[1:])
        work(stage)
        stage.check_inputs_unchanged()
        gc.freeze()  # nothing needs collecting at exit


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (IwaeError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        sys.exit(130)  # an exit status of 0 would count as complete
