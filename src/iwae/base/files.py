"""Reading, hashing and writing files. A crash or a full disk leaves a file's previous version whole."""

import errno
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from iwae.base.errors import IwaeError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once it is whole and on the disk."""
    path = Path(path)
    # A name of its own for each writer: two processes may save to one path.
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("w+b") as file:
            yield file
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise write_error(path, error) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("IWAE_CACHE_DIR") or platformdirs.user_cache_dir("iwae"))


def check_writable(path: PathLike) -> None:
    """Refuses a path that cannot be written, before long work whose result would be lost."""
    path = Path(path)
    if path.is_dir():
        raise IwaeError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    try:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        with tempfile.NamedTemporaryFile(dir=folder, prefix=f".{path.name}.", suffix=".tmp"):
            pass
    except OSError as error:
        raise write_error(path, error) from None


def same_file(first: PathLike, second: PathLike) -> bool:
    """Whether two paths lead to one file, also through links or where names ignore letter case."""
    try:
        return Path(first).samefile(second)
    except OSError:
        return False


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: PathLike, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise IwaeError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise IwaeError(f"{path} is not valid JSON ({error}). Delete it and make it again.") from None


def read_yaml(path: Path) -> Any:
    """Reads YAML 1.2, which DVC writes: `1e-05` is a number and `no` is text."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(path)
    except (YAMLError, OSError) as error:
        raise IwaeError(f"Cannot read {path}: {error}") from None


def files_in(path: Path) -> list[Path]:
    """Returns the file itself, or all those in a folder."""
    files = path.rglob("*") if path.is_dir() else [path]
    return sorted(file for file in files if file.is_file() and "__pycache__" not in file.parts)


def content_hash(path: Path) -> str:
    """Returns a hash of a file, or of a folder's files and their names."""
    digest = hashlib.sha256()
    for file in files_in(path):
        with file.open("rb") as content:
            digest.update(f"{file.relative_to(path)}\0".encode() + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def write_error(path: PathLike, error: OSError) -> IwaeError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return IwaeError(f"Cannot write {path}: the disk is full. Free some space and run again; saved work is kept.")
    return IwaeError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.")
