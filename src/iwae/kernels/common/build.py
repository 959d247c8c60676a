"""Compiling the kernels for the processor at hand, once, into the user's cache."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock

from iwae.base.devices import cpu_has
from iwae.base.files import cache_folder, write_text
from iwae.base.progress import log

KERNELS = Path(__file__).resolve().parents[1]
# Never -ffast-math: it deletes the checks for NaN.
FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno", "-pthread", "-Wno-psabi")
INSTRUCTION_SETS = {
    "avx512": ("-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"),
    "avx2": ("-mavx2", "-mfma"),
    "portable": (),
}
GET_A_COMPILER = (
    "Install one (apt install g++, dnf install gcc-c++, or xcode-select --install), or name it in CXX, "
    "to get the fused back end"
)


class Unavailable(Exception):
    """Why there is no native library."""


def supported_instruction_sets() -> list[str]:
    """The best first."""
    names, best = list(INSTRUCTION_SETS), torch.backends.cpu.get_cpu_capability().lower()
    return names[names.index(best) :] if best in names else ["portable"]


def instruction_set() -> str:
    supported = supported_instruction_sets()
    chosen = os.environ.get("IWAE_INSTRUCTIONS") or supported[0]
    if chosen not in supported:
        raise Unavailable(f"IWAE_INSTRUCTIONS is {chosen}, but this processor has only {', '.join(supported)}")
    return chosen


def bf16_flags(instructions: str) -> tuple[str, ...]:
    """Returns the flags for bfloat16 products: the processor's own where it has them, and otherwise an emulation."""
    is_native = instructions == "avx512" and cpu_has("avx512_bf16")
    return ("-DIWAE_BF16", "-mavx512bw", "-mavx512bf16") if is_native else ("-DIWAE_BF16",)


def load_library(part: str, bf16: bool = False) -> ctypes.CDLL:
    """Loads the native library for "train" or "evaluate", and compiles it first if need be."""
    if sys.platform == "win32":
        raise Unavailable("the kernels need GCC or Clang on Linux or macOS. On Windows, use WSL")
    cache = cache_folder() / "kernels"
    return _load(part, instruction_set(), bf16, _find_compiler(), cache)


@functools.cache
def _load(part: str, instructions: str, bf16: bool, compiler: tuple[str, ...] | None, cache: Path) -> ctypes.CDLL:
    sources = sorted(
        path for folder in ("common", part) for path in (KERNELS / folder).iterdir() if path.suffix in (".h", ".cpp")
    )
    flags = (*FLAGS, *INSTRUCTION_SETS[instructions], *(bf16_flags(instructions) if bf16 else ()))
    source_key = _key(*(path.read_text() for path in sources), *flags, sys.platform, *platform.libc_ver())
    stem = f"{part}-{platform.machine()}-{instructions}-{source_key}"
    try:
        if compiler is None:
            if not (built := sorted(filter(_is_whole, cache.glob(f"{stem}-*.so")))):
                raise Unavailable(f"no C++ compiler was found. {GET_A_COMPILER}")
            return ctypes.CDLL(str(built[0]))
        version = subprocess.run([*compiler, "--version"], capture_output=True, text=True).stdout
        path = cache / f"{stem}-{_key(*compiler, version)}.so"
        if not _is_whole(path):
            _build(
                [*compiler, *flags, "-shared", "-fPIC", "-fvisibility=hidden", str(KERNELS / part / "api.cpp")], path
            )
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise Unavailable(
            f"the kernels cannot be kept in {cache} ({error}). Set IWAE_CACHE_DIR to another folder"
        ) from None


def _build(command: list[str], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if _is_whole(path):
            return  # another process built it while this one waited
        log.info("Compiling the kernels for this processor. This is done once.")
        temporary = path.with_suffix(f".{os.getpid()}.tmp")
        result = subprocess.run([*command, "-o", str(temporary)], capture_output=True, text=True)
        if result.returncode != 0:
            temporary.unlink(missing_ok=True)
            path.with_suffix(".log").write_text(result.stderr)
            raise Unavailable(
                f"{command[0]} could not compile the kernels; see {path.with_suffix('.log')}. "
                "They need C++17, from GCC or Clang"
            )
        write_text(path.with_suffix(".sha256"), hashlib.sha256(temporary.read_bytes()).hexdigest())
        temporary.replace(path)


def _is_whole(path: Path) -> bool:
    """Whether a cached library is complete. Loading a truncated one would kill the process."""
    digest = path.with_suffix(".sha256")
    return (
        path.exists()
        and digest.exists()
        and digest.read_bytes() == hashlib.sha256(path.read_bytes()).hexdigest().encode()
    )


def _find_compiler() -> tuple[str, ...] | None:
    named = shlex.split(os.environ.get("CXX", ""))
    candidates = [named] if named else [["g++"], ["clang++"], ["c++"]]
    return next((tuple(command) for command in candidates if shutil.which(command[0])), None)


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]
