"""Sub-commands for DVC projects."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder, or one without a project in it.")],
) -> None:
    """Make a git and DVC project that runs the whole pipeline. It never overwrites a file."""
    from iwae.project.create import create_project

    create_project(folder)
    print(f"Made a project in {folder}. Next: cd {folder} && dvc repro")
