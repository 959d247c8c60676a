"""One thin script for each stage of dvc.yaml."""

import gc
import sys
import time
from pathlib import Path

STARTED = time.time_ns()

# Collecting garbage while PyTorch is imported would take a fifth of a short stage's time.
gc.set_threshold(200_000)

# A queued or --temp experiment runs in a copy of the project, and must import that copy's library.
_source = Path(__file__).resolve().parents[1] / "src"
if (_source / "iwae").is_dir():
    sys.path.insert(0, str(_source))
