"""From a source to its examples: picks the reader, and finds the splits in a folder."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from iwae.base import limits
from iwae.base.errors import IwaeError
from iwae.base.listing import first_few
from iwae.base.opening import PARQUET, TABLES, WORKBOOKS, check_file, open_bytes, stem, suffix
from iwae.base.progress import log
from iwae.data.readers.archives import Entry, load_single, open_hdf5, open_mat, open_npz
from iwae.data.readers.arrays import full_shape, read_array
from iwae.data.readers.column_roles import ROLES, as_text, attach
from iwae.data.readers.examples import Examples, Request
from iwae.data.readers.images import SUFFIXES as IMAGES
from iwae.data.readers.images import is_visible, list_images, read_images
from iwae.data.readers.named_arrays import read_archive
from iwae.data.readers.options import DataOptions
from iwae.data.readers.split_names import parse_name
from iwae.data.splits import SPLITS

if TYPE_CHECKING:
    from iwae.sheets.sheet import Sheet

ARCHIVES: dict[str, Callable[[Path], Any]] = {
    ".npz": open_npz,
    ".mat": open_mat,
    ".h5": open_hdf5,
    ".hdf5": open_hdf5,
    ".hdf": open_hdf5,
}
IDX_ENDING = re.compile(r"([-.]idx\d?(-\w+)?|-ubyte)(\.gz)?$", re.IGNORECASE)
COLUMN_OPTIONS = {*ROLES, "ignore_columns", "types"}
SHEETS = ("a text table", "a workbook", "a data frame")
OPTIONS_OF = {
    "a text table": {*COLUMN_OPTIONS, "header", "decimal", "na_values", "encoding"},
    "a workbook": {*COLUMN_OPTIONS, "header", "decimal", "na_values", "key"},
    "a data frame": {*COLUMN_OPTIONS, "decimal", "na_values"},
    "an array": {*COLUMN_OPTIONS, "transpose"},
    "a file of named arrays": {*COLUMN_OPTIONS, "transpose", "key"},
    "a folder of images": set(),
}


def read_sources(sources: Sequence[tuple[str | None, Any]], request: Request) -> list[Examples]:
    """Reads (split, source) pairs. Later tables are matched to the columns of the first."""
    parts: list[Examples] = []
    try:
        pieces = [piece for split, source in sources for piece in _pieces(split, source)]
        _check_options_apply([_kind(source) for _, source in pieces], request.options)
        for split, source in pieces:
            found = _read(source, request, split)
            if split is not None and len(found) > 1:
                raise IwaeError(f"{source} is the {split} split, but holds several splits. Set key, or give it alone.")
            for part in found:
                part.split = split or part.split
                _apply_image_shape(part, request.options.image_shape, request.model is not None)
            parts += found
            request = replace(request, columns=request.columns or parts[0].columns, table=parts[0].table)
    except OSError as error:
        raise IwaeError(f"Cannot read {error.filename or 'the data'}: {error.strerror or error}.") from None
    return parts


def source_name(source: Any) -> str:
    """Returns the name of a source for its checkpoints, which hold no directory."""
    if not isinstance(source, str | os.PathLike):
        return "own data"
    return stem(Path(os.path.normpath(Path(source).expanduser().absolute()))) or "own data"


def source_suffix(source: Any) -> str | None:
    if not isinstance(source, str | os.PathLike):
        return None
    return "" if Path(source).expanduser().is_dir() else suffix(Path(source))


def source_files(source: Path) -> list[Path]:
    """Every file that reading this source opens."""
    files: list[Path] = []
    for _, path in _pieces(None, source, quiet=True):
        if path.is_dir():
            files += _array_files(path).values() or [path / name for name in list_images(path)[0]]
        else:
            files.append(path)
    return files


def image_folders(source: Path) -> list[Path]:
    """The folders of a source in which every image is read."""
    return [path for _, path in _pieces(None, source, quiet=True) if path.is_dir() and not _array_files(path)]


def _pieces(split: str | None, source: Any, quiet: bool = False) -> list[tuple[str | None, Any]]:
    """The source itself, or the files or sub-folders that hold its splits."""
    if not isinstance(source, str | os.PathLike):
        return [(split, source)]
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise IwaeError(f"There is no file or folder {str(source)!r}. Relative paths start from {Path.cwd()}.")
    if not path.is_dir() or split is not None or _array_files(path):
        return [(split, path)]
    children = sorted(child for child in path.iterdir() if is_visible(child.name))
    folders = [child for child in children if child.is_dir()]
    files = [child for child in children if suffix(child) in (*TABLES, *ARCHIVES)]
    for candidates in (folders, files):
        named = {name: [child for child in candidates if parse_name(stem(child))[0] == name] for name in SPLITS}
        if not named["train"] or (
            candidates is folders and len(folders) > 1 and not named["test"] + named["validation"]
        ):
            continue  # among other folders, a lone `train` is a class of vehicles
        for name, found in named.items():
            if len(found) > 1:
                raise IwaeError(f"{path} has both {found[0].name} and {found[1].name} as its {name} split. Keep one.")
        pieces = [(name, found[0]) for name, found in named.items() if found]
        if not quiet and (unused := [child.name for child in candidates if parse_name(stem(child))[0] is None]):
            log.warning(f"{path}: left out {', '.join(first_few(unused, 5))}, beside the splits.")
        return list(pieces)
    return [(None, path)]


def _array_files(folder: Path) -> dict[str, Path]:
    """Files such as x_train.npy or train-images-idx3-ubyte, which are read like the arrays of one file."""
    files = [child for child in sorted(folder.iterdir()) if is_visible(child.name) and child.is_file()]
    named = {stem(file): file for file in files if suffix(file) == ".npy"}
    named |= {IDX_ENDING.sub("", file.name): file for file in files if IDX_ENDING.search(file.name)}
    return named if any(parse_name(name)[0] == "train" for name in named) else {}


def _kind(source: Any) -> str:
    if not isinstance(source, Path):
        return "a data frame" if hasattr(source, "columns") else "an array"
    if source.is_dir():
        return "a file of named arrays" if _array_files(source) else "a folder of images"
    if suffix(source) in IMAGES:
        return "a folder of images"
    if suffix(source) in ARCHIVES:
        return "a file of named arrays"
    if suffix(source) in TABLES:
        return (
            "a workbook"
            if suffix(source) in WORKBOOKS
            else "a data frame"
            if suffix(source) in PARQUET
            else "a text table"
        )
    if suffix(source) == ".npy" or IDX_ENDING.search(source.name):
        return "an array"
    if not suffix(source):
        check_file(source)
        with open_bytes(source) as file:
            return "an array" if file.read(2) == b"\0\0" else "a text table"
    raise IwaeError(
        f"Cannot read {source}: the formats are {', '.join((*TABLES, '.npy', *ARCHIVES))}, IDX and folders of images. "
        "Save it as one of these, or load it yourself and pass the array or data frame."
    )


def _check_options_apply(kinds: list[str], options: DataOptions) -> None:
    applicable = set().union(*(OPTIONS_OF[kind] for kind in kinds))
    for option in options.changed():
        if option not in applicable and any(option in names for names in OPTIONS_OF.values()):
            raise IwaeError(f"{option} does not apply to {kinds[0]}. Leave it out.")


def is_one_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and suffix(Path(source)) in TABLES


def open_table(source: Any, request: Request, keep_totals: bool = False) -> "Sheet":
    """Reads one table, a file or a data frame, for work that needs its cells."""
    from iwae.data.readers.tabular import open_sheet

    if isinstance(source, str | os.PathLike):
        ((_, source), *others) = _pieces(None, source)
        if others or _kind(source) not in SHEETS:
            raise IwaeError(f"{source} is not one table. Give a file that ends in {', '.join(TABLES)}.")
        _check_options_apply([_kind(source)], request.options)
    return open_sheet(source, request, keep_totals=keep_totals)


def _read(source: Any, request: Request, split: str | None) -> list[Examples]:
    kind = _kind(source)
    origin = " ".join(filter(None, ["The", split, kind.partition(" ")[2]]))
    if kind in SHEETS:
        from iwae.data.readers.tabular import open_sheet, read_table  # pandas is slow to import

        each_row = request.model is not None and not isinstance(source, Path)  # the caller expects a result for each
        return [read_table(request.sheet or open_sheet(source, request, origin, keep_totals=each_row), request)]
    if not isinstance(source, Path):
        if isinstance(source, Dataset):
            return [_read_dataset(source, request, origin)]
        return [read_array(_as_array(source), request, origin)]
    if kind == "a folder of images":
        return [read_images(source, request)]
    if source.is_dir():
        return read_archive({name: _entry(file) for name, file in _array_files(source).items()}, request, str(source))
    if kind == "an array":
        return [read_array(load_single(source), request, str(source))]
    check_file(source)
    with ARCHIVES[suffix(source)](source) as archive:
        return read_archive(archive, request, str(source), matlab=suffix(source) == ".mat")


def _entry(path: Path) -> Entry:
    array = load_single(path)
    return Entry(array.shape, array.dtype.kind in "biuf", partial(np.asarray, array), takes_memory=False)


def _read_dataset(dataset: Dataset, request: Request, origin: str) -> Examples:
    """Items are x, or (x, label)."""
    batches, size = [], 0
    try:
        for collated in DataLoader(dataset, 256, generator=torch.Generator()):
            batches.append(collated if isinstance(collated, list) else [collated])
            limits.check_values([size := size + batches[-1][0].numel()], origin)
        x = torch.cat([batch[0] for batch in batches])
    except (TypeError, RuntimeError, AttributeError) as error:
        raise IwaeError(f"The data set's items should be tensors of one shape, or (tensor, label): {error}") from None
    examples = read_array(_as_array(x), request, origin, transposed=False)
    labels = [label for batch in batches for labels in batch[1:2] for label in np.ravel(labels).tolist()]
    if len(labels) == len(x):
        attach(examples, "label_column", as_text(labels, "label_column", origin))
    return examples


def _as_array(source: Any) -> np.ndarray:
    if isinstance(source, torch.Tensor):
        tensor = source.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if hasattr(source, "toarray"):
        limits.check_values(source.shape, "The sparse matrix")
        return source.toarray()
    if not (hasattr(source, "__array__") or isinstance(source, list | tuple)):
        raise IwaeError(
            f"Cannot load a {type(source).__name__}. Pass a name, path, array, tensor or data frame. "
            "A PyTorch DataLoader goes into iwae.Data."
        )
    try:
        return np.asanyarray(source)
    except ValueError:
        raise IwaeError("The examples differ in length. Pass an array of shape [examples, features].") from None


def _apply_image_shape(part: Examples, given: Sequence[int] | None, for_model: bool) -> None:
    if given and part.image_shape is None:
        if math.prod(given) != part.values.shape[1]:
            if for_model:  # which reports the size as unlike its own
                return
            raise IwaeError(
                f"Images of shape {list(given)} have {math.prod(given):,} values, but the examples of {part.origin} "
                f"have {part.values.shape[1]:,}. Correct image_shape, or name the columns that are not pixels."
            )
        part.image_shape = full_shape(given)
