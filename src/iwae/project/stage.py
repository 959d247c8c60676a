"""Runs a stage from the installed library: `python -m iwae.project.stage NAME [ARGUMENTS]`.

Projects made by `iwae init` have this command in their dvc.yaml, so it must stay.
"""

import runpy
import sys

from iwae.base.files import write_text
from iwae.base.fingerprints import fingerprint
from iwae.pipeline.template import code_by_stage, register_stages


def fingerprint_library() -> None:
    for stage, paths in code_by_stage().items():
        write_text(f"data/code/{stage}", "".join(f"{fingerprint(path)} {path.name}\n" for path in paths))


if __name__ == "__main__":
    register_stages()
    name = sys.argv.pop(1)
    if name == "library":
        fingerprint_library()
    else:
        runpy.run_module(f"stages.{name}", run_name="__main__")
