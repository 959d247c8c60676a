"""Finding a built-in data set's files: in IWAE_DATA_DIR, in the download cache, or on the network."""

import gzip
import hashlib
import os
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from iwae.base.errors import IwaeError
from iwae.base.files import cache_folder, write_bytes
from iwae.base.progress import log


@dataclass(frozen=True)
class RemoteFile:
    folder: str
    name: str
    checksum: str  # "sha256:..." or "git:..." (a blob id), of the uncompressed content: gzip headers vary
    urls: tuple[str, ...]


def fetch(file: RemoteFile) -> bytes:
    """The file's uncompressed, verified content."""
    cache = cache_folder() / "data" / file.folder
    given = os.environ.get("IWAE_DATA_DIR")
    folders = [Path(given).expanduser() / file.folder, cache] if given else [cache]
    for folder in folders:
        if (content := find_in(folder, file)) is not None:
            return content
    failures = []
    for url in file.urls:
        log.info(f"Downloading {url}")
        try:
            stored = _download(url)
            content = _verified(stored, file, "the download")
        except IwaeError as error:
            failures.append(f"  {url}: {error}")
            continue
        write_bytes(cache / (file.name + ".gz" * _is_gzip(stored)), stored)
        return content
    raise IwaeError(
        f"Could not download {file.name}:\n" + "\n".join(failures) + f"\nGet the file another way, and put it at "
        f"{folders[0] / file.name}, gzipped (.gz) or not. IWAE_DATA_DIR names the folder that holds {file.folder}/."
    )


def find_in(folder: Path, file: RemoteFile) -> bytes | None:
    for path in (folder / file.name, folder / f"{file.name}.gz"):
        if path.is_file():
            return _verified(path.read_bytes(), file, str(path))
    return None


def _download(url: str) -> bytes:
    import pooch  # slow to import, and MNIST does not need it

    with tempfile.TemporaryFile() as temporary:
        try:
            pooch.HTTPDownloader(timeout=30, chunk_size=2**16)(url, temporary, None)
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            raise IwaeError(f"HTTP status {status}" if status else error.strerror or "no connection") from None
        temporary.seek(0)
        return temporary.read()


def _is_gzip(content: bytes) -> bool:
    return content[:2] == b"\x1f\x8b"


def _verified(stored: bytes, file: RemoteFile, origin: str) -> bytes:
    try:
        content = gzip.decompress(stored) if _is_gzip(stored) else stored
    except (OSError, EOFError, zlib.error):
        raise IwaeError(f"{origin} is a truncated or corrupt gzip file. Replace it with the published one.") from None
    if file.checksum.startswith("git:"):
        found = "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    else:
        found = "sha256:" + hashlib.sha256(content).hexdigest()
    if found != file.checksum:
        raise IwaeError(
            f"{origin} has the wrong checksum ({found}, not {file.checksum}). Replace it with the published file."
        )
    return content
