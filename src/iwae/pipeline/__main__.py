"""Runs a stage of dvc.yaml: `python -m iwae.pipeline NAME [ARGUMENTS]`."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # A queued or --temp experiment runs in a copy of the checkout, and must import that copy's library.
    source = Path("src").resolve()
    if (source / "iwae/pipeline").is_dir() and not Path(__file__).resolve().is_relative_to(source):
        path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONPATH": path})

    from iwae.base.collector import collect_seldom

    collect_seldom()

    from iwae.pipeline.stage import run_stage

    run_stage(*sys.argv[1:])
