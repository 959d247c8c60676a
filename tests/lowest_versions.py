"""Installs the lowest version of each declared dependency, and runs the smoke pipeline and a table's jobs with them.

`make test-lowest` runs it. It downloads several gigabytes, so CI does not. Arguments replace pins: torch==2.13.0.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def lowest_pins(replacements):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [own for name, group in project["optional-dependencies"].items() if name != "dev" for own in group]
    pins = (re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in (*project["dependencies"], *extras))
    return list({pin.partition("==")[0]: pin for pin in (*pins, *replacements)}.values())


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = os.environ | {"PATH": f"{folder / 'venv/bin'}:{os.environ['PATH']}", "DVC_NO_ANALYTICS": "1"}

        def run(*command, where=folder):
            subprocess.run(command, cwd=where, env=environment, check=True)

        run(sys.executable, "-m", "venv", "venv")
        run("pip", "install", "--quiet", "--no-compile", *lowest_pins(sys.argv[1:]), ROOT)
        run("iwae", "init", "study")
        run("dvc", "exp", "run", "-S", "preset=smoke", where=folder / "study")
        run("iwae", "train", "--preset", "smoke", "--recipe", "best", "--tensorboard")
        for table in ("sheets-formulas-formats.xlsx", "decimal-column.parquet", "prices-in-pounds-cp1252.csv"):
            run("iwae", "impute", ROOT / "tests/fixtures/tables" / table, "--out", table)
    print("The lowest declared versions work.")


if __name__ == "__main__":
    main()
