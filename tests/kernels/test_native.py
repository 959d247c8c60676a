"""The kernels under the sanitisers, and as other processors and compilers would run them."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from iwae.kernels.common.build import FLAGS, INSTRUCTION_SETS, KERNELS, bf16_flags, instruction_set

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("native")]
NATIVE = INSTRUCTION_SETS[instruction_set()]


def build(folder, compiler, *flags):
    if shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler}")
    source = Path(__file__).with_name("driver.cpp")
    subprocess.run(
        [compiler, *FLAGS, *flags, "-Wall", "-Werror", f"-I{KERNELS}", source, "-o", folder / "driver"], check=True
    )
    return folder / "driver"


def bounds(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return [float(line) for line in result.stdout.split()]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    values = bounds(build(tmp_path_factory.mktemp("native"), "g++", *NATIVE))
    assert len(values) == 5
    return pytest.approx(values, rel=1e-5)


@pytest.mark.parametrize("sanitiser", ["address,undefined", "thread"])
def test_sanitisers(tmp_path, expected, sanitiser):
    driver = build(tmp_path, "g++", *NATIVE, "-O1", f"-fsanitize={sanitiser}", "-fno-sanitize-recover=all")
    # Older sanitiser runtimes fail under the wider address randomisation of newer kernels.
    assert bounds(*(["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []), driver) == expected


def test_sixteen_lanes_in_the_portable_form(tmp_path, expected):
    """The layout of AVX-512, on any processor."""
    assert bounds(build(tmp_path, "g++", "-DIWAE_LANES=16", "-O1", "-fsanitize=address")) == expected


def test_bfloat16_agrees_with_its_emulation_and_stays_within_its_buffers(tmp_path, expected):
    emulated = bounds(build(tmp_path, "g++", "-DIWAE_LANES=16", "-DIWAE_BF16", "-O1", "-fsanitize=address"))
    native = bounds(build(tmp_path, "g++", *NATIVE, *bf16_flags(instruction_set()), "-O1"))
    assert native == pytest.approx(emulated, rel=1e-3) and emulated == pytest.approx(expected.expected, rel=2e-2)
    assert emulated != expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86")
def test_avx512_compiles(tmp_path):
    assert build(tmp_path, "g++", *INSTRUCTION_SETS["avx512"], "-O1").stat().st_size > 0


def test_clang(tmp_path, expected):
    assert bounds(build(tmp_path, "clang++", *NATIVE)) == expected


@pytest.mark.skipif(shutil.which("qemu-aarch64") is None, reason="needs qemu-aarch64")
def test_arm(tmp_path, expected):
    assert bounds("qemu-aarch64", build(tmp_path, "aarch64-linux-gnu-g++", "-static", "-O2")) == expected
