import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import iwae
from iwae.kernels.common import build
from tests.helpers import small_mlp


def test_auto_says_which_path_runs_and_why(digits, said):
    iwae.fit(small_mlp(digits), digits, epochs=0)
    iwae.fit(small_mlp(digits).double(), digits, epochs=0)
    assert [message for message in said if "back end" in message] == [
        f"Training runs on the fused back end ({build.instruction_set()}).",
        "Training runs on the slower reference back end: the weights are not contiguous float32.",
    ]


def test_without_a_compiler(digits, said, tmp_path, monkeypatch):
    built = build.load_library("train")._name
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path))
    assert iwae.fit(small_mlp(digits), digits, epochs=1).epoch == 1
    assert "reference back end: no C++ compiler was found. Install one" in said[0]
    with pytest.raises(iwae.IwaeError, match=r"no C\+\+ compiler"):
        iwae.fit(small_mlp(digits), digits, epochs=1, backend="fused")
    (tmp_path / "kernels").mkdir()
    for suffix in (".so", ".sha256"):
        shutil.copy(Path(built).with_suffix(suffix), tmp_path / "kernels")
    assert iwae.fit(small_mlp(digits), digits, epochs=1, backend="fused").epoch == 1


def test_a_compiler_that_fails(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path))
    with pytest.raises(iwae.IwaeError, match=r"could not compile.*\.log"):
        iwae.log_likelihood(small_mlp(digits), digits.test, backend="fused")


@pytest.mark.slow
def test_processes_that_start_together_build_once_and_a_truncated_library_is_rebuilt(tmp_path):
    command = [sys.executable, "-c", "from iwae.kernels.evaluate.binding import library; library()"]
    environment = os.environ | {"IWAE_CACHE_DIR": str(tmp_path)}
    processes = [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    output = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0, 0], output
    assert (output.count("Compiling"), len(list(tmp_path.glob("kernels/*.so")))) == (1, 1)

    (built,) = tmp_path.glob("kernels/*.so")
    built.write_bytes(built.read_bytes()[:5000])
    again = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (again.returncode, again.stderr.count("Compiling")) == (0, 1)
