"""The command that a dvc.yaml from release 0.1 or 0.2 runs. It only names the way forward."""

import sys

if __name__ == "__main__":
    sys.exit(
        "Error: This project was made by an earlier release of iwae. Run `iwae upgrade` in it, and then try again."
    )
