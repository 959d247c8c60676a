"""Opening a user's file, gzipped or not, within the limits."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from iwae.base import limits
from iwae.base.errors import IwaeError

WORKBOOKS, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
TABLES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".amat", *WORKBOOKS, *PARQUET)


def suffix(path: Path) -> str:
    """The lower-case extension, under any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem(path: Path) -> str:
    name = path.name.lower()
    return name if path.is_dir() else Path(name.removesuffix(".gz")).stem


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    return gzip.GzipFile(path) if is_gzip(path) else path.open("rb")


def check_file(path: Path) -> None:
    """Unpacks a gzip file once without keeping it: its trailer need not tell the truth about its size."""
    if not path.is_file():
        raise IwaeError(f"{path} is not a regular file. Save the data to one.")
    if path.stat().st_size == 0:
        raise IwaeError(f"{path} is empty. Export or fetch it again.")
    limits.check_bytes(path.stat().st_size, str(path))
    with path.open("rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise IwaeError(f"{path} is a Git LFS pointer, not the data. Fetch them with: git lfs pull")
    if is_gzip(path):
        with path.open("rb") as packed, gzip.GzipFile(fileobj=packed) as file:
            try:
                while file.read(2**20):
                    limits.check_expansion(packed.tell(), file.tell(), str(path))
            except (gzip.BadGzipFile, EOFError, zlib.error):
                raise IwaeError(f"{path} is a truncated or corrupt gzip file. Pack or fetch it again.") from None


@contextmanager
def reading(origin: str, form: str) -> Iterator[None]:
    """Wraps another library's reader, which may raise nearly anything on a damaged file."""
    try:
        yield
    except (IwaeError, MemoryError):
        raise
    except Exception as error:
        raise IwaeError(f"Cannot read {origin} as {form}: {error}. Check its format, or save it again.") from error
