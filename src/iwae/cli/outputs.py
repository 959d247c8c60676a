"""Checks on where a command writes. They come before the work, so that a wrong name costs neither time nor a file."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from iwae.base.errors import IwaeError
from iwae.base.files import check_writable, same_file
from iwae.base.progress import silenced
from iwae.data.readers.images import SUFFIXES as IMAGES
from iwae.data.readers.load import names_builtin, training_data
from iwae.data.readers.read import image_folders, source_files, source_name, source_suffix
from iwae.data.schema import Schema
from iwae.runs.run_folder import RunFolder

GRIDS, NUMBERS = (".png", ".jpg", ".jpeg"), (".csv", ".npy")


def check_output(path: Path | None, suffixes: list[str], *inputs: Path | str | None) -> None:
    """Refuses an output of the wrong kind, one that cannot be written, or one that is also an input.

    `inputs` are checkpoints and run folders as paths, and data as the text that was typed.
    """
    if path is None:
        return
    if path.suffix.lower() not in suffixes and "".join(path.suffixes[-2:]).lower() not in suffixes:
        raise IwaeError(
            f"Cannot write {path} for this model and command. Use a name that ends in {' or '.join(suffixes)}."
        )
    runs = [source for source in inputs if isinstance(source, Path) and source.is_dir()]
    if any(same_file(file, path) for file in files_read(inputs)) or any(RunFolder(run).owns(path) for run in runs):
        raise IwaeError(f"{path} is also an input of this command. Choose another name for the output.")
    check_writable(path)


def examples_output(path: Path | None, stem: str, schema: Schema, *inputs: Path | str | None) -> Path:
    """Returns the checked place for examples. A name without an extension is a folder, with a file for each image."""
    path = path or Path(stem).with_suffix(".png" if schema.image_shape else ".csv")
    if path.suffix or not schema.image_shape:
        check_output(path, [*(GRIDS if schema.image_shape else ()), *NUMBERS], *inputs)
        check_not_training_data(path, schema)
    elif path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise IwaeError(
            f"{path} is not an empty folder, and its content would be mixed with the new images. Name another."
        )
    else:
        check_writable(path / "1.png")
        check_not_training_data(path / "1.png", schema)
    return path


def files_read(inputs: Iterable[Path | str | None]) -> list[Path]:
    files: list[Path] = []
    for source in inputs:
        if isinstance(source, Path):
            files += [source / "best.safetensors", source / "last.safetensors"] if source.is_dir() else [source]
        elif source is not None and not names_builtin(source):
            files += source_files(Path(source))
    return files


def check_not_training_data(path: Path, schema: Schema) -> None:
    """Refuses to overwrite a model's training data, which its checkpoint knows only by name and hash."""
    if schema.builtin or not _is_training_data(path.resolve(), schema):
        return
    raise IwaeError(f"{path} is, or would join, this model's training data. Choose another name for the output.")


def _is_training_data(path: Path, schema: Schema) -> bool:
    def named(source: Path) -> bool:
        return source_name(source) == schema.name and schema.suffix in (None, source_suffix(source))

    for folder in filter(named, filter(Path.is_dir, path.parents[:-1])):
        with suppress(IwaeError):
            files = source_files(folder)
            if any(same_file(file, path) for file in files):
                return True
            if path.suffix.lower() in IMAGES and any(map(path.is_relative_to, image_folders(folder))):
                holds_the_data = any(map(named, folder.iterdir()))  # as does a project that is named like them
                if not holds_the_data or any(file.parent == path.parent for file in files):
                    return True
    if not path.exists():
        return False
    with silenced():
        return named(path) or training_data(path, schema) is not None
