"""Hashes of files and folders, which see what DVC sees."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

UNSEEN = "iwae/base/progress.py"  # as in .dvcignore


def files_in(path: Path) -> Iterator[Path]:
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
        yield from sorted(file for file in files if not file.match(UNSEEN))
    elif path.exists():
        yield path


def fingerprint(path: Path) -> str:
    digest = hashlib.sha256()
    for file in files_in(path):
        with file.open("rb") as content:
            digest.update(f"{file.relative_to(path)}\0".encode() + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()
