"""Files of arrays: .npy, IDX, .npz, .mat and HDF5. Shapes are listed before any array is loaded, and nothing is
ever unpickled."""

import math
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from iwae.base import large_arrays, limits
from iwae.base.errors import IwaeError, import_extra
from iwae.base.opening import check_file, is_gzip, open_bytes, reading, suffix
from iwae.data.readers.idx import parse_idx

MATLAB_OTHERS = ("char", "cell", "struct", "object", "function", "opaque", "unknown")


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]
    numeric: bool
    load: Callable[[], np.ndarray]
    takes_memory: bool = True  # when it is loaded


Archive = dict[str, Entry]


def load_single(path: Path) -> np.ndarray:
    """A .npy or IDX file."""
    origin = str(path)
    if suffix(path) == ".npy" and large_arrays.is_large(path.stat().st_size) and not is_gzip(path):
        with reading(origin, "a NumPy array"):
            return np.asarray(np.lib.format.open_memmap(path, "r"))  # which refuses pickled objects
    check_file(path)
    with open_bytes(path) as file:
        if suffix(path) != ".npy":
            start = file.read(4)
            sizes = file.read(4 * start[3]) if len(start) == 4 and start[:2] == b"\0\0" else b""
            shape = np.frombuffer(sizes[: len(sizes) // 4 * 4], ">u4").tolist()
            limits.check_values(shape, origin)
            # One byte beyond the widest type shows that a file is too long, without reading all of it.
            return parse_idx(start + sizes + file.read(min(8 * math.prod(shape) + 1, _most_bytes(path))), origin)
    return _load_npy(partial(open_bytes, path), origin)


@contextmanager
def open_npz(path: Path) -> Iterator[Archive]:
    with open_bytes(path) as file:
        with reading(str(path), "a .npz file"):
            packed = zipfile.ZipFile(file)
            archive = {
                member.filename.removesuffix(".npy"): _npz_entry(packed, member, path)
                for member in packed.infolist()
                if member.filename.endswith(".npy")
            }
        yield archive


@contextmanager
def open_mat(path: Path) -> Iterator[Archive]:
    from scipy.io import loadmat, whosmat

    def load(name: str) -> np.ndarray:
        with reading(str(path), "a MATLAB file"), open_bytes(path) as file, warnings.catch_warnings():
            warnings.simplefilter("error", np.exceptions.ComplexWarning)  # SciPy would drop the imaginary part
            # MATLAB stores whole doubles as bytes, which would pass for pixels.
            array = loadmat(file, variable_names=[name], mat_dtype=True)[name]
            if array.dtype == object:
                return np.array(["".join(map(str, cell.ravel())) for cell in array.ravel()])
            return array.toarray() if hasattr(array, "toarray") else array

    with open_bytes(path) as file:
        is_hdf5 = file.read(10) == b"MATLAB 7.3"
    if is_hdf5:
        with open_hdf5(path, matlab=True) as archive:
            yield archive
        return
    with reading(str(path), "a MATLAB file"), open_bytes(path) as file:
        listed = whosmat(file)
    yield {
        name: Entry(tuple(map(int, shape)), kind not in MATLAB_OTHERS, partial(load, name))
        for name, shape, kind in listed
    }


@contextmanager
def open_hdf5(path: Path, matlab: bool = False) -> Iterator[Archive]:
    h5py = import_extra("h5py", "hdf5", f"Reading {path.name}")
    archive: Archive = {}

    def load(dataset: Any) -> np.ndarray:
        if dataset.external or dataset.is_virtual:
            raise IwaeError(f"{path} keeps {dataset.name} in other files. Copy the values into it.")
        limits.check_expansion(dataset.id.get_storage_size(), dataset.nbytes, f"{path}, {dataset.name},")
        with reading(str(path), "HDF5"):
            return _matlab_array(dataset) if matlab else dataset[()]

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and not name.startswith("#"):
            if matlab and _is_matlab_text(item):
                archive[name] = Entry(item.shape[-1:], False, partial(load, item))
            else:
                archive[name] = Entry(item.shape[:: -1 if matlab else 1], _numeric(item.dtype), partial(load, item))

    with open_bytes(path) as file:
        with reading(str(path), "HDF5"):
            root = h5py.File(file, "r")
        with root:
            if "pandas_type" in root.attrs or any(
                "pandas_type" in getattr(root.get(name), "attrs", ()) for name in root
            ):
                raise IwaeError(f"{path} is a pandas store. Load it with pandas.read_hdf, and pass the data frame.")
            with reading(str(path), "HDF5"):
                root.visititems(add)
            yield archive


def _matlab_array(dataset: Any) -> np.ndarray:
    """MATLAB 7.3 stores text as UTF-16 code units, a row for each string, and a cell array as references."""
    values = dataset[()].T
    if _is_matlab_text(dataset):
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in np.atleast_2d(values)])
    if values.dtype != object:
        return values
    cells = (dataset.file[reference] for reference in values.ravel())
    return np.array(["" if "MATLAB_empty" in c.attrs else "".join(map(str, _matlab_array(c).ravel())) for c in cells])


def _is_matlab_text(dataset: Any) -> bool:
    return dataset.attrs.get("MATLAB_class") in (b"char", "char")


def _most_bytes(path: Path) -> int:
    """Bounds a read, which takes its memory at once, by what the file could unpack to."""
    return max(limits.EXPANSION_FROM_BYTES, min(limits.FILE_BYTES, limits.EXPANSION * path.stat().st_size))


def _numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or bool(dtype.names)


def _npz_entry(packed: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Entry:
    origin = f"{path}, array {member.filename.removesuffix('.npy')!r},"
    with packed.open(member) as file:
        shape, dtype = _npy_header(file)

    def load() -> np.ndarray:
        limits.check_expansion(member.compress_size, member.file_size, origin)
        return _load_npy(partial(packed.open, member), origin)

    return Entry(shape, _numeric(dtype), load)


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
    return shape, dtype


def _load_npy(opened: Callable[[], Any], origin: str) -> np.ndarray:
    with reading(origin, "a NumPy array"):
        with opened() as file:
            shape, dtype = _npy_header(file)
        if dtype.hasobject:
            raise IwaeError(f"{origin} holds pickled objects, which could run code. Save it as numbers or as text.")
        limits.check_values(shape, origin)
        limits.check_bytes(math.prod(shape) * dtype.itemsize, origin)
        with opened() as file:
            return np.lib.format.read_array(file, allow_pickle=False)
