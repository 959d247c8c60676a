"""One thin script for each stage of dvc.yaml."""

import sys
import time
from pathlib import Path

STARTED = time.time_ns()

# A queued or --temp experiment runs in a copy of the project, and must import that copy's library.
_source = Path(__file__).resolve().parents[1] / "src"
if (_source / "iwae").is_dir():
    sys.path.insert(0, str(_source))
