"""Writing examples as pictures or numbers, and reading the codes that they are decoded from."""

import math
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from torch import Tensor

from iwae.base.csv_files import as_text, write_table
from iwae.base.errors import IwaeError
from iwae.base.files import replacing
from iwae.base.progress import silenced
from iwae.cli.outputs import GRIDS
from iwae.data.readers.examples import Request
from iwae.data.readers.matching import read_like
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import open_table
from iwae.data.schema import Schema
from iwae.extras.writers import ImageWriter, save_picture
from iwae.models.model import Model
from iwae.report.exports import code_names, number_rows
from iwae.report.pictures import data_grid, intensities


def write_examples(path: Path, model: Model, x: Tensor, ids: np.ndarray | None = None) -> None:
    """Writes a grid, a file of numbers or, for a path without an extension, a folder with a PNG file for each image."""
    kind, x = path.suffix.lower(), x.cpu()
    if kind in GRIDS:
        save_picture(path, data_grid(model, x, math.ceil(math.sqrt(len(x)))))
    elif kind == ".csv":
        names = model.schema.columns or [f"x{column + 1}" for column in range(x.shape[1])]
        write_table(path, names, number_rows(x.numpy()))
    elif kind == ".npy":
        with replacing(path) as file:
            np.save(file, x.numpy())
    else:
        with ImageWriter() as writer:
            for name, image in zip(_file_names(ids, len(x)), intensities(model, x), strict=True):
                writer.write(path / name, image)


def read_codes(path: Path, model: Model) -> tuple[list[Tensor], int, Any]:
    """Returns the codes of the layers that a table has, the lowest one's number from 1, and the labels if needed."""
    found = {name.strip().lower() for name in open_table(path, Request(DataOptions())).names or ()}
    names = [code_names(model, layer, shape) for layer, shape in enumerate(model.shapes)]
    layers = [layer for layer, own in enumerate(names) if found.intersection(own)] or [0]
    columns = [name for own in names[layers[0] : layers[-1] + 1] for name in own]
    if missing := [name for name in columns if name not in found]:
        raise IwaeError(f"{path} has no column {missing[0]}. Write it with iwae encode, and without --active-only.")
    layout = Schema(
        "codes", "gaussian", features=len(columns), columns=tuple(columns), reading='{"label_column": "label"}'
    )
    with silenced():  # its other columns are no mistake
        table = read_like(path, layout)
    if table.values.isnan().any():
        raise IwaeError(f"{path} has empty cells among its codes. Give each a number, such as 0.")
    shapes = model.shapes[layers[0] : layers[-1] + 1]
    parts = table.values.split([math.prod(shape) for shape in shapes], 1)
    codes = [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]
    if not model.schema.classes or table.labels is None:
        return codes, layers[0] + 1, None
    as_written = {as_text(name): name for name in model.schema.classes}  # a class such as + has an apostrophe
    return codes, layers[0] + 1, [as_written.get(label, label) for label in table.labels.tolist()]


def _file_names(ids: np.ndarray | None, count: int) -> list[str]:
    """The names that the images had, if those stay inside the folder and apart from one another. Otherwise numbers."""
    paths = [PurePosixPath(name) for name in (() if ids is None else ids.tolist())]
    names = [
        str(path.with_suffix(".png")) for path in paths if path.suffix and not path.root and ".." not in path.parts
    ]
    is_usable = len({name.casefold() for name in names}) == count
    return names if is_usable else [f"{number:0{len(str(count))}}.png" for number in range(1, count + 1)]
